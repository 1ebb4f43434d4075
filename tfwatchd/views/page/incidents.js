"use strict";
// Incidents: their list, and the view of one, which an alert links to.

const FIRST_INCIDENTS = 10;
const MORE_INCIDENTS = 100;
const MAX_INCIDENTS = 500;
const INCIDENTS_MS = 30000;
// `version` rises whenever the stored incidents may have changed.
const incidentList = { limit: FIRST_INCIDENTS, version: 0, askedAt: 0, firing: "", hasJustChanged: false, last: [] };

// The store lags a moment behind, and a tab in the background may have missed a whole incident.
function noteFiring(alerts) {
  const firing = alerts.map(alert => alert.id).join();
  const hasChanged = firing !== incidentList.firing || Date.now() - incidentList.askedAt > INCIDENTS_MS;
  if (hasChanged || incidentList.hasJustChanged) {
    incidentList.version += 1;
    incidentList.askedAt = Date.now();
  }
  incidentList.firing = firing;
  incidentList.hasJustChanged = hasChanged;
}

const askForIncidents = query => ask(incidentList.version, "incidents", { ...query, limit: incidentList.limit });
const firingOf = id => seen.status.alerts.find(alert => alert.id === id);
const levelOf = incident => (incident.ended ? "ended" : incident.severity);

function shadeOf({ started, ended, severity, alert }) {
  return { start: started, end: ended, level: severity, name: alert, isMark: alert === "TrainingDied" };
}

function showOlderIncidents() {
  incidentList.limit = Math.min(MAX_INCIDENTS, incidentList.limit + MORE_INCIDENTS);
}

function incidentRow(stored) {
  const incident = firingOf(stored.id) ?? stored;
  const when = [clock(incident.started, { day: true }), incident.state, incident.silenced && "silenced"];
  return h("li", { "data-key": incident.id },
    h("a", { href: link("incident", incident.id), class: `incident ${levelOf(incident)}` },
      h("span", { class: "name" }, incident.alert),
      h("span", { class: "summary" }, incident.summary),
      h("span", { class: "when" }, when.filter(Boolean).join(" · "))));
}

function incidentsSection(incidents, answer) {
  const nodes = titledList("Incidents", incidents.map(incidentRow));
  if (answer.problem) nodes.push(pending(answer, "the incidents"));
  else if (answer.value?.next && incidentList.limit < MAX_INCIDENTS) nodes.push(h("button", { "data-key": "older" }, "Older incidents"));
  return nodes;
}

function evidenceOf(incident) {
  const lines = [
    ["Where", incident.where],
    ["Evidence", incident.evidence.replace(` Where: ${incident.where}`, "")],
    ["Try", incident.advice],
    ...incident.actions.map(text => ["Done", text]),
    ["Silenced", incident.silenced && "This alert is not sent to anyone until the silence ends."],
  ];
  return h("dl", {}, lines.filter(([, text]) => text).map(([name, text]) => [h("dt", {}, name), h("dd", {}, name === "Try" ? withCode(text) : text)]));
}

function incidentView(id) {
  const firing = firingOf(id);
  const stored = firing ? {} : ask(incidentList.version, "incidents", { id, timeline: 0 });
  const incident = firing ?? (stored.value?.incidents ?? incidentList.last).find(each => each.id === id);
  if (!incident) {
    const why = stored.value ? h("p", {}, "There is no incident with this ID on this host.") : pending(stored, "the incident");
    return { nodes: [card("gone", "ended", heading(id), why)] };
  }
  const past = ask(firing ? everyMinute() : "ended", "timeline", { id }, REPLAY_TIMEOUT_MS);
  const row = seen.status.rows.find(each => each.incidents.includes(id)) ?? rowOf(incident.key);
  const { user, slurm_job: slurmJob, pod } = incident.labels;
  const facts = [
    clock(incident.started, { day: true, zone: true }),
    incident.state,
    user && `user ${user}`,
    slurmJob && `Slurm job ${slurmJob}`,
    pod && `pod ${pod}`,
    incident.id,
  ];
  return {
    nodes: [
      card("incident", `lead ${levelOf(incident)}`,
        heading(incident.alert),
        factsLine(facts),
        h("p", { class: "sentence" }, incident.summary),
        evidenceOf(incident),
        row && h("p", {}, h("a", { href: link("job", row.key) }, "See the job as it is now"))),
      chartsCard(id, past, "There are no charts: the recording is not stored."),
    ],
    charts: past.value && [seriesOf(past.value), [shadeOf(incident)], { unit: unitOf(incident.key) }],
  };
}
