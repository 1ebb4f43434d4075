"use strict";
// The view of one job: how it is, its charts, the rule that applies, and its incidents.

const unitOf = key => seen.status.runs.find(run => run.key === key)?.step_unit ?? "step";

// From the daemon's lists of figures to the points that the charts take.
function seriesOf({ time, ...figures }) {
  if (seen.status.host?.swap_total_bytes === 0) delete figures.swap_in_bytes_per_second;
  const pointsOf = values => withGaps(time.map((at, index) => [at, values[index]]));
  return Object.fromEntries(Object.entries(figures).map(([name, values]) => [name, pointsOf(values)]));
}

function chartsCard(key, answer, whyNone) {
  const parts = [];
  if (answer.value) parts.push(answer.value.time.length ? chartBox(key) : h("p", { class: "faint" }, whyNone));
  if (answer.problem || !answer.value) parts.push(pending(answer, "the charts"));
  return card("charts", "", parts);
}

function leadCard(row) {
  const job = seen.status.jobs.find(each => each.key === row.job_key);
  const facts = [
    row.run !== row.name && row.run,
    row.user && `user ${row.user}`,
    row.pid && `pid ${row.pid}`,
    job?.gpus.length && `GPU ${job.gpus.map(index => `#${index}`).join(", ")}`,
    row.started && `started ${clock(row.started, { day: true, seconds: false })}`,
    ...notesOf(row),
  ];
  // The state of a live job is the summary of its worst alert.
  const alerts = row.incidents.map(firingOf).map((alert, index) => [
    (index > 0 || !row.live) && h("p", { class: `${alert.severity} colored` }, alert.summary),
    evidenceOf(alert),
  ]);
  return card("job", `lead ${row.level}`,
    heading(row.name),
    factsLine(facts),
    h("p", { class: "sentence" }, row.state),
    h("p", { class: "figures" }, figuresOf(row)),
    alerts);
}

function ruleCard(row) {
  const explained = ask(seen.status.time, "explain").value?.jobs ?? [];
  const found = explained.find(each => each.key === row.key);
  if (!found) return null;
  const checks = found.checks.filter(check => check.sentence).map(check => h("li", {}, check.sentence));
  return card("judged", "judged",
    h("h2", {}, "The rule that applies"),
    found.sentences.map(text => h("p", {}, text)),
    checks.length > 0 && h("ul", { class: "faint" }, checks));
}

function jobView(key) {
  // A job is listed under its own key until its log is found, and then under its run.
  const row = rowOf(key) ?? seen.status.rows.find(each => each.job_key === key);
  if (row && row.key !== key) {
    history.replaceState(null, "", link("job", row.key));
    return jobView(row.key);
  }
  const answer = askForIncidents({ key });
  const stored = answer.value?.incidents ?? [];
  if (!row) {
    const why = "tfwatchd does not list this job. It may have ended over a day ago, or its log may not have been found yet.";
    return { nodes: [card("gone", "ended", heading(key), h("p", {}, why)), incidentsSection(stored, answer)] };
  }
  const unstored = row.incidents.filter(id => !stored.some(incident => incident.id === id)).map(firingOf);
  const incidents = [...unstored, ...stored];
  const past = ask(row.live ? seen.status.time : "ended", "history", { key });
  const advice = seen.status.advice.filter(each => [each.run, each.job_key].includes(key));
  return {
    nodes: [
      leadCard(row),
      chartsCard(key, past, "There are no charts: they are kept in memory, and this daemon has no readings of the job."),
      row.live && ruleCard(row),
      titledList("Advice", advice.map(each => noteRow(each.summary))),
      incidentsSection(incidents, answer),
    ],
    charts: past.value && [seriesOf(past.value), incidents.map(shadeOf), { unit: unitOf(key), until: row.live ? seen.status.time : null }],
  };
}
