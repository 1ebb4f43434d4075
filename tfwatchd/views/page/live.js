"use strict";
// The status page. Every address is relative, so that it works behind a proxy's prefix.

const POLL_MS = 3000, TIMEOUT_MS = 8000, STALE_SECONDS = 90, PAGE = 20, FILTER_FROM = 12;
const OWNER = { user: "user", slurm_job: "Slurm job", pod: "pod", container: "container", unit: "unit" };
const main = document.querySelector("main"), byId = id => document.getElementById(id);
const seen = { status: null, incidents: { incidents: [] }, limit: PAGE, filter: "", turn: 0 };

async function get(path) {
  const address = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`it answered ${reply.status}`);
  return reply.json();
}

const link = (name, value) => `#${new URLSearchParams({ [name]: value })}`;
const shadeOf = incident => ({ start: incident.started, end: incident.ended, level: incident.severity });
const ownerOf = job => Object.entries(OWNER).filter(([key]) => job?.[key]).map(([key, name]) => `${name} ${job[key]}`);
const titleOf = ({ name, job_name }) => name.startsWith(job_name) ? name : `${job_name} (${name})`;
const jobOf = verdict => seen.status.jobs.find(each => each.key === verdict.job_key);
const section = (title, rows) => rows.length ? [h("h2", { "data-key": title }, title), h("ul", { class: "rows", "data-key": `${title}.` }, rows)] : [];
const note = text => h("li", { class: "note" }, text);
const card = (key, level, ...children) => h("section", { class: `card ${level}`, "data-key": key }, children);
const heading = text => h("h2", { tabindex: -1 }, text);

function row(key, href, level, state, name, aside, words) {
  const cells = Object.entries({ state, name, aside, words }).map(([kind, text]) => h("span", { class: kind }, text));
  return h("li", { "data-key": key }, h("a", { href, class: level }, cells));
}

function incidentRow(each) {
  const state = each.ended ? duration(each.ended - each.started) : "firing";
  const name = each.cause === "unknown" ? each.alert : `${each.alert} (${each.cause})`;
  return row(each.id, link("incident", each.id), each.ended ? "over" : each.severity, state, name, clock(each.started, { day: true }), each.summary);
}

function explained(alert) {
  const where = alert.where ? [h("dt", {}, "Where"), h("dd", {}, alert.where)] : [];
  const evidence = alert.where ? alert.evidence.slice(0, -` Where: ${alert.where}`.length) : alert.evidence;
  return h("dl", {}, where, h("dt", {}, "Evidence"), h("dd", {}, evidence), h("dt", {}, "Try"), h("dd", {}, alert.advice));
}

function checks({ sentence, checks }) {
  const line = (tag, cells) => h("tr", {}, cells.map(text => h(tag, {}, text)));
  const rows = checks.map(each => line("td", [each.name, ...each.shown, each.result]));
  return card("checks", "checks", h("h2", {}, "What it is doing"), h("p", {}, sentence[0].toUpperCase() + sentence.slice(1)),
    rows.length > 0 && h("table", {}, h("tbody", {}, line("th", ["Check", "Now", "Usual", "Limit", "Result"]), rows)));
}

function machine({ gpus, host }) {
  const shown = (value, form) => (value === null ? "?" : form(value));
  const lines = gpus.map(gpu => `GPU ${gpu.index}, ${gpu.name}: ` + (gpu.up
    ? `${shown(gpu.utilization_ratio, percent)} busy, ${shown(gpu.memory_used_bytes, size)} of ${shown(gpu.memory_total_bytes, size)}, ${shown(gpu.power_watts, number)} W, ${shown(gpu.temperature_celsius, number)} °C`
    : "does not answer"));
  if (host) {
    const swap = host.swap_total_bytes === 0 ? "no swap" : `${shown(host.swap_used_bytes, size)} of swap in use`;
    lines.push(`Memory: ${shown(host.memory_available_bytes, size)} of ${shown(host.memory_total_bytes, size)} available, ${swap}`);
  }
  return lines;
}

function overview() {
  const { verdicts, alerts, advice, problems } = seen.status, filters = verdicts.length >= FILTER_FROM;
  const all = verdicts.map(each => row(each.key, link("job", each.key), each.level, each.state, titleOf(each), ownerOf(jobOf(each)).join(", "), each.sentence));
  const rows = all.filter(each => !filters || each.textContent.toLowerCase().includes(seen.filter.toLowerCase()));
  const none = verdicts.length ? "No job matches." : "No job is running. One shows here as soon as it logs or uses a GPU.";
  const [title, list] = section("Jobs", rows.length ? rows : [note(none)]);
  return [
    section("Alerts about this host", alerts.filter(each => !verdicts.some(({ incidents }) => incidents.includes(each.id))).map(incidentRow)),
    title,
    filters ? h("input", { "data-key": "filter", type: "search", value: seen.filter, placeholder: "Filter by name, user or state", "aria-label": "Filter the jobs" }) : [],
    list,
    section("Advice", advice.map(each => note(each.summary))),
    section("What it cannot do", problems.map(note)),
    section("Incidents", seen.incidents.incidents.map(incidentRow)),
    seen.incidents.next && seen.limit < 500 ? h("button", { "data-key": "older" }, "Older incidents") : [],
    section("This host", machine(seen.status).map(note)),
  ];
}

async function jobView(key) {
  const verdict = seen.status.verdicts.find(each => each.key === key), job = verdict && jobOf(verdict);
  const incidents = seen.incidents.incidents.filter(each => each.key === key);
  if (!verdict) return { nodes: [card("gone", "over", heading(key), h("p", {}, "This job is no longer watched.")), section("Incidents", incidents.map(incidentRow))] };
  const history = await get(`history?${new URLSearchParams({ key })}`), run = seen.status.runs.find(each => each.run === key) ?? job;
  const judged = (await get("explain")).jobs.find(each => (job ? each.job_key === job.key : each.run === key));
  const alerts = verdict.incidents.map(id => seen.status.alerts.find(each => each.id === id));
  const facts = [
    run?.step != null && `step ${run.step.toLocaleString("en")}, logged ${duration(seen.status.time - run.last_step_time)} ago`,
    job && `${job.program}, pid ${job.pid}`,
    job?.ranks.length && plural(job.ranks.length, "rank"),
    job?.gpus.length && `GPU ${job.gpus.join(", ")}`,
    ...ownerOf(job),
  ];
  return {
    nodes: [
      card("job", verdict.level, heading(titleOf(verdict)), h("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
        h("p", { class: "sentence" }, verdict.sentence),
        alerts.map((each, index) => [index > 0 && h("p", { class: `sentence ${each.severity}` }, each.summary), explained(each)])),
      card("charts", "", chartBox(key)),
      judged ? checks(judged) : [],
      section("Advice", seen.status.advice.filter(each => [each.run, each.job_key].includes(key)).map(each => note(each.summary))),
      section("Incidents", incidents.map(incidentRow)),
    ],
    series: Object.fromEntries(Object.keys(history).map(name => [name, history.time.map((time, index) => [time, history[name][index]])])),
    shades: incidents.map(shadeOf),
  };
}

async function incidentView(id) {
  const firing = seen.status.alerts.some(each => each.id === id);
  // Its recording is replayed to draw it, and grows once a minute.
  const open = seen.told?.incident?.ended === null;
  if (seen.told?.id !== id || (firing && !seen.told.incident) || (open && (!firing || Date.now() - seen.told.asked > 60000))) {
    seen.told = { id, asked: Date.now(), incident: (await get(`incidents?${new URLSearchParams({ id })}`)).incidents[0] };
  }
  const { incident } = seen.told;
  if (!incident) return { nodes: [card("gone", "over", heading(id), h("p", {}, "There is no such incident here."))] };
  const lasted = incident.ended ? `resolved after ${duration(incident.ended - incident.started)}` : `firing for ${duration(seen.status.time - incident.started)}`;
  const live = seen.status.verdicts.some(each => each.key === incident.key);
  return {
    nodes: [
      card("incident", incident.severity, heading(incident.alert),
        h("p", { class: "faint" }, [clock(incident.started, { day: true }), lasted, ...ownerOf(incident.labels), incident.id].join(" · ")),
        h("p", { class: "sentence" }, incident.summary), explained(incident),
        live && h("p", {}, h("a", { href: link("job", incident.key) }, "See the job as it is now"))),
      card("charts", "", incident.timeline.length ? chartBox(id) : h("p", { class: "faint" }, "Its recording is not kept.")),
    ],
    series: Object.fromEntries(Object.keys(FIGURES).map(name => [name, incident.timeline.map(each => [each.time, each[name]])])),
    shades: [shadeOf(incident)],
  };
}

async function draw() {
  const turn = ++seen.turn, chosen = new URLSearchParams(location.hash.slice(1));
  const view = chosen.has("job") ? await jobView(chosen.get("job")) : chosen.has("incident") ? await incidentView(chosen.get("incident")) : null;
  if (turn !== seen.turn) return;
  patch(main, view ? [h("p", { "data-key": "back" }, h("a", { href: "#" }, "← All jobs")), ...view.nodes].flat() : overview().flat());
  const box = main.querySelector(".charts");
  if (box) drawCharts(box, view.series, view.shades);
}

function sum({ alerts, verdicts, hostname, version }) {
  const live = verdicts.filter(each => each.level !== "over").length;
  const text = alerts.length ? plural(alerts.length, "alert") : live ? "All is well" : "No alerts";
  patch(byId("headline"), [document.createTextNode(`${text} · ${live ? plural(live, "job") : "no jobs"}`)]);
  byId("headline").className = alerts.some(each => each.severity === "critical") ? "critical" : alerts.length ? "warning" : "ok";
  byId("host").textContent = hostname;
  byId("version").textContent = `tfwatchd ${version}`;
  document.title = `${alerts.length ? `(${alerts.length}) ` : ""}${hostname} · tfwatchd`;
}

function complain(problem) {
  const since = seen.status ? ` What you see is from ${clock(seen.status.time)}.` : "";
  byId("offline").textContent = problem && `${problem}${since}`;
  byId("offline").hidden = !problem;
  byId("headline").hidden = Boolean(problem);
  document.body.classList.toggle("stale", Boolean(problem));
}

async function refresh() {
  try {
    const status = await get("status"), firing = status.alerts.map(each => each.id).join();
    // The store lags a moment behind, and a tab in the background may have missed a whole incident.
    const changed = firing !== seen.firing || Date.now() - seen.listed > 10 * POLL_MS;
    if (changed || seen.again) Object.assign(seen, { incidents: await get(`incidents?limit=${seen.limit}`), listed: Date.now() });
    if (status.time !== seen.status?.time) seen.ticked = Date.now();
    Object.assign(seen, { status, firing, again: changed });
    sum(status);
    await draw();
    complain(Date.now() - seen.ticked > 1000 * STALE_SECONDS ? "The daemon has stopped taking readings." : "");
  } catch (error) {
    complain(`The daemon does not answer (${error.message}).`);
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? 10 * POLL_MS : POLL_MS);
}

addEventListener("hashchange", async () => {
  await refresh();
  main.querySelector("h2[tabindex]")?.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("keydown", event => event.key === "Escape" && location.hash && (location.hash = ""));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
main.addEventListener("input", event => ((seen.filter = event.target.value), draw()));
main.addEventListener("click", event => {
  if (event.target.dataset.key === "older") Object.assign(seen, { limit: Math.min(500, seen.limit + 5 * PAGE), again: true }), refresh();
});
poll();
