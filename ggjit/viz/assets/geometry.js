// Places what is open. Each scope's layout has its children closed, and is stretched round those that are not.

const PADDING = { side: 22, top: { plain: 48, withPorts: 34 }, bottom: { plain: 22, withPorts: 0 } };
const FRAME = { narrowest: 300, gap: 36 };

// A map of one axis that makes room for each span, and never brings two points closer.
// The room is added evenly over the share `spread` of the span, about its centre.
function stretching(spans, spread) {
  const growths = [];
  const share = (at, { centre, over }) => Math.min(Math.max((at - centre) / over + 0.5, 0), 1);
  const map = (at) => growths.reduce((sum, growth) => sum + growth.by * share(at, growth), at);
  for (const { centre, closed, open } of spans.sort((a, b) => a.closed - b.closed)) {
    const by = open - (map(centre + closed / 2) - map(centre - closed / 2));
    if (by > 0) growths.push({ centre, over: closed * spread, by });
  }
  return map;
}

// An open scope's size, with its boxes, wires and ports as offsets from its corner.
function arrange(scope) {
  const members = scope.members.map(([id, x, y]) => {
    const item = items[id];
    const inner = item.open ? arrange(item) : null;
    return { item, inner, origin: [x, y], size: inner ? inner.size : item.size };
  });
  const spans = (axis) =>
    members
      .filter(({ inner }) => inner)
      .map(({ item, origin, size }) => ({
        centre: origin[axis],
        closed: item.size[axis],
        open: size[axis] + FRAME.gap,
      }));
  const mapX = stretching(spans(0), 1);
  const mapY = stretching(spans(1), 0.01); // so that what passed above or below a closed scope still does
  const top = scope.wires.some(({ tail }) => tail === null) ? PADDING.top.withPorts : PADDING.top.plain;
  const bottom = scope.wires.some(({ head }) => head === null)
    ? PADDING.bottom.withPorts
    : PADDING.bottom.plain;
  const contentWidth = mapX(scope.extent[0]);
  const width = Math.max(contentWidth + 2 * PADDING.side, FRAME.narrowest, scope.size[0] + 100);
  const height = top + mapY(scope.extent[1]) + bottom;
  const map = ([x, y]) => [mapX(x) + (width - contentWidth) / 2, mapY(y) + top];

  const boxes = new Map();
  for (const member of members) {
    const corners = [-0.5, 0.5].map((side) =>
      map(member.origin.map((at, axis) => at + side * member.item.size[axis])),
    );
    const [x, y] = [0, 1].map((axis) => (corners[0][axis] + corners[1][axis] - member.size[axis]) / 2);
    boxes.set(member.item.id, { ...member, x, y });
  }

  const ports = { in: new Map(), out: new Map() };
  const wires = scope.wires.map((wire) => {
    const [tail, head] = [boxes.get(wire.tail), boxes.get(wire.head)];
    let points = wire.points.map(map);
    const start = tail ? anchor(tail, "out", wire.value, wire.points[0]) : [...points[0]];
    const end = head ? anchor(head, "in", wire.value, wire.points.at(-1)) : [...points.at(-1)];
    const isShort = wire.points.at(-1)[1] - wire.points[0][1] < FRAME.gap; // so nothing is in its way
    if (isShort && !tail) start[0] = ports.in.get(wire.value) ?? end[0];
    if (isShort && !head) end[0] = start[0];
    if (distance(start, points[0]) + distance(end, points.at(-1)) > 1) points = rerouted(points, start, end);
    if (!tail) {
      const port = [portAt(ports.in, wire.value, start), 0];
      points = [port, ...upright(port, start), ...points.slice(1)];
    }
    if (!head) points.push(...upright(end, [portAt(ports.out, wire.value, end), height]));
    return { ...wire, points, arrow: head && !head.inner };
  });
  return { size: [width, height], boxes, wires, ports };
}

// The first wire of a value fixes where it crosses the frame.
function portAt(ports, value, [x]) {
  if (!ports.has(value)) ports.set(value, x);
  return ports.get(value);
}

const distance = ([ax, ay], [bx, by]) => Math.hypot(ax - bx, ay - by);

// Where a wire meets a box: on a card, where it did in the layout; on an open scope, at the port for its value.
function anchor({ inner, origin, size, x, y }, side, value, point) {
  if (inner) return [x + inner.ports[side].get(value), y + (side === "out" ? size[1] : 0)];
  return [x, y].map((corner, axis) => corner + size[axis] / 2 + point[axis] - origin[axis]);
}

// A wire between new ends. It keeps the middle of its way, which leads round other boxes.
function rerouted(points, start, end) {
  const stops = [start, ...points.filter((_, index) => index % 3 === 0).slice(1, -1), end];
  // A card that stands beside an open scope has its wire run straight past that scope first.
  if (points[0][1] - start[1] > 2 * FRAME.gap) stops.splice(1, 0, [start[0], points[0][1]]);
  if (end[1] - points.at(-1)[1] > 2 * FRAME.gap) stops.splice(-1, 0, [end[0], points.at(-1)[1]]);
  return [start, ...stops.slice(1).flatMap((stop, index) => upright(stops[index], stop))];
}

// The control points of a curve that is upright at both ends, so that wires run on smoothly across a frame.
function upright([ax, ay], [bx, by]) {
  return [
    [ax, (ay + by) / 2],
    [bx, (ay + by) / 2],
    [bx, by],
  ];
}
