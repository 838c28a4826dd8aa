// Joins the controls to the scene.

const marks = { selected: null, found: new Set() };
const hasCharts = data.steps.length > 0;
const markBars = hasCharts ? drawTimelines(goTo) : () => {};
const markStep = hasCharts ? drawMemory((step) => goTo(stepCards[step])) : () => {};
let scene;
let slowRank = null; // of the step that Slowest last went to

const actions = {
  select(card) {
    marks.selected = card;
    showDetails(card, () => actions.select(null));
    markStep(card?.step ?? null);
    markBars(card);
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

function search() {
  const query = byId("search").value;
  marks.found = new Set(findCards(query));
  byId("found").textContent = query.trim() ? `${marks.found.size} found` : "";
  redraw();
}

// Shows "timeline", "memory", or with null neither.
function showChart(name) {
  for (const each of ["timeline", "memory"]) {
    byId(each).hidden = each !== name;
    byId(`show-${each}`).ariaExpanded = each === name;
  }
  byId("time-zoom").hidden = name !== "timeline";
  const notes = { timeline: "A red line marks the critical path.", memory: "Sizes are with every Dim at its bound." };
  byId("chart-note").textContent = notes[name] ?? "";
}

function goToStep(by) {
  const current = marks.selected?.step ?? (by > 0 ? -1 : stepCards.length);
  if (stepCards[current + by]) goTo(stepCards[current + by]);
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
for (const name of ["timeline", "memory"]) byId(`show-${name}`).onclick = () => showChart(byId(name).hidden ? name : null);

const shortcuts = {
  "/": () => byId("search").select(),
  "[": () => goToStep(-1),
  "]": () => goToStep(1),
  0: () => fit(scene.size),
  g: () => viewport.focus(),
  d: () => byId("details").focus(),
  t: () => (showChart("timeline"), byId("timeline").focus()),
  m: () => (showChart("memory"), document.querySelector(".curve")?.focus()),
};
onKeys(document, { ...shortcuts, Escape: () => actions.select(null) });
byId("search").addEventListener("keydown", (event) => event.key === "Escape" || event.stopPropagation());

byId("legend").append(...root.shares.map(shareElement), element("span", "muted", data.summary));
byId("charts").hidden = !hasCharts;
showChart(data.view !== "graph" ? data.view : matchMedia("(max-width: 800px)").matches ? null : "timeline");
actions.select(null);
fit(scene.size, SCALES.legible);
