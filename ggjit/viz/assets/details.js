// Fills the side panel for the selected card.

// A step's reason has a clause "; not NAME (why)" for each kernel that lost.
const LOSING_KERNEL = /; not ([^:;(]+) \((.*?)\)(?=; not |$)/gs;

function showDetails(card, close) {
  const panel = byId("details");
  if (!card && panel.contains(document.activeElement)) byId("viewport").focus();
  panel.hidden = !card;
  if (!card) return;
  const copy = card.kind === "copy" && data.copies.find((each) => each.card === card.id);
  const step = data.steps[card.step];
  const title = card.kind === "step" ? card.nodes.map(({ op }) => op).join(", ") : card.rows[0][0];
  const where = [
    step && `step ${card.step}`,
    step && `split ${card.split}`,
    card.kind === "copy" && card.rows[0][2],
    card.scope,
    card.note,
  ];
  const contents = [
    button("×", "Close", close),
    element("h2", "", title),
    element("div", "muted", where.filter(Boolean).join(" · ")),
    ...(step ? stepSections(step) : []),
    ...(copy ? copySection(copy, card.seconds) : []),
    ...card.nodes.flatMap(nodeSection),
    ...(step ? [...codeSection("Loops", step.loops, true), ...codeSection("Assembly", step.assembly, false)] : []),
  ];
  keepingFocus(panel, () => panel.replaceChildren(...contents));
  panel.scrollTop = 0;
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
    ...section(`Against the device's limits, as ${step.time ? "measured" : "estimated"}`, limits(step)),
    ...section("Weights that are copied on each call", step.uploads),
    ...section("Result", [
      ["buffer", step.buffer],
      ["offset", step.offset.toLocaleString("en")],
      ["largest size", sizeText(step.bytes)],
    ]),
  ];
}

function measured({ seconds, wait, launches }) {
  const parts = Object.entries(launches).map(([name, time]) => [`‹ ${name}`, timeText(time)]);
  return [["measured", timeText(seconds)], ...(parts.length > 1 ? parts : []), ["barrier wait", timeText(wait)]];
}

function limits({ work, limits, time, estimate }) {
  const rates = work.map((amount) => amount / (time?.seconds || estimate || Infinity));
  const giga = (rate) => Number((rate / 1e9).toPrecision(3));
  const rows = [["arithmetic", "GFLOP/s"], ["bandwidth", "GB/s"]].map(([name, unit], index) => {
    const share = rates[index] / limits[index];
    const text = `${giga(rates[index])} of ${giga(limits[index])} ${unit}, ${Math.round(100 * share)}%`;
    return [name, element("span", "", text, Object.assign(element("meter"), { value: share }))];
  });
  return [...rows, ["bound by", work[0] / limits[0] > work[1] / limits[1] ? "arithmetic" : "bandwidth"]];
}

function copySection({ bytes, estimate }, seconds) {
  const times = [...(seconds ? [["measured", timeText(seconds)]] : []), ["estimate", timeText(estimate)]];
  return section("Copy", [["size", sizeText(bytes) + data.sizes], ...times]);
}

// A listing is long, so its text enters the document only when it is opened.
function codeSection(title, numbers, open) {
  if (!numbers?.length) return [];
  const listing = Object.assign(element("pre"), { tabIndex: 0 });
  const made = element("details", "code", element("summary", "", title), listing);
  const fill = () => (listing.textContent = numbers.map((number) => data.code[number]).join(""));
  if (open) fill();
  return [Object.assign(made, { open, ontoggle: fill })];
}

function nodeSection({ op, name, type, source, inputs, attrs }) {
  const line = source && element("span", "", element("code", "", source[1]), element("div", "muted", source[0]));
  const operands = inputs.map(([source, type], position) => [
    position ? "" : "reads",
    element("span", "", `${source} `, element("span", "muted", type)),
  ]);
  return section(`${op} ${name}`, [["result", type], ...operands, ...attrs, ...(line ? [["built by", line]] : [])]);
}
