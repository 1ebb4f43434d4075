// The report of `tfwatchd inspect`.

const report = JSON.parse(document.getElementById("report").textContent);
const notes = [...report.advice.map(each => each.summary), ...report.problems.map(each => `Not read: ${each}`)];
const page = document.querySelector("main");
if (report.runs.length > 1) {
  const { headings, rows } = report.outcomes, line = (tag, cells) => h("tr", {}, cells.map(text => h(tag, {}, text)));
  page.append(h("section", { class: "card checks" }, h("h2", {}, "Outcomes"), h("table", {}, h("tbody", {}, line("th", headings), rows.map(cells => line("td", cells))))));
}
if (notes.length) page.append(h("section", { class: "card" }, h("h2", {}, "Advice"), notes.map(text => h("p", {}, text))));
for (const run of report.runs) {
  const [level, sentences] = run.verdict, box = chartBox(run.run);
  page.append(h("section", { class: `card ${level}` }, h("h2", {}, run.run), h("p", { class: "sentence" }, sentences.join(" ")), box, h("p", { class: "facts" }, run.facts.join("\n"))));
  drawCharts(box, linesOf(run), shadesOf(run), { byStep: !run.clock, zones: run.zones, unit: run.step_unit });
}

function linesOf({ series, clock, restarts }) {
  const lines = { queue_fill_ratio: series.queue_fill_ratio, loss: series.loss };
  const down = (restarts ?? []).map(each => [each.time - each.seconds / 2, null]);
  for (const [name, points] of Object.entries(lines)) {
    const breaks = [...down, ...(name === "loss" ? series.loss_not_finite.map(([time]) => [time, null]) : [])];
    lines[name] = [...(clock ? withGaps(points) : points), ...breaks].sort((a, b) => a[0] - b[0]);
  }
  // A rate is the mean over the stretch that it ends, so it is level: the area under it is the steps that were made.
  lines.steps_per_second = series.steps_per_second.flatMap(([end, rate], index, all) => {
    const [start] = series.rate_starts[index], isApart = index > 0 && start > all[index - 1][0];
    return [...(isApart ? [[start, null]] : []), [start, rate], [end, rate]];
  });
  return lines;
}

function shadesOf(run) {
  const spans = (found, level, name) => (found ?? []).map(each => ({ start: each.time, end: each.time + each.seconds, level, name }));
  const broken = run.first_not_finite, at = broken && [run.loss_tag, run.broken_tag].includes(broken.tag) ? broken[run.clock ? "time" : "step"] : null;
  return [
    ...spans(run.restarts?.map(each => ({ ...each, time: each.time - each.seconds })), "over", "Not running"),
    ...spans(run.gaps, "critical", "No step logged"),
    ...spans(run.slowdowns, "warning", "Slower than usual"),
    ...(at == null ? [] : [{ start: at, isMark: true, level: "critical", name: `${broken.tag} is first ${broken.value}` }]),
    ...(run.clock ? run.incidents : []).map(each => ({ start: each.time, isMark: true, level: each.is_final ? "critical" : "warning", name: each.alert })),
    ...(run.exit_code && run.clock ? [{ start: run.last_time, isMark: true, level: "critical", name: `Exit with status ${run.exit_code}` }] : []),
  ];
}
