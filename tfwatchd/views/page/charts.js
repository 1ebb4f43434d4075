"use strict";
// Charts one above another on one time axis, with one cursor that the pointer and the arrow keys move.

const FIGURES = {
  steps_per_second: { title: "Steps per second", show: number },
  queue_fill_ratio: { title: "Queue fill", show: percent, least: 1 },
  input_wait_ratio: { title: "Waiting for input", show: percent, least: 1 },
  gpu_utilization_ratio: { title: "GPU utilization", show: percent, least: 1 },
  swap_in_bytes_per_second: { title: "Swap-in", show: value => `${size(value)}/s`, least: 1 << 20 },
  cpu_cores: { title: "CPU cores", show: number, least: 1 },
  loss: { title: "Loss", show: number },
};
const LEFT = 68, TITLE = 24, PLOT = 54, AXIS = 22;
// Two points are not joined if they are this many times further apart than most.
const GAP_FACTOR = 3, MIN_GAP_SECONDS = 10;
const TICKS = [1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 2592000, 31536000];

function withGaps(points) {
  const waits = points.slice(1).map(([time], index) => time - points[index][0]);
  const longest = Math.max(MIN_GAP_SECONDS, GAP_FACTOR * waits.toSorted((a, b) => a - b)[Math.floor(0.75 * (waits.length - 1))]);
  return points.flatMap((point, index) => (waits[index] > longest ? [point, [point[0], null], [points[index + 1][0], null]] : [point]));
}

// `series` holds [time, value] points by figure, and a null ends a line. `shades` are {start, end, level, name}: one with
// `isMark` is a line at its start. The options are `byStep`, if times are steps, `unit` and `zones`.
function drawCharts(box, series, shades, options = {}) {
  if (!box.drawn) {
    box.addEventListener("pointermove", event => moveCursor(box, (event.clientX - box.getBoundingClientRect().left - LEFT) / box.drawn.width));
    for (const name of ["pointerleave", "blur"]) box.addEventListener(name, () => moveCursor(box, null));
    box.addEventListener("keydown", event => {
      const step = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
      if (step && !event.altKey) moveCursor(box, (box.drawn.cursor ?? 1) + step);
    });
    new ResizeObserver(() => requestAnimationFrame(() => paint(box))).observe(box);
  }
  const shown = Object.keys(FIGURES).filter(name => series[name]?.some(([, value]) => Number.isFinite(value)));
  box.drawn = { ...box.drawn, series, shades, shown, ...options };
  paint(box);
}

function moveCursor(box, share) {
  box.drawn.cursor = share === null ? null : Math.max(0, Math.min(1, share));
  paint(box);
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find(each => each * unit >= value);
}

// A point speaks only for its own line: the time between two lines has no reading.
function valueAt(points, at) {
  const next = points.findIndex(([time]) => time > at), [before, after] = next < 0 ? [points.at(-1)] : [points[next - 1], points[next]];
  if (!before || (before[0] < at && ![before, after].every(each => Number.isFinite(each?.[1])))) return null;
  return after && after[0] - at < at - before[0] ? after[1] : before[1];
}

function legend(shades, zone) {
  const kinds = new Map(shades.map(each => [each.name, each]));
  const keys = [...kinds.values()].map(each => h("span", { class: `key ${each.level} ${each.isMark ? "thin" : ""}` }, each.name));
  return h("p", { class: "legend faint" }, keys, zone && h("span", {}, `Times are in ${zone}.`));
}

function paint(box) {
  const { series, shades, shown, cursor, byStep, zones, unit = "step" } = box.drawn;
  if (!shown.length) return patch(box, [h("p", { class: "faint" }, "There are no readings to draw.")]);
  const times = shown.flatMap(name => series[name].map(([time]) => time));
  const last = Math.max(...times), marks = shades.filter(each => each.isMark).map(each => each.start);
  const end = Math.max(last, ...marks), start = Math.min(...times, end - 1);
  const visible = shades.filter(each => each.start <= end && (each.isMark ? each.start : (each.end ?? end)) >= start);
  const width = (box.drawn.width = Math.max(100, box.clientWidth - LEFT - 4)), bottom = shown.length * (TITLE + PLOT);
  const x = time => LEFT + (width * (Math.max(start, Math.min(end, time)) - start)) / (end - start);
  const at = cursor == null ? last : start + cursor * (end - start);

  const parts = shown.map((name, row) => {
    const { title, show, least = 0 } = FIGURES[name], points = series[name], top = row * (TITLE + PLOT) + TITLE;
    const values = points.map(([, value]) => value).filter(Number.isFinite);
    const highest = Math.max(0, ...values), low = Math.min(0, ...values);
    const high = least && highest <= least ? least : highest ? roundUp(highest) : low ? 0 : 1;
    const y = value => (top + PLOT * (1 - (value - low) / (high - low))).toFixed(1);
    const stretches = [[]];
    for (const [time, value] of points) Number.isFinite(value) ? stretches.at(-1).push([x(time).toFixed(1), y(value)]) : stretches.push([]);
    const drawn = stretches.filter(each => each.length);
    const value = cursor == null ? points.at(-1)[1] : valueAt(points, at);
    return [
      visible.map(each => each.isMark
        ? h("line", { class: `mark ${each.level}`, x1: x(each.start), x2: x(each.start), y1: top, y2: top + PLOT })
        : h("rect", { class: `shade ${each.level}`, x: x(each.start), y: top, height: PLOT, width: Math.max(2, x(each.end ?? end) - x(each.start)) })),
      [high, low].map(edge => [
        h("line", { class: "rule", x1: LEFT, x2: LEFT + width, y1: y(edge), y2: y(edge) }),
        h("text", { x: LEFT - 6, y: +y(edge) + 4, "text-anchor": "end" }, show(edge)),
      ]),
      h("path", { class: "area", d: drawn.map(each => `M${each[0][0]},${y(0)}L${each.join("L")}V${y(0)}`).join("") }),
      h("path", { class: "trace", d: drawn.map(each => `M${each.join("L")}h0`).join("") }),
      h("path", { class: "dots", d: drawn.filter(each => each.length === 1).map(each => `M${each[0]}h0`).join("") }),
      h("text", { class: "title", x: LEFT, y: top - 6 }, unit === "epoch" ? title.replace("Steps", "Epochs") : title),
      h("text", { class: "title", x: LEFT + width, y: top - 6, "text-anchor": "end" }, Number.isFinite(value) ? show(value) : "no reading"),
    ];
  });

  const day = byStep || end - start > 86400, wanted = ((end - start) * (day ? 130 : 90)) / width;
  const tick = byStep ? Math.ceil(roundUp(wanted)) : (TICKS.find(each => each >= wanted) ?? wanted);
  const offset = byStep ? 0 : offsetAt(end, zones);
  const label = (time, seconds) => {
    const anchor = x(time) > LEFT + width - 40 ? "end" : "middle";
    return h("text", { x: x(time), y: bottom + 16, "text-anchor": anchor }, byStep ? `${unit} ${Math.round(time).toLocaleString("en")}` : clock(time, { day, seconds, zones }));
  };
  if (cursor != null) parts.push(h("line", { class: "cursor", x1: x(at), x2: x(at), y1: TITLE, y2: bottom }), label(at, true));
  else for (let time = Math.ceil((start + offset) / tick) * tick - offset, left = 20; time <= end && left--; time += tick) parts.push(label(time, tick < 60));
  patch(box, [h("svg", { height: bottom + AXIS }, parts), legend(visible, !byStep && [...new Set([start, end].map(time => zoneName(time, zones)))].join(", then "))]);
}

const chartBox = key => h("div", { class: "charts", "data-key": key, tabindex: 0, role: "group", "aria-label": "Charts. The arrow keys move through time." });
