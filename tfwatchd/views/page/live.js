"use strict";
// The status page. Every address is relative, so that it works behind a proxy's prefix.

const POLL_MS = 3000, TIMEOUT_MS = 8000, REPLAY_TIMEOUT_MS = 120000, STALE_SECONDS = 90, PAGE = 20, MAX_LISTED = 500, FILTER_FROM = 12;
const OWNER = { user: "user", slurm_job: "Slurm job", pod: "pod", container: "container", unit: "unit" };
const PERIODS = { "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };
const REFUSALS = {
  401: "The daemon needs a user name and a password. Reload the page to enter them.",
  429: "The daemon gets too many requests from this address.",
  502: "The proxy cannot reach the daemon.",
  504: "The proxy cannot reach the daemon.",
};
const main = document.querySelector("main"), byId = id => document.getElementById(id);
const seen = { status: null, incidents: { incidents: [] }, limit: PAGE, filter: "", changes: 0, answers: new Map(), places: new Map() };

class RequestFailed extends Error {}

async function get(path, query = {}, milliseconds = TIMEOUT_MS) {
  const address = new URL(`api/v1/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  let reply, text;
  try {
    reply = await fetch(address, { signal: AbortSignal.timeout(milliseconds) });
    text = (await reply.text()).trim();
  } catch (error) {
    throw new RequestFailed(error.name === "TypeError" ? "The daemon does not answer. Check that it runs, and that your connection to it works."
      : `The daemon did not answer within ${milliseconds / 1000} s.`);
  }
  if (text === "starting" || text === "busy") throw new RequestFailed(`The daemon is ${text}.`);
  if (!reply.ok) throw new RequestFailed(REFUSALS[reply.status] ?? `The request failed with status ${reply.status}: ${text.slice(0, 200)}`);
  try {
    return JSON.parse(text);
  } catch {
    throw new RequestFailed("The answer is not from tfwatchd. If a proxy needs a login, reload the page.");
  }
}

// A view is drawn at once with what it has, and again as each answer comes. A new `version` asks anew, one request at a time.
function ask(version, path, query, milliseconds) {
  const key = JSON.stringify([path, query]), answer = seen.answers.get(key) ?? {};
  seen.answers.set(key, answer);
  if (!answer.waits && (answer.version !== version || (answer.problem && answer.status !== seen.status))) {
    Object.assign(answer, { waits: true, version });
    get(path, query, milliseconds)
      .then(value => ({ value, problem: "" }), error => ({ problem: error.message, status: seen.status }))
      .then(result => (Object.assign(answer, result, { waits: false }), draw()));
  }
  return answer;
}

const everyMinute = () => Math.floor(seen.status.time / 60);
const pending = (answer, what) => h("p", { class: "faint pending" }, answer.problem ? `Cannot load ${what}. ${answer.problem} The page will try again.` : `Loading ${what}…`);
const link = (name, value) => `#${new URLSearchParams({ [name]: value })}`;
const shadeOf = ({ started, ended, severity, alert }) => ({ start: started, end: ended, level: severity, name: alert, isMark: alert === "TrainingDied" });
const seriesOf = rows => Object.fromEntries(Object.keys(rows).map(name => [name, withGaps(rows.time.map((time, index) => [time, rows[name][index]]))]));
const runOf = key => seen.status.runs.find(each => each.key === key);
const firingOf = id => seen.status.alerts.find(each => each.id === id);
const ownerOf = job => Object.entries(OWNER).filter(([key]) => job?.[key]).map(([key, name]) => `${name} ${job[key]}`);
const jobOf = verdict => seen.status.jobs.find(each => each.key === verdict.job_key);
const section = (title, rows) => rows.length ? [h("h2", { "data-key": title }, title), h("ul", { class: "rows", "data-key": `${title}.` }, rows)] : [];
const note = (text, level = "") => h("li", { class: `note ${level}` }, text);
const older = list => (list?.next && seen.limit < MAX_LISTED ? h("button", { "data-key": "older" }, "Older incidents") : []);
const silenced = ({ silenced_until }) => silenced_until && `silenced for ${duration(silenced_until - seen.status.time)}`;
const card = (key, level, ...children) => h("section", { class: `card ${level}`, "data-key": key }, children);
const heading = text => h("h2", { tabindex: -1 }, text);

// A loss that is not finite comes as text.
function figuresOf(run) {
  const whole = count => count.toLocaleString("en"), total = run?.total_steps;
  return [
    run?.step != null && `${run.step_unit} ${whole(run.step)}${total ? ` of ${whole(total)} (${Math.floor(100 * run.step / total)}%)` : ""}`,
    run?.loss != null && `loss ${typeof run.loss === "string" ? run.loss : Number(run.loss.toPrecision(4))}`,
    run?.seconds_left != null && `${duration(run.seconds_left)} left`,
  ].filter(Boolean).join(" · ");
}

function row(key, href, level, state, name, aside, words, figures) {
  const cells = Object.entries({ state, name, aside, ...(figures && { figures }), words }).map(([kind, text]) => h("span", { class: kind }, text));
  return h("li", { "data-key": key }, h("a", { href, class: level }, cells));
}

const over = each => (each.resolution === "job_ended" ? "job ended" : "resolved");
const lasted = each => (each.ended ? `${over(each)} after ${duration(each.ended - each.started)}` : `firing for ${duration(seen.status.time - each.started)}`);

function incidentRow(stored) {
  const each = firingOf(stored.id) ?? stored, name = each.cause === "unknown" ? each.alert : `${each.alert} (${each.cause})`;
  const aside = [clock(each.started, { day: true }), lasted(each), each.silenced && "silenced"].filter(Boolean).join(" · ");
  return row(each.id, link("incident", each.id), each.ended ? "over" : each.severity, each.ended ? over(each) : "firing", name, aside, each.summary);
}

function explained(alert) {
  const evidence = alert.where ? alert.evidence.slice(0, -` Where: ${alert.where}`.length) : alert.evidence;
  const lines = [["Where", alert.where], ["Evidence", evidence], ["Try", alert.advice], ...alert.actions.map(text => ["Done", text]),
    ["Silenced", alert.silenced && "This alert is not sent to anyone until the silence ends."]];
  return h("dl", {}, lines.filter(([, text]) => text).map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]));
}

const silence = ({ title, by, until }) => `${by} silenced the alerts of ${title} until ${clock(until, { day: true, seconds: false })}.`;

function checks({ sentence, checks }) {
  const line = (tag, cells) => h("tr", {}, cells.map(text => h(tag, {}, text)));
  const rows = checks.map(each => line("td", [each.name, ...each.shown, each.result]));
  return card("checks", "checks", h("h2", {}, "What the job is doing"), h("p", {}, sentence[0].toUpperCase() + sentence.slice(1)),
    rows.length > 0 && h("table", {}, h("tbody", {}, line("th", ["Check", "Now", "Usual", "Limit", "Result"]), rows)));
}

function machine({ gpus, host }) {
  const shown = (value, form) => (value === null ? "unknown" : form(value));
  const part = (bytes, total) => shown(bytes, () => `${size(bytes)} of ${shown(total, size)}`);
  const lines = gpus.map(gpu => `GPU ${gpu.index}, ${gpu.name}: ` + (gpu.up
    ? `utilization ${shown(gpu.utilization_ratio, percent)}, memory ${part(gpu.memory_used_bytes, gpu.memory_total_bytes)}, power ${shown(gpu.power_watts, watts => `${number(watts)} W`)}, temperature ${shown(gpu.temperature_celsius, degrees => `${number(degrees)} °C`)}`
    : "does not answer"));
  if (host) {
    const swap = host.swap_total_bytes === 0 ? "No swap." : `Swap in use: ${shown(host.swap_used_bytes, size)}.`;
    lines.push(`Available memory: ${part(host.memory_available_bytes, host.memory_total_bytes)}. ${swap}`);
  }
  return lines;
}

function overview() {
  const { verdicts, alerts, advice, problems, silences, logdirs, watching } = seen.status, filters = verdicts.length >= FILTER_FROM;
  const listed = ask(seen.changes, "incidents", { limit: seen.limit });
  seen.incidents = listed.value ?? seen.incidents;
  const runs = new Map(seen.status.runs.map(each => [each.key, each]));
  const all = verdicts.map(each => row(each.key, link("job", each.key), each.level, each.state, each.title, [...ownerOf(jobOf(each) ?? each), silenced(each)].filter(Boolean).join(", "), each.sentence, figuresOf(runs.get(each.key))));
  const rows = all.filter(each => !filters || each.textContent.toLowerCase().includes(seen.filter.toLowerCase()));
  const none = verdicts.length ? "No job matches." : `No job found. ${watching}`;
  const [title, list] = section("Jobs", rows.length ? rows : [note(none)]);
  const isMissing = logdirs.some(each => each.missing), cannot = section("What tfwatchd cannot do", problems.map(text => note(text, isMissing ? "warning" : "")));
  return [
    isMissing ? cannot : [],
    section("Alerts about this host", alerts.filter(each => !verdicts.some(({ incidents }) => incidents.includes(each.id))).map(incidentRow)),
    title,
    filters ? h("input", { "data-key": "filter", type: "search", value: seen.filter, placeholder: "Filter by name, user or state", "aria-label": "Filter the jobs" }) : [],
    list,
    section("Advice", advice.map(each => note(each.summary))),
    section("Silences", silences.map(each => note(silence(each)))),
    isMissing ? [] : cannot,
    section("Incidents", seen.incidents.incidents.map(incidentRow)),
    listed.problem ? pending(listed, "the incidents") : older(seen.incidents),
    section("This host", machine(seen.status).map(text => note(text))),
  ];
}

function jobView(key) {
  const { verdicts, time } = seen.status, verdict = verdicts.find(each => each.key === key), job = verdict && jobOf(verdict);
  // A job is listed under its own key until its log is found, and then under its run.
  const moved = !verdict && verdicts.find(each => each.job_key === key);
  if (moved) return history.replaceState(null, "", link("job", moved.key)), jobView(moved.key);
  const own = ask(seen.changes, "incidents", { key, limit: seen.limit }), incidents = own.value?.incidents ?? [];
  const listed = [own.problem ? pending(own, "its incidents") : [], section("Incidents", incidents.map(incidentRow)), older(own.value)];
  if (!verdict) return { nodes: [card("gone", "over", heading(key), h("p", {}, "tfwatchd does not see this job now. It may have ended, or its log may not have been found yet.")), ...listed] };
  const past = ask(time, "history", { key }), run = runOf(key);
  const judged = ask(time, "explain").value?.jobs.find(each => (job ? each.job_key === job.key : each.run === key));
  const facts = [
    figuresOf(run),
    run?.last_step_time && `logged ${duration(time - run.last_step_time)} ago`,
    run?.run !== verdict.title && run?.run,
    job && `${job.program}, pid ${job.pid}`,
    job?.ranks.length && plural(job.ranks.length, "rank"),
    job?.gpus.length && `GPU ${job.gpus.map(index => `#${index}`).join(", ")}`,
    ...ownerOf(job ?? verdict),
    silenced(verdict),
  ];
  return {
    nodes: [
      card("job", verdict.level, heading(verdict.title), h("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
        h("p", { class: "sentence" }, verdict.sentence),
        verdict.incidents.map(firingOf).map((each, index) => [(index > 0 || verdict.ending) && h("p", { class: `sentence ${each.severity}` }, each.summary), explained(each)])),
      card("charts", "", past.value && (past.value.time.length ? chartBox(key) : h("p", { class: "faint" }, "There are no charts: they are kept for an hour after a job has ended.")), (past.problem || !past.value) && pending(past, "the charts")),
      judged ? checks(judged) : [],
      section("Advice", seen.status.advice.filter(each => [each.run, each.job_key].includes(key)).map(each => note(each.summary))),
      ...listed,
    ],
    charts: past.value && [seriesOf(past.value), incidents.map(shadeOf), { unit: run?.step_unit ?? "step" }],
  };
}

function incidentView(id) {
  const firing = firingOf(id), stored = firing ? {} : ask(seen.changes, "incidents", { id, timeline: 0 });
  const incident = firing ?? (stored.value ?? seen.incidents).incidents.find(each => each.id === id);
  if (!incident) return { nodes: [card("gone", "over", heading(id), stored.value ? h("p", {}, "There is no incident with this ID on this host.") : pending(stored, "the incident"))] };
  const past = ask(firing ? everyMinute() : "ended", "timeline", { id }, REPLAY_TIMEOUT_MS);
  const live = seen.status.verdicts.some(each => each.key === incident.key);
  return {
    nodes: [
      card("incident", incident.ended ? "over" : incident.severity, heading(incident.alert),
        h("p", { class: "faint" }, [clock(incident.started, { day: true, zone: true }), lasted(incident), ...ownerOf(incident.labels), incident.id].join(" · ")),
        h("p", { class: "sentence" }, incident.summary), explained(incident),
        live && h("p", {}, h("a", { href: link("job", incident.key) }, "See the job as it is now"))),
      card("charts", "", !past.value ? pending(past, "the charts")
        : past.value.time.length ? chartBox(id) : h("p", { class: "faint" }, "There are no charts: the recording is not stored.")),
    ],
    charts: past.value && [seriesOf(past.value), [shadeOf(incident)], { unit: runOf(incident.key)?.step_unit ?? "step" }],
  };
}

function reportView(since) {
  const report = ask(everyMinute(), "report", { limit: JOBS_PER_PAGE, page: reportPage(), since }, REPLAY_TIMEOUT_MS);
  const choices = Object.entries(PERIODS).map(([value, name]) => h("a", { href: link("report", value), ...(value === since && { "aria-current": "true" }) }, name));
  const cards = report.value ? totalsCards(report.value) : card("totals", "", heading("Where GPU time went"), pending(report, "the report"));
  return { nodes: [h("nav", { class: "choices", "data-key": "periods", "aria-label": "Period" }, choices), cards] };
}

function draw() {
  if (!seen.status) return;
  const [[name, value] = []] = new URLSearchParams(location.hash.slice(1));
  const view = new Map([["job", jobView], ["incident", incidentView], ["report", reportView]]).get(name)?.(value);
  patch(main, view ? [h("p", { "data-key": "back" }, h("a", { href: "#" }, "← All jobs")), ...view.nodes].flat() : overview().flat());
  const box = main.querySelector(".charts");
  if (box) drawCharts(box, ...view.charts);
}

function sum({ alerts, verdicts, hostname, version, logdirs, time }) {
  const live = verdicts.filter(each => each.level !== "over" && !each.ending).length;
  const missing = logdirs.filter(each => each.missing).length;
  const text = alerts.length ? plural(alerts.length, "alert") : missing ? `${plural(missing, "log folder")} missing` : "No alerts";
  patch(byId("headline"), [document.createTextNode(`${text} · ${live ? plural(live, "job") : "no job is running"}`)]);
  byId("headline").className = alerts.some(each => each.severity === "critical") ? "critical" : alerts.length || missing ? "warning" : live ? "ok" : "unknown";
  byId("host").textContent = hostname;
  byId("version").textContent = `tfwatchd ${version}`;
  byId("zone").textContent = `Times are in ${zoneName(time)}.`;
  document.title = `${alerts.length ? `(${alerts.length}) ` : ""}${hostname} · tfwatchd`;
}

function complain(problem) {
  const since = seen.status ? ` What you see is from ${clock(seen.status.time, { zone: true })}.` : "";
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
    if (changed || seen.again) Object.assign(seen, { changes: seen.changes + 1, listed: Date.now() });
    if (status.time !== seen.status?.time) seen.ticked = Date.now();
    Object.assign(seen, { status, firing, again: changed });
    sum(status);
    draw();
    complain(Date.now() - seen.ticked > 1000 * STALE_SECONDS ? "The daemon answers, but it has stopped taking samples." : "");
  } catch (error) {
    complain(error instanceof RequestFailed ? error.message : `This page has an error (${error.message}). Reload it.`);
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? 10 * POLL_MS : POLL_MS);
}

// A view that we come back to is as we left it: the same scroll, and the focus on the link that was followed.
history.scrollRestoration = "manual";
addEventListener("hashchange", event => {
  const from = new URL(event.oldURL).hash, place = seen.places.get(location.hash);
  seen.places.set(from, { scroll: scrollY, to: location.hash, answers: seen.answers });
  const isBack = place && (!location.hash || place.to === from);
  seen.answers = isBack ? place.answers : new Map();
  if (seen.places.size > PAGE) seen.places.delete([...seen.places.keys()].find(Boolean));
  draw();
  const target = isBack && [...main.querySelectorAll("a")].find(each => each.getAttribute("href") === place.to);
  (target || main.querySelector("h2[tabindex]"))?.focus({ preventScroll: true });
  scrollTo(0, isBack ? place.scroll : 0);
});
addEventListener("keydown", event => event.key === "Escape" && location.hash && (location.hash = ""));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
main.addEventListener("input", event => ((seen.filter = event.target.value), draw()));
main.addEventListener("click", event => {
  if (event.target.dataset.key === "older") (seen.limit = Math.min(MAX_LISTED, seen.limit + 5 * PAGE)), draw();
});
poll();
