// The page's data, and helpers that put it in the document. Text is only ever set as text.

const data = JSON.parse(document.getElementById("data").textContent);
const items = data.items;
const colours = new Map(data.colours);
items.forEach((item, id) => (item.id = id));

const slowestFirst = items.filter(({ seconds }) => seconds).sort((a, b) => b.seconds - a.seconds);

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

// Makes a box act as a button. `key` says which new element is the same one after a redraw.
function pressable(made, key, onclick) {
  Object.assign(made, { tabIndex: 0, role: "button", onclick });
  made.dataset.key = key;
  onKeys(made, { Enter: onclick, " ": onclick });
  return made;
}

function onKeys(target, handlers) {
  target.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(handlers, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    handlers[event.key]();
  });
}

const zoomKeys = (zoomBy) => ({ "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5) });

// If a change removes the element that has the focus, its successor gets it, or else `fallback`.
function keepingFocus(fallback, change) {
  const before = document.activeElement;
  change();
  if (before.isConnected) return;
  (document.querySelector(`[data-key="${before.dataset.key}"]`) ?? fallback).focus({ preventScroll: true });
}

function coloured(made, device) {
  if (colours.has(device)) made.style.setProperty("--device", colours.get(device));
  return made;
}

const shareElement = ([device, text]) => coloured(element("div", "share", text), device);

function scaled(value, step, units, digits = 3) {
  let power = 0;
  for (; value >= 999.5 && power < units.length - 1; power++) value /= step;
  return `${Number(value.toPrecision(digits))} ${units[power]}`;
}

const sizeText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const timeText = (seconds, digits) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"], digits);
