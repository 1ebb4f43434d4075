"use strict";
// The first screen: a row for each job, in the daemon's order and in its words.

const FILTER_FROM = 12;
const FIGURES_OF_A_ROW = { step: "Step", loss: "Loss", left: "Left" };
const jobList = { filter: "" };

const rowOf = key => seen.status.rows.find(row => row.key === key);

function notesOf(row) {
  const silenced = row.silenced_until && `silenced for ${duration(row.silenced_until - seen.status.time)}`;
  return [...row.notes, silenced].filter(Boolean);
}

// Each has its own label, which a wide list leaves to its headings.
function figuresOf(row) {
  return Object.entries(FIGURES_OF_A_ROW).map(([name, label]) => {
    const bar = name === "step" && row.done_ratio !== null && h("progress", { value: row.done_ratio, "aria-hidden": true });
    return h("span", { class: name }, row[name] && [h("span", { class: "label" }, `${label} `), h("span", { class: "figure" }, row[name]), bar]);
  });
}

function jobRow(row, showsUser) {
  const notes = [showsUser && row.user, ...notesOf(row)].filter(Boolean).join(" · ");
  return h("li", { "data-key": row.key },
    h("a", { href: link("job", row.key), class: `job ${row.level}` },
      h("span", { class: "name" }, row.name),
      figuresOf(row),
      h("span", { class: "state" }, row.state, notes && h("small", {}, notes))));
}

function matchesTheFilter(row) {
  const text = [row.name, row.run, row.user, row.word, row.state, ...row.notes].join(" ").toLowerCase();
  return jobList.filter.toLowerCase().split(" ").every(word => text.includes(word));
}

function jobsSection({ rows, watching, how_to_start: howToStart }) {
  if (!rows.length) return [card("no job", "", h("p", {}, withCode(watching)), h("p", {}, withCode(howToStart)))];
  const hasFilter = rows.length >= FILTER_FROM;
  const shown = hasFilter ? rows.filter(matchesTheFilter) : rows;
  const hasSeveralUsers = new Set(rows.map(row => row.user).filter(Boolean)).size > 1;
  const headings = Object.entries({ name: "Job", ...FIGURES_OF_A_ROW, state: "State" }).map(([name, text]) => h("span", { class: name }, text));
  const filter = { "data-key": "filter", type: "search", value: jobList.filter, placeholder: "Filter by name, user or state", "aria-label": "Filter the jobs" };
  return [
    hasFilter && h("input", filter),
    h("ul", { class: "rows", "data-key": "jobs", "aria-label": "Jobs" },
      h("li", { class: "job headings", "data-key": "headings", "aria-hidden": true }, headings),
      shown.map(row => jobRow(row, hasSeveralUsers)),
      !shown.length && noteRow("No job matches.")),
  ];
}

function silenceRow({ title, by, until }) {
  return noteRow(`${by} silenced the alerts of ${title} until ${clock(until, { day: true, seconds: false })}.`);
}

function jobsView() {
  const { rows, alerts, advice, problems, silences, logdirs } = seen.status;
  const answer = askForIncidents({});
  incidentList.last = answer.value?.incidents ?? incidentList.last;
  const onRows = new Set(rows.flatMap(row => row.incidents));
  // A missing folder is the likeliest reason for a missing job, so it comes before the jobs.
  const lacksAFolder = logdirs.some(logdir => logdir.missing);
  const limits = titledList("What tfwatchd cannot do", problems.map(text => noteRow(text, lacksAFolder ? "warning" : "")));
  return {
    nodes: [
      lacksAFolder && limits,
      titledList("Other alerts", alerts.filter(alert => !onRows.has(alert.id)).map(incidentRow)),
      jobsSection(seen.status),
      titledList("Advice", advice.map(each => noteRow(each.summary))),
      titledList("Silences", silences.map(silenceRow)),
      incidentsSection(incidentList.last, answer),
      hostSection(seen.status),
      !lacksAFolder && limits,
    ],
  };
}
