// Charts each arena: steps run to the right, offsets upward, and a rectangle is the life of a block.

const CHART_HEIGHT = 1000; // browsers draw badly in units of bytes

// Returns a function that marks a step, and the blocks that are live during it.
function drawArenas(goToStep) {
  byId("memory").hidden = !data.arenas.length;
  const markers = data.arenas.map((arena) => drawArena(arena, goToStep));
  return (step) => markers.forEach((mark) => mark(step));
}

function drawArena({ name, device, size, blocks }, goToStep) {
  const steps = data.steps.length;
  const chart = svgElement("svg", { viewBox: `0 0 ${steps} ${CHART_HEIGHT}`, preserveAspectRatio: "none" });
  const shapes = blocks.map((block) => {
    const [first, last] = [block.first, block.last].map((step) => Math.min(step, steps - 1));
    const hint = `${block.tensor}\n${sizeText(block.size)} at offset ${block.offset}, steps ${first} to ${last}`;
    const height = (block.size / size) * CHART_HEIGHT;
    const y = (1 - block.offset / size) * CHART_HEIGHT - height;
    const shape = svgElement(
      "rect",
      { class: "block", x: first, y, width: last - first + 1, height },
      svgElement("title", {}, hint),
    );
    shape.onclick = () => goToStep(first);
    return chart.appendChild(shape);
  });
  const cursor = chart.appendChild(svgElement("line", { class: "cursor", y1: 0, y2: CHART_HEIGHT }));
  const status = element("span");
  const caption = element(
    "figcaption",
    "",
    element("span", "", "step 0"),
    status,
    element("span", "", `step ${steps - 1}`),
  );
  byId("arenas").append(coloured(element("figure", "", chart, caption), device));

  return (step) => {
    const isLive = ({ first, last }) => step !== null && first <= step && step <= last;
    blocks.forEach((block, index) => shapes[index].classList.toggle("live", isLive(block)));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, step === null ? -steps : step + 0.5);
    const used = blocks.filter(isLive).reduce((sum, block) => sum + block.size, 0);
    status.textContent =
      `${name}: ${sizeText(size)}` + (step === null ? "" : `, of which step ${step} holds ${sizeText(used)}`);
  };
}
