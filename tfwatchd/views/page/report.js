// The report of `tfwatchd inspect`.

const report = JSON.parse(document.getElementById("report").textContent);
const page = document.querySelector("main");
if (report.runs.length > 1) {
  const { headings, rows, row_styles: levels } = report.outcomes;
  const linked = rows.map(([name, ...cells], index) => [h("a", { href: `#run-${index}` }, name), ...cells]);
  page.append(h("section", { class: "card" }, h("h2", {}, "Outcomes, worst first"), reportTable(headings, linked, levels)));
}
if (report.notes.length) page.append(h("section", { class: "card" }, report.notes.map(([text]) => h("p", {}, text))));
report.runs.forEach((run, index) => {
  const [level, [first, ...others]] = run.verdict, box = chartBox(run.run);
  page.append(h("section", { class: `card ${level} ${run.has_time_zone ? "" : "no-zone"}`, id: `run-${index}` }, h("h2", {}, run.run),
    h("p", { class: "sentence" }, first), others.map(text => h("p", {}, text)), box, h("p", { class: "facts" }, run.facts.join("\n"))));
  drawCharts(box, linesOf(run), shadesOf(run), { byStep: !run.clock, zones: run.zones, unit: run.step_unit });
});

function linesOf({ series, clock, restarts, gaps }) {
  const lines = { queue_fill_ratio: series.queue_fill_ratio, loss: series.loss };
  const down = [...(restarts ?? []).map(each => each.time - each.seconds / 2), ...(gaps ?? []).map(each => each.time + each.seconds / 2)].map(time => [time, null]);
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
  const end = run.clock ? run.last_time : run.last_step;
  return [
    ...spans(run.restarts?.map(each => ({ ...each, time: each.time - each.seconds })), "over", "Not running"),
    ...spans(run.gaps, "critical", "No step logged"),
    ...spans(run.slowdowns, "warning", "Slower than usual"),
    ...(at == null ? [] : [{ start: at, isMark: true, level: "critical", name: `${broken.tag} is first ${broken.value}` }]),
    ...(run.clock ? run.incidents : []).map(each => ({ start: each.time, isMark: true, level: each.is_final ? "critical" : "warning", name: each.alert })),
    ...(end == null || !["died", "stopped"].includes(run.ending.how) ? [] : [{ start: end, isMark: true, level: run.verdict[0], name: run.outcome }]),
  ];
}
