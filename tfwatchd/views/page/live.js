"use strict";
// Keeps the page up to date, and draws the view that its address names.

const POLL_MS = 3000;
const HIDDEN_POLL_MS = 30000;
const MAX_PLACES = 20;
const PERIODS = { "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };
const VIEWS = new Map([["job", jobView], ["incident", incidentView], ["report", reportView]]);
const main = document.querySelector("main");
const byId = id => document.getElementById(id);
// How each view was when we left it, by its address.
const places = new Map();

function reportView(since) {
  const report = ask(everyMinute(), "report", { limit: JOBS_PER_PAGE, page: reportPage(), since }, REPLAY_TIMEOUT_MS);
  const choices = Object.entries(PERIODS).map(([value, name]) => h("a", { href: link("report", value), ...(value === since && { "aria-current": "true" }) }, name));
  const cards = report.value ? totalsCards(report.value) : card("totals", "", heading("Where GPU time went"), pending(report, "the report"));
  return { nodes: [h("nav", { class: "choices", "data-key": "periods", "aria-label": "Period" }, choices), cards] };
}

function draw() {
  if (!seen.status) return;
  const [[name, value] = []] = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.get(name) ?? jobsView;
  const { nodes, charts } = view(value);
  const back = view !== jobsView && h("p", { class: "back", "data-key": "back" }, h("a", { href: "#" }, "← All jobs"));
  document.body.dataset.view = VIEWS.has(name) ? name : "jobs";
  patch(main, [back, ...nodes].flat().filter(Boolean));
  const box = main.querySelector(".charts");
  if (box) drawCharts(box, ...charts);
}

// A screen reader reads a live region again whenever its text is set.
const setText = (id, text) => patch(byId(id), [document.createTextNode(text)]);

function drawHeader({ headline, headline_level: level, alerts, hostname, version, time }) {
  setText("headline", headline);
  byId("headline").className = level;
  setText("host", hostname);
  setText("version", `tfwatchd ${version}`);
  setText("zone", `Times are in ${zoneName(time)}.`);
  const count = alerts.length ? `(${alerts.length}) ` : "";
  document.title = `${count}${hostname} · tfwatchd`;
}

function showProblem(problem) {
  const since = seen.status ? ` What you see is from ${clock(seen.status.time, { zone: true })}.` : "";
  setText("offline", problem && problem + since);
  byId("offline").hidden = !problem;
  byId("headline").hidden = Boolean(problem);
  document.body.classList.toggle("stale", Boolean(problem));
}

async function refresh() {
  try {
    const status = await get("status");
    noteFiring(status.alerts);
    seen.status = status;
    drawHeader(status);
    draw();
    showProblem(status.old_readings);
  } catch (error) {
    showProblem(error instanceof RequestFailed ? error.message : `This page has an error (${error.message}). Reload it.`);
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
}

// A view that we come back to is as we left it: the same scroll, and the focus on the link that was followed.
function changeView(event) {
  const from = new URL(event.oldURL).hash;
  const place = places.get(location.hash);
  const isBack = place && (!location.hash || place.to === from);
  places.set(from, { scroll: scrollY, to: location.hash, answers: seen.answers });
  if (places.size > MAX_PLACES) places.delete([...places.keys()].find(Boolean));
  seen.answers = isBack ? place.answers : new Map();
  draw();
  const followed = isBack && [...main.querySelectorAll("a")].find(each => each.getAttribute("href") === place.to);
  (followed || main.querySelector("h2[tabindex]"))?.focus({ preventScroll: true });
  scrollTo(0, isBack ? place.scroll : 0);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", changeView);
addEventListener("keydown", event => {
  if (event.key === "Escape" && location.hash) location.hash = "";
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
main.addEventListener("input", event => {
  jobList.filter = event.target.value;
  draw();
});
main.addEventListener("click", event => {
  if (event.target.dataset.key !== "older") return;
  showOlderIncidents();
  draw();
});
poll();
