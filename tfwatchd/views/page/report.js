// The report of `tfwatchd inspect`.

const report = JSON.parse(document.getElementById("report").textContent);
const notes = [...report.advice.map(each => each.summary), ...report.problems.map(each => `Not read: ${each}`)];
const page = document.querySelector("main");
if (notes.length) page.append(h("section", { class: "card" }, h("h2", {}, "Advice"), notes.map(text => h("p", {}, text))));
for (const run of report.runs) {
  const [level, sentence] = run.verdict, box = chartBox(run.run);
  page.append(h("section", { class: `card ${level}` }, h("h2", {}, run.run), h("p", { class: "sentence" }, sentence), box, h("p", { class: "facts" }, run.facts.join("\n"))));
  if (!run.clock) {
    drawCharts(box, run.series, [], { byStep: true });
    continue;
  }
  const down = run.restarts.map(each => ({ start: each.time - each.seconds, end: each.time, level: "over" }));
  const gaps = run.gaps.map(each => ({ start: each.time, end: each.time + each.seconds, level: "critical" }));
  const slow = run.slowdowns.map(each => ({ start: each.time, end: each.time + each.seconds, level: "warning" }));
  // No line crosses the time in which it was down, and a gap's rate holds from its start.
  for (const [name, points] of Object.entries(run.series)) {
    if (!points.length) continue;
    points.push(...down.map(each => [(each.start + each.end) / 2, null]));
    if (name === "steps_per_second") points.push(...gaps.flatMap(each => [[each.start + 1e-3, 0], [each.end - 1e-3, 0]]));
    points.sort((a, b) => a[0] - b[0]);
  }
  drawCharts(box, run.series, [...down, ...gaps, ...slow]);
}
