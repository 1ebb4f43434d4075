"use strict";
// Charts one above another on one time axis, with one cursor that the pointer, a tap and the arrow keys move.

// `least` is the least that a chart's top stands for. A chart that `floats` need not begin at 0.
const FIGURES = {
  loss: { title: "Loss", show: fourDigits, height: 96, floats: true },
  steps_per_second: { title: "Steps per second", show: number, height: 64 },
  gpu_utilization_ratio: { title: "GPU busy", show: percent, least: 1 },
  queue_fill_ratio: { title: "Queue fill", show: percent, least: 1 },
  input_wait_ratio: { title: "Waiting for input", show: percent, least: 1 },
  swap_in_bytes_per_second: { title: "Swap-in", show: value => `${size(value)}/s`, least: 1 << 20 },
  cpu_cores: { title: "CPU cores", show: value => value.toFixed(2), least: 1 },
};
// In pixels.
const LEFT = 56;
const TITLE = 32;
const PLOT = 44;
const AXIS = 22;
// Two points are not joined if they are this many times further apart than most.
const GAP_FACTOR = 3;
const MIN_GAP_SECONDS = 10;
const TICK_SECONDS = [1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 2592000, 31536000];
const MAX_TICKS = 20;
// How far each key moves the cursor, as a share of the width.
const KEY_MOVES = { ArrowLeft: -0.02, ArrowRight: 0.02, Home: -1, End: 1 };

const chartBox = key => h("div", { class: "charts", "data-key": key, tabindex: 0, role: "group", "aria-label": "Charts. The arrow keys move through time." });
const hasReadings = points => points?.some(([, value]) => Number.isFinite(value));

function fourDigits(value) {
  const rounded = Number(value.toPrecision(4));
  return Math.abs(rounded) >= 1e4 || (rounded && Math.abs(rounded) < 1e-4) ? rounded.toExponential() : String(rounded);
}

function withGaps(points) {
  const waits = points.slice(1).map(([time], index) => time - points[index][0]);
  const usual = waits.toSorted((a, b) => a - b)[Math.floor(0.75 * (waits.length - 1))];
  const longest = Math.max(MIN_GAP_SECONDS, GAP_FACTOR * usual);
  return points.flatMap((point, index) => (waits[index] > longest ? [point, [point[0], null], [points[index + 1][0], null]] : [point]));
}

// `series` holds [time, value] points by figure, and a null ends a line. `loss_not_finite` has a value while the loss is NaN.
// `shades` are {start, end, level, name}: one with `isMark` is a line at its start.
// The options are `byStep`, if times are steps, `unit`, `zones`, and `until`, a time that the axis must reach.
function drawCharts(box, series, shades, options = {}) {
  if (!box.drawn) listenTo(box);
  const shown = Object.keys(FIGURES).filter(name => hasReadings(series[name]) || hasReadings(series[`${name}_not_finite`]));
  box.drawn = { cursor: null, unit: "step", ...box.drawn, series, shades, shown, ...options };
  paint(box);
}

function listenTo(box) {
  const follow = event => moveCursor(box, (event.clientX - box.getBoundingClientRect().left - LEFT) / plotWidth(box));
  box.addEventListener("pointerdown", follow);
  box.addEventListener("pointermove", follow);
  // A finger leaves as soon as it has tapped, and its reading must stay.
  box.addEventListener("pointerleave", event => {
    if (event.pointerType === "mouse") moveCursor(box, null);
  });
  box.addEventListener("blur", () => moveCursor(box, null));
  box.addEventListener("keydown", event => {
    if (!KEY_MOVES[event.key] || event.altKey) return;
    event.preventDefault();
    moveCursor(box, (box.drawn.cursor ?? 1) + KEY_MOVES[event.key]);
  });
  new ResizeObserver(() => requestAnimationFrame(() => paint(box))).observe(box);
}

const plotWidth = box => Math.max(100, box.clientWidth - LEFT - 4);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function moveCursor(box, share) {
  box.drawn.cursor = share === null ? null : clamp(share, 0, 1);
  paint(box);
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find(each => each * unit >= value);
}

// The values at the bottom and the top of a chart.
function rangeOf(values, { least = 0, floats }) {
  const lowest = Math.min(...values);
  const highest = Math.max(...values);
  if (floats && highest > lowest) {
    const unit = 10 ** Math.floor(Math.log10((highest - lowest) / 2));
    return [unit * Math.floor(lowest / unit), unit * Math.ceil(highest / unit)];
  }
  if (highest > least) return [Math.min(0, lowest), roundUp(highest)];
  return [Math.min(0, lowest), least || 1];
}

// A point speaks only for its own line: the time between two lines has no reading. With no time, it is the last value.
function valueAt(points = [], at) {
  if (at === null) return points.at(-1)?.[1];
  const before = points.findLast(([time]) => time <= at);
  const after = points.find(([time]) => time > at);
  if (before?.[0] === at) return before[1];
  if (!Number.isFinite(before?.[1]) || !Number.isFinite(after?.[1])) return null;
  return after[0] - at < at - before[0] ? after[1] : before[1];
}

function readingOf(series, name, at) {
  const value = valueAt(series[name], at);
  if (Number.isFinite(value)) return FIGURES[name].show(value);
  return valueAt(series[`${name}_not_finite`], at) ? "NaN" : "no reading";
}

// The runs of points that have values, each point as its place on the screen.
function stretchesOf(points = [], x, y) {
  const stretches = [[]];
  for (const [time, value] of points) {
    if (Number.isFinite(value)) stretches.at(-1).push([x(time).toFixed(1), y(value).toFixed(1)]);
    else stretches.push([]);
  }
  return stretches.filter(stretch => stretch.length);
}

const pathThrough = stretches => stretches.map(stretch => `M${stretch.join("L")}h0`).join("");

// From the first time to the last, and where a time is on the screen.
function timeAxis(box) {
  const { series, shades, shown, cursor, until } = box.drawn;
  const times = shown.flatMap(name => series[name].map(([time]) => time));
  const marks = shades.filter(shade => shade.isMark).map(shade => shade.start);
  const end = Math.max(...times, ...marks, until ?? -Infinity);
  const start = Math.min(...times, end - 1);
  const width = plotWidth(box);
  const x = time => LEFT + (width * (clamp(time, start, end) - start)) / (end - start);
  return { start, end, width, x, at: cursor === null ? null : start + cursor * (end - start) };
}

function shadeShape(shade, { x, end }, top, height) {
  const left = x(shade.start);
  if (shade.isMark) return h("line", { class: `mark ${shade.level}`, x1: left, x2: left, y1: top, y2: top + height });
  return h("rect", { class: `shade ${shade.level}`, x: left, y: top, height, width: Math.max(2, x(shade.end ?? end) - left) });
}

function titleOf(name, unit) {
  return unit === "epoch" ? FIGURES[name].title.replace("Steps", "Epochs") : FIGURES[name].title;
}

function chart(name, { series, unit }, shades, axis, top) {
  const { show, floats, height = PLOT } = FIGURES[name];
  const right = LEFT + axis.width;
  const [low, high] = rangeOf(series[name].map(([, value]) => value).filter(Number.isFinite), FIGURES[name]);
  const y = value => top + height * (1 - (value - low) / (high - low));
  const stretches = stretchesOf(series[name], axis.x, y);
  const areas = stretches.map(stretch => `M${stretch[0][0]},${y(0)}L${stretch.join("L")}V${y(0)}`);
  const notFinite = stretchesOf(series[`${name}_not_finite`], axis.x, () => top);
  return [
    shades.map(shade => shadeShape(shade, axis, top, height)),
    [high, low].map(edge => [
      h("line", { class: "rule", x1: LEFT, x2: right, y1: y(edge), y2: y(edge) }),
      h("text", { x: LEFT - 6, y: y(edge) + 4, "text-anchor": "end" }, show(edge)),
    ]),
    !floats && h("path", { class: "area", d: areas.join("") }),
    h("path", { class: "trace", d: pathThrough(stretches) }),
    h("path", { class: "dots", d: pathThrough(stretches.filter(stretch => stretch.length === 1)) }),
    notFinite.length > 0 && h("path", { class: "not-finite", d: pathThrough(notFinite) }),
    h("text", { class: "title", x: LEFT, y: top - 8 }, titleOf(name, unit)),
    h("text", { class: "title", x: right, y: top - 8, "text-anchor": "end" }, readingOf(series, name, axis.at)),
  ];
}

function timeLabel(time, { byStep, unit, zones }, day, seconds) {
  return byStep ? `${unit} ${Math.round(time).toLocaleString("en")}` : clock(time, { day, seconds, zones });
}

// The time at the cursor, or else round times along the axis.
function timeLabels(drawn, { start, end, width, x, at }, bottom) {
  const day = drawn.byStep || end - start > 86400;
  const label = (time, seconds) => {
    const anchor = x(time) > LEFT + width - 40 ? "end" : "middle";
    return h("text", { x: x(time), y: bottom + 16, "text-anchor": anchor }, timeLabel(time, drawn, day, seconds));
  };
  if (at !== null) return [h("line", { class: "cursor", x1: x(at), x2: x(at), y1: TITLE, y2: bottom }), label(at, true)];
  const least = ((end - start) * (day ? 130 : 90)) / width;
  const tick = drawn.byStep ? Math.ceil(roundUp(least)) : (TICK_SECONDS.find(each => each >= least) ?? least);
  const offset = drawn.byStep ? 0 : offsetAt(end, drawn.zones);
  const first = Math.ceil((start + offset) / tick) * tick - offset;
  const times = Array.from({ length: MAX_TICKS }, (_, index) => first + index * tick);
  return times.filter(time => time <= end).map(time => label(time, tick < 60));
}

function legend(shades, { series, byStep, zones }, { start, end }) {
  const kinds = new Map(shades.map(shade => [shade.name, shade]));
  const keys = [...kinds.values()].map(shade => h("span", { class: `key ${shade.level} ${shade.isMark ? "thin" : ""}` }, shade.name));
  if (hasReadings(series.loss_not_finite)) keys.push(h("span", { class: "key critical bar" }, "Loss is not finite"));
  const zone = !byStep && [...new Set([start, end].map(time => zoneName(time, zones)))].join(", then ");
  return h("p", { class: "legend faint" }, keys, zone && h("span", {}, `Times are in ${zone}.`));
}

// The readings at the cursor, for a screen reader.
function spoken(drawn, at) {
  if (at === null) return "";
  const readings = drawn.shown.map(name => `${titleOf(name, drawn.unit)} ${readingOf(drawn.series, name, at)}`);
  return `${timeLabel(at, drawn, false, true)}: ${readings.join(", ")}`;
}

function paint(box) {
  const drawn = box.drawn;
  if (!drawn.shown.length) return patch(box, [h("p", { class: "faint" }, "There are no readings to draw.")]);
  const axis = timeAxis(box);
  const endOf = shade => (shade.isMark ? shade.start : shade.end);
  const shades = drawn.shades.filter(shade => shade.start <= axis.end && (endOf(shade) ?? axis.end) >= axis.start);
  const parts = [];
  let bottom = 0;
  for (const name of drawn.shown) {
    parts.push(chart(name, drawn, shades, axis, bottom + TITLE));
    bottom += TITLE + (FIGURES[name].height ?? PLOT);
  }
  patch(box, [
    h("svg", { height: bottom + AXIS }, parts, timeLabels(drawn, axis, bottom)),
    legend(shades, drawn, axis),
    h("p", { class: "spoken", "aria-live": "polite" }, spoken(drawn, axis.at)),
  ]);
}
