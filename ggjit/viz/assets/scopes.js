// Which scopes are open, and which repeat each folded scope shows.
// A folded scope is laid out for its first repeat, whose cards are the "slots" that show those of any other.

const root = items[data.root];
const scopes = items.filter((item) => item.kind === "scope");
const cards = items.filter((item) => item.kind !== "scope");
const stepCards = cards.filter((card) => card.kind === "step");

for (const scope of scopes) {
  scope.page = 0;
  scope.places = new Map();
  scope.instances.forEach(({ cards }, page) =>
    cards.forEach((id, index) => scope.places.set(id, { page, index })),
  );
  scope.children = scope.members.map(([id]) => items[id]).filter((item) => item.kind === "scope");
  for (const [id] of scope.members) items[id].parent = scope;
}

// The card that a slot shows now, seen from within `scope`.
function shownIn(slot, scope = slot.parent) {
  let id = slot.id;
  for (; scope; scope = scope.parent) {
    const place = scope.places.get(id);
    if (place) id = scope.instances[scope.page].cards[place.index];
  }
  return items[id];
}

// The cards that a closed scope hides now.
function hiddenIn(scope) {
  return [...scope.places.keys()].map((id) => shownIn(items[id], scope.parent));
}

// Opens scopes and turns to repeats until a card is shown. Returns its slot.
function reveal(card) {
  let slot = card;
  for (let scope = root; scope; scope = scope.children.find((child) => child.places.has(slot.id))) {
    const place = scope.places.get(slot.id);
    if (!place) break;
    scope.page = place.page;
    slot = items[scope.instances[0].cards[place.index]];
  }
  for (let scope = slot.parent; scope; scope = scope.parent) scope.open = true;
  return slot;
}
