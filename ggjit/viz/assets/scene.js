// Draws the frames, wires and cards of everything that is open.

const OUTLINE_MARGIN = 12;
const ARROW = { length: 8, halfWidth: 3.5 };

// `marks` has the selected card and the set that a search found; `actions` answers clicks.
// Returns the scene's size, and the rectangle of each item in it.
function drawScene(marks, actions) {
  const layers = { frames: [], wires: [], boxes: [] };
  const rectangles = new Map();
  const layout = arrange(root);

  function drawScope(scope, { boxes, wires }, left, top) {
    for (const { item, inner, x, y, size } of boxes.values()) {
      const rectangle = [left + x, top + y, ...size];
      rectangles.set(item, rectangle);
      if (inner) {
        layers.frames.push(placed(element("div", `frame ${stackClass(item)}`), rectangle));
        layers.boxes.push(placed(openTitle(item, actions), [left + x + 10, top + y + 9]));
        drawScope(item, inner, left + x, top + y);
      } else {
        layers.boxes.push(
          placed((item.kind === "scope" ? closedBox : cardBox)(item, marks, actions), rectangle),
        );
      }
    }
    for (const members of scope.outlines)
      layers.frames.push(
        outline(
          members.map((id) => items[id]),
          rectangles,
        ),
      );
    for (const wire of wires) {
      const near = [wire.value, wire.head].some((id) => id !== null && shownIn(items[id]) === marks.selected);
      const points = wire.points.map(([x, y]) => [left + x, top + y]);
      layers.wires.push(...wirePaths(points, wire.arrow, near ? "near" : ""));
    }
  }

  drawScope(root, layout, 0, 0);
  const [scene, wires] = [document.createDocumentFragment(), svgElement("svg", {})];
  for (const path of layers.wires) wires.append(path);
  for (const each of [...layers.frames, wires, ...layers.boxes]) scene.append(each);
  keepingFocus(byId("viewport"), () => byId("world").replaceChildren(scene));
  return { size: layout.size, rectangles };
}

function placed(made, rectangle) {
  rectangle.forEach(
    (pixels, index) => (made.style[["left", "top", "width", "height"][index]] = `${pixels}px`),
  );
  return made;
}

function cardBox(slot, marks, actions) {
  const card = shownIn(slot);
  const rows = card.rows.map(([op, name, type, isOperand]) => {
    const left = isOperand ? [`‹ ${op} ${name}`] : [element("b", "", op), ` ${name}`];
    return element(
      "div",
      isOperand ? "row operand" : "row",
      element("span", "", ...left),
      element("span", "muted", type),
    );
  });
  const heading =
    card.heading && element("div", "row heading", ...card.heading.map((text) => element("span", "", text)));
  const box = element("div", `card ${card.kind}`, heading, ...rows);
  box.classList.toggle("selected", card === marks.selected);
  box.classList.toggle("found", marks.found.has(card));
  box.classList.toggle("changed", Boolean(card.note));
  if (card.seconds) box.style.setProperty("--time", `${(100 * card.seconds) / slowestFirst[0].seconds}%`);
  return coloured(pressable(box, slot.id, () => actions.select(card)), card.device);
}

const stackClass = (scope) => (scope.instances.length > 1 ? "stack" : "");
const countBadge = (scope) =>
  scope.instances.length > 1 && element("span", "count", `× ${scope.instances.length}`);

function closedBox(scope, marks, actions) {
  const title = element("div", "title", `▸ ${scope.title}`, countBadge(scope));
  const box = element("div", `closed ${stackClass(scope)}`, title, ...scope.shares.map(shareElement));
  box.classList.toggle(
    "found",
    marks.found.size > 0 && hiddenIn(scope).some((card) => marks.found.has(card)),
  );
  return pressable(box, scope.id, () => actions.toggle(scope));
}

function openTitle(scope, actions) {
  const control = (key, text, hint, onclick) => pressable(button(text, hint), key, onclick);
  const title = element("div", "title", control(scope.id, `▾ ${scope.title}`, "Close", () => actions.toggle(scope)));
  if (scope.instances.length > 1) {
    title.append(
      countBadge(scope),
      control(`${scope.id}-previous`, "‹", "Previous repeat", () => actions.turn(scope, -1)),
      element("small", "muted", scope.instances[scope.page].name),
      control(`${scope.id}-next`, "›", "Next repeat", () => actions.turn(scope, 1)),
    );
  }
  return title;
}

function outline(members, rectangles) {
  const first = members[0];
  const card = first.kind === "scope" ? hiddenIn(first).find(({ split }) => split !== null) : shownIn(first);
  const boxes = members.map((item) => rectangles.get(item));
  const [left, top] = [0, 1].map((axis) => Math.min(...boxes.map((box) => box[axis])) - OUTLINE_MARGIN);
  const [right, bottom] = [0, 1].map(
    (axis) => Math.max(...boxes.map((box) => box[axis] + box[axis + 2])) + OUTLINE_MARGIN,
  );
  const made = element("div", "outline", element("span", "", `split ${card.split}`));
  return coloured(placed(made, [left, top, right - left, bottom - top]), card.device);
}

function wirePaths(points, hasArrow, className) {
  const line = svgElement("path", {
    class: `wire ${className}`,
    d: `M${points[0]} C${points.slice(1).join(" ")}`,
  });
  if (!hasArrow) return [line];
  const [x, y] = points.at(-1);
  const [fromX, fromY] = points.findLast((point) => distance(point, [x, y]) > 1) ?? [x, y - 1];
  const degrees = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const head = svgElement("path", {
    class: `arrow ${className}`,
    d: `M1,0 l${-ARROW.length},${ARROW.halfWidth} v${-2 * ARROW.halfWidth} z`,
    transform: `translate(${x} ${y}) rotate(${degrees})`,
  });
  return [line, head];
}
