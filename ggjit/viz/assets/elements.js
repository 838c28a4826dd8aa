// The page's data, and helpers that put it in the document. Text is only ever set as text.

const data = JSON.parse(document.getElementById("data").textContent);
const items = data.items;
const colours = new Map(data.colours);
items.forEach((item, id) => (item.id = id));

const secondsOf = (item) => data.steps[item.step]?.time?.seconds;
const slowestFirst = items.filter(secondsOf).sort((a, b) => secondsOf(b) - secondsOf(a));

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children) made.append(child);
  return made;
}

function button(text, hint, onclick) {
  return Object.assign(element("button", "", text), { title: hint, onclick });
}

function coloured(made, device) {
  if (colours.has(device)) made.style.setProperty("--device", colours.get(device));
  return made;
}

const shareElement = ([device, text]) => coloured(element("div", "share", text), device);

function scaled(value, step, units) {
  let power = 0;
  for (; value >= 999.5 && power < units.length - 1; power++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[power]}`;
}

const sizeText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const timeText = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
