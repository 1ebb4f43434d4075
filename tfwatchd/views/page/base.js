"use strict";
// Elements and figures. Text only ever becomes text nodes, so a name cannot become markup.

function h(tag, attributes, ...children) {
  const drawn = ["svg", "path", "rect", "line", "text"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// Changes only what differs, so that the focus and a selection outlast an update.
function patch(parent, wanted) {
  const keyed = new Map([...parent.children].filter(each => each.dataset.key).map(each => [each.dataset.key, each]));
  const focused = document.activeElement;
  wanted.forEach((node, index) => {
    const there = parent.childNodes[index];
    const old = node.dataset?.key ? keyed.get(node.dataset.key) : there?.dataset?.key ? null : there;
    const kept = old?.nodeName === node.nodeName ? old : node;
    if (kept !== there) parent.insertBefore(kept, there ?? null);
    if (kept === node || kept.isEqualNode(node)) return;
    if (node.nodeType === Node.TEXT_NODE) return void (kept.data = node.data);
    for (const { name } of [...kept.attributes]) if (!node.hasAttribute(name)) kept.removeAttribute(name);
    for (const { name, value } of node.attributes) if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    if (!node.classList.contains("charts")) patch(kept, [...node.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  if (focused?.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
}

function number(value) {
  if (value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e7)) return value.toExponential(1);
  return value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

const percent = value => `${Math.round(100 * value)}%`;

function size(bytes) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes || 1) / 10)));
  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

// Times are the browser's, unless `zones` lists [from when, seconds ahead of UTC, name].
const zoneAt = (time, zones) => zones && (zones.findLast(([from]) => from <= time) ?? zones[0]);
const offsetAt = (time, zones) => zoneAt(time, zones)?.[1] ?? -60 * new Date(1000 * time).getTimezoneOffset();

function zoneName(time, zones) {
  const minutes = Math.round(offsetAt(time, zones) / 60), two = value => String(Math.floor(value)).padStart(2, "0");
  const offset = minutes ? `UTC${minutes < 0 ? "-" : "+"}${two(Math.abs(minutes) / 60)}:${two(Math.abs(minutes) % 60)}` : "UTC";
  const name = zoneAt(time, zones)?.[2];
  return name && name !== offset ? `${name} (${offset})` : offset;
}

function clock(time, { day = false, seconds = true, zone = false, zones } = {}) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone: "UTC", ...(seconds && { second: "2-digit" }) };
  const text = new Date(1000 * (time + offsetAt(time, zones))).toLocaleString([], { ...parts, ...(day && { month: "short", day: "numeric" }) });
  return zone ? `${text} ${zoneName(time, zones)}` : text;
}

// The parts that the views share. A `data-key` keeps an element, with its focus, when those before it come and go.
const link = (name, value) => `#${new URLSearchParams({ [name]: value })}`;
const card = (key, level, ...children) => h("section", { class: `card ${level}`, "data-key": key }, children);
const heading = text => h("h2", { tabindex: -1 }, text);
const noteRow = (text, level = "") => h("li", { class: `note ${level}` }, text);
const factsLine = facts => h("p", { class: "faint" }, facts.filter(Boolean).join(" · "));

// The daemon puts commands between backticks.
const withCode = text => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

function titledList(title, rows) {
  if (!rows.length) return [];
  return [h("h2", { "data-key": title }, title), h("ul", { class: "rows", "data-key": `${title}.` }, rows)];
}
