// Joins the controls to the scene.

const marks = { selected: null, found: new Set() };
const stepCards = cards.filter((card) => card.kind === "step");
const markStep = drawArenas((step) => goTo(stepCards[step]));
let scene;
let slowRank = null; // of the step that Slowest last went to

const actions = {
  select(card) {
    marks.selected = card;
    showDetails(card, () => actions.select(null));
    markStep(card?.step ?? null);
    redraw();
  },
  // The scope's corner stays where it is on the screen.
  toggle(scope) {
    const before = scene.rectangles.get(scope);
    scope.open = !scope.open;
    redraw();
    const after = scene.rectangles.get(scope);
    const [dx, dy] = [0, 1].map((axis) => (before[axis] - after[axis]) * camera.scale);
    moveCamera({ x: camera.x + dx, y: camera.y + dy });
  },
  // The selection follows, so that one step can be compared across repeats.
  turn(scope, by) {
    const slot = [...scene.rectangles.keys()].find((item) => shownIn(item) === marks.selected);
    scope.page = (scope.page + by + scope.instances.length) % scope.instances.length;
    actions.select(slot ? shownIn(slot) : marks.selected);
  },
};

function redraw() {
  scene = drawScene(marks, actions);
}

function goTo(card) {
  const slot = reveal(card);
  actions.select(card);
  centreOn(scene.rectangles.get(slot));
}

function setAllOpen(open) {
  for (const scope of scopes) scope.open = open || scope === root;
  redraw();
  fit(scene.size);
}

const searchTexts = cards.map((card) =>
  [
    card.scope,
    card.heading?.[0],
    ...card.rows.flatMap((row) => row.slice(0, 3)),
    ...card.nodes.map(({ name }) => name),
  ]
    .join(" ")
    .toLowerCase(),
);

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (_, index) => words.every((word) => searchTexts[index].includes(word));
  marks.found = new Set(words.length ? cards.filter(matches) : []);
  byId("found").textContent = words.length ? `${marks.found.size} found` : "";
  redraw();
}

function goToFound(by) {
  const found = [...marks.found];
  if (!found.length) return;
  const current = found.indexOf(marks.selected);
  const next = current < 0 && by < 0 ? found.length - 1 : (current + by + found.length) % found.length;
  byId("found").textContent = `${next + 1} of ${found.length}`;
  goTo(found[next]);
}

byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") goToFound(event.shiftKey ? -1 : 1);
};
byId("slowest").hidden = !slowestFirst.length;
byId("slowest").onclick = () => {
  slowRank = marks.selected === slowestFirst[slowRank] ? (slowRank + 1) % slowestFirst.length : 0;
  goTo(slowestFirst[slowRank]);
};
byId("open-all").onclick = () => setAllOpen(true);
byId("close-all").onclick = () => setAllOpen(false);
byId("open-all").hidden = byId("close-all").hidden = scopes.length === 1;
byId("fit").onclick = () => fit(scene.size);
document.onkeydown = (event) => {
  if (event.key === "Escape") actions.select(null);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").select();
  }
};

byId("legend").append(...root.shares.map(shareElement), element("span", "muted", data.summary));
actions.select(null);
fit(scene.size, SCALES.legible);
