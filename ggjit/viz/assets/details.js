// Fills the side panel for the selected card.

// A step's reason has a clause "; not NAME (why)" for each kernel that lost.
const LOSING_KERNEL = /; not ([^:;(]+) \((.*?)\)(?=; not |$)/gs;

function showDetails(card, close) {
  const panel = byId("details");
  panel.hidden = !card;
  if (!card) return;
  const step = data.steps[card.step];
  const title = card.kind === "step" ? card.nodes.map(({ op }) => op).join(", ") : card.rows[0][0];
  const where = [
    step && `step ${card.step}`,
    step && `split ${card.split}`,
    card.kind === "copy" && card.rows[0][2],
    card.scope,
  ];
  panel.replaceChildren(
    button("×", "Close", close),
    element("h2", "", title),
    element("div", "muted", where.filter(Boolean).join(" · ")),
    ...(step ? stepSections(step) : []),
    ...card.nodes.flatMap(nodeSection),
  );
}

function section(title, pairs) {
  if (!pairs.length) return [];
  const cells = pairs.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return [element("h3", "", title), element("dl", "", ...cells)];
}

function stepSections(step) {
  const kernels = [...step.reason.matchAll(LOSING_KERNEL)].map((clause) => clause.slice(1));
  const why = step.reason.replace(LOSING_KERNEL, "");
  const devices = step.candidates.map(({ device, estimate, reason }) => [
    device,
    estimate === null ? reason : `${reason} (estimate ${timeText(estimate)})`,
  ]);
  return [
    ...section("Placement", [
      ["device", shareElement([step.device, step.device])],
      ["kernel", step.kernel],
      ["why", why],
    ]),
    ...section("Devices that lost", devices),
    ...section("Kernels that lost", kernels),
    ...section("Time", [
      ...(step.time ? measured(step.time) : []),
      ["estimate", timeText(step.estimate) + data.sizes],
    ]),
    ...section("Result", [
      ["buffer", step.buffer],
      ["offset", step.offset.toLocaleString("en")],
      ["largest size", sizeText(step.bytes)],
    ]),
  ];
}

function measured({ seconds, wait, flops, bytes, launches }) {
  const rate = (amount) => (seconds ? (amount / seconds / 1e9).toFixed(1) : "-");
  const parts = Object.entries(launches).map(([name, time]) => [`‹ ${name}`, timeText(time)]);
  return [
    ["measured", timeText(seconds)],
    ...(parts.length > 1 ? parts : []),
    ["barrier wait", timeText(wait)],
    ["rate", `${rate(flops)} GFLOP/s, ${rate(bytes)} GB/s`],
  ];
}

function nodeSection({ op, name, type, inputs, attrs }) {
  const operands = inputs.map(([source, type], position) => [
    position ? "" : "reads",
    element("span", "", `${source} `, element("span", "muted", type)),
  ]);
  return section(`${op} ${name}`, [["result", type], ...operands, ...attrs]);
}
