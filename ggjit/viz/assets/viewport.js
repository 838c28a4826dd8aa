// Pans and zooms the scene, by dragging, pinching, the wheel and the keys, and on request.

const viewport = byId("viewport");
const camera = { x: 0, y: 0, scale: 1 };
const SCALES = { least: 0.01, most: 4, legible: 0.75 };
const DRAG_PIXELS = 4;
const KEY_PIXELS = 80;

function moveCamera(changes) {
  Object.assign(camera, changes);
  byId("world").style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

function zoomAbout(x, y, factor) {
  const scale = Math.min(Math.max(camera.scale * factor, SCALES.least), SCALES.most);
  const ratio = scale / camera.scale;
  moveCamera({ scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

function centreOn([left, top, width, height], scale = Math.max(camera.scale, SCALES.legible)) {
  const x = viewport.clientWidth / 2 - (left + width / 2) * scale;
  moveCamera({ scale, x, y: viewport.clientHeight / 2 - (top + height / 2) * scale });
}

// Shows the whole scene; or its top, if the whole would be smaller than `least`.
function fit([width, height], least = SCALES.least) {
  const scale = Math.min(viewport.clientWidth / width, viewport.clientHeight / (height + 30), 1.25);
  centreOn([0, 12, width, height], Math.max(scale, least));
  if (scale < least) moveCamera({ y: 0 });
}

viewport.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const { left, top } = viewport.getBoundingClientRect();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : 30 * event.deltaY;
    const isPinch = event.ctrlKey;
    zoomAbout(event.clientX - left, event.clientY - top, Math.exp(-pixels * (isPinch ? 0.01 : 0.002)));
  },
  { passive: false },
);

const pointers = new Map(); // where each finger, or the mouse with a button down, was last

function grip() {
  const { left, top } = viewport.getBoundingClientRect();
  const [a, b = a] = [...pointers.values()];
  return { x: (a[0] + b[0]) / 2 - left, y: (a[1] + b[1]) / 2 - top, spread: distance(a, b) };
}

viewport.onpointerdown = ({ pointerId, clientX, clientY }) => pointers.set(pointerId, [clientX, clientY]);
viewport.onpointerup = viewport.onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
viewport.onpointermove = ({ pointerId, clientX, clientY, buttons }) => {
  if (!buttons) pointers.delete(pointerId);
  if (!pointers.has(pointerId)) return;
  const isDrag = viewport.hasPointerCapture(pointerId) || distance(pointers.get(pointerId), [clientX, clientY]) > DRAG_PIXELS;
  if (!isDrag) return;
  viewport.setPointerCapture(pointerId); // so that a drag is no click
  const before = grip();
  pointers.set(pointerId, [clientX, clientY]);
  const after = grip();
  panBy(after.x - before.x, after.y - before.y);
  if (before.spread && after.spread) zoomAbout(after.x, after.y, after.spread / before.spread);
};

const panBy = (dx, dy) => moveCamera({ x: camera.x + dx, y: camera.y + dy });

onKeys(viewport, {
  ArrowLeft: () => panBy(KEY_PIXELS, 0),
  ArrowRight: () => panBy(-KEY_PIXELS, 0),
  ArrowUp: () => panBy(0, KEY_PIXELS),
  ArrowDown: () => panBy(0, -KEY_PIXELS),
  ...zoomKeys((factor) => zoomAbout(viewport.clientWidth / 2, viewport.clientHeight / 2, factor)),
});

// What the Tab key reaches is brought into view.
viewport.onkeyup = ({ key, target }) => {
  if (key !== "Tab" || target === viewport) return;
  const [box, frame] = [target, viewport].map((each) => each.getBoundingClientRect());
  if (box.left < frame.left || box.right > frame.right) panBy(frame.x + (frame.width - box.width) / 2 - box.x, 0);
  if (box.top < frame.top || box.bottom > frame.bottom) panBy(0, frame.y + (frame.height - box.height) / 2 - box.y);
};
