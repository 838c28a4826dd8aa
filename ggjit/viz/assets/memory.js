// Charts the memory of the host and of each device: the live bytes at each step, and where the tensors lie in the arena.

const CHART_HEIGHT = 1000; // browsers draw badly in units of bytes
const LASTING = ["weights", "states", "outputs"];

// Returns a function that marks a step, and lists the tensors that are live during it.
function drawMemory(goToStep) {
  const markers = data.places.map((place) => drawPlace(place, goToStep));
  return (step) => markers.forEach((mark) => mark(step));
}

function drawPlace(place, goToStep) {
  const steps = Math.max(1, data.steps.length);
  const total = Object.values(place.parts).reduce((sum, size) => sum + size, 0);
  const parts = Object.entries(place.parts).map(([part, size]) => [part, `${part} ${sizeText(size)}`]);
  if (place.inputs) parts.push(["inputs", `and outside this total, the caller's inputs ${sizeText(place.inputs)}`]);
  const peak = place.live[place.peak] ?? 0;
  const curve = curveOf(place, steps, peak);
  const { arena, blocks } = arenaOf(place, steps, goToStep);
  const cursors = [curve, arena].map((chart) => chart.appendChild(verticalLine("cursor")));
  const [status, list] = [element("div", "status"), element("ul", "live-tensors")];
  const figure = element(
    "figure",
    "",
    element("h3", "", `${place.label}: ${sizeText(total)}`),
    element("div", "parts", ...parts.map(([part, text]) => element("span", `part ${part.split(" ")[0]}`, text))),
    curve,
    blocks.length && arena,
    element(
      "figcaption",
      "",
      element("span", "", "step 0"),
      button(`peak ${sizeText(peak)} at step ${place.peak}`, "Go to the peak", () => goToStep(place.peak)),
      element("span", "", `step ${steps - 1}`),
    ),
    status,
    list,
  );
  byId("memory").append(coloured(figure, place.name === "host" ? "cpu" : place.name));

  let current = null;
  const toStep = (step) => goToStep(Math.min(Math.max(step, 0), steps - 1));
  curve.onclick = (event) => {
    const { left, width } = curve.getBoundingClientRect();
    toStep(Math.floor(((event.clientX - left) / width) * steps));
  };
  onKeys(curve, {
    ArrowLeft: () => toStep((current ?? 1) - 1),
    ArrowRight: () => toStep((current ?? -1) + 1),
    Home: () => toStep(0),
    End: () => toStep(steps),
  });

  return (step) => {
    current = step;
    const shown = step ?? place.peak;
    const isLive = ({ first, last }) => first <= shown && shown <= last;
    place.tenants.forEach((each, index) => blocks[index].classList.toggle("live", step !== null && isLive(each)));
    for (const cursor of cursors) placeLine(cursor, step === null ? -steps : step + 0.5);
    status.textContent = `Live at step ${shown}: ${sizeText(place.live[shown] ?? 0)}`;
    const live = place.tenants.filter(isLive).sort((a, b) => b.size - a.size);
    keepingFocus(curve, () =>
      list.replaceChildren(
        ...live.map((each) =>
          element("li", "", button(`${sizeText(each.size)}  ${each.tensor}`, stayText(each), () => goToStep(each.first))),
        ),
      ),
    );
  };
}

const stayText = ({ size, offset, first, last }) => `${sizeText(size)} at offset ${offset}, steps ${first} to ${last}`;
const chartOf = (steps, attributes) =>
  svgElement("svg", { viewBox: `0 0 ${steps} ${CHART_HEIGHT}`, preserveAspectRatio: "none", ...attributes });
const verticalLine = (className) => svgElement("line", { class: className, y1: 0, y2: CHART_HEIGHT });

function placeLine(line, x) {
  for (const end of ["x1", "x2"]) line.setAttribute(end, x);
  return line;
}

function curveOf({ label, parts, inputs, live, peak: peakStep }, steps, peak) {
  const hint = `The live bytes of ${label} at each step. Arrows go through the steps.`;
  const chart = chartOf(steps, { class: "curve", tabindex: 0, "aria-label": hint });
  const y = (size) => CHART_HEIGHT * (1 - (0.92 * size) / (peak || 1));
  const outline = live.map((size, step) => `V${y(size)} H${step + 1}`).join(" ");
  chart.append(svgElement("path", { d: `M0,${CHART_HEIGHT} ${outline} V${CHART_HEIGHT} z` }));
  let floor = 0;
  for (const [part, size] of [...LASTING.map((part) => [part, parts[part] ?? 0]), ["inputs", inputs]]) {
    const band = { class: `part ${part}`, y: y(floor + size), width: steps, height: y(floor) - y(floor + size) };
    chart.append(svgElement("rect", band, svgElement("title", {}, `${part}: ${sizeText(size)}`)));
    floor += size;
  }
  chart.append(placeLine(verticalLine("peak"), peakStep + 0.5));
  return chart;
}

function arenaOf({ tenants, parts }, steps, goToStep) {
  const arena = chartOf(steps, { class: "arena", "aria-hidden": true });
  const blocks = tenants.map((tenant) => {
    const height = (tenant.size / (parts.arena || 1)) * CHART_HEIGHT;
    const y = (1 - tenant.offset / (parts.arena || 1)) * CHART_HEIGHT - height;
    const shape = svgElement(
      "rect",
      { class: "block", x: tenant.first, y, width: tenant.last - tenant.first + 1, height },
      svgElement("title", {}, `${tenant.tensor}\n${stayText(tenant)}`),
    );
    shape.onclick = () => goToStep(tenant.first);
    return arena.appendChild(shape);
  });
  return { arena, blocks };
}
