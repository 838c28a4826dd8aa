// Pans and zooms the scene, by dragging, by the wheel, and on request.

const viewport = byId("viewport");
const camera = { x: 0, y: 0, scale: 1 };
const SCALES = { least: 0.01, most: 4, legible: 0.75 };
const DRAG_PIXELS = 4;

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

viewport.onpointerdown = (down) => {
  const start = { ...camera };
  viewport.onpointermove = (move) => {
    const [dx, dy] = [move.clientX - down.clientX, move.clientY - down.clientY];
    if (!move.buttons) viewport.onpointermove = null;
    else if (viewport.hasPointerCapture(move.pointerId) || Math.hypot(dx, dy) > DRAG_PIXELS) {
      viewport.setPointerCapture(move.pointerId); // so that a drag is no click
      moveCamera({ x: start.x + dx, y: start.y + dy });
    }
  };
};
