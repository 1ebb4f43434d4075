// Where GPU time went: a view of the live page, and the whole of `tfwatchd report --html`.

const JOBS_PER_PAGE = 100;
const reportPage = () => Math.max(1, parseInt(new URLSearchParams(location.hash.slice(1)).get("page")) || 1);

function pageLinks(jobs) {
  const page = reportPage(), pages = Math.ceil(jobs / JOBS_PER_PAGE);
  const to = (other, text) => {
    const address = new URLSearchParams(location.hash.slice(1));
    address.set("page", other);
    return h("a", { href: `#${address}` }, text);
  };
  return (pages > 1 || page > 1) && h("nav", { class: "choices", "aria-label": "Pages of jobs" },
    page > 1 && to(page - 1, "Previous"), h("span", {}, `Page ${page} of ${pages}`), page < pages && to(page + 1, "Next"));
}

// `tables.job` holds the jobs of one page.
function totalsCards({ sentences: [first, ...others], tables, total, time, zone }) {
  // The name goes first, so that a narrow screen shows it.
  const line = (tag, cells) => h("tr", {}, [cells.at(-1), ...cells.slice(0, -1)].map(text => h(tag, {}, text)));
  const units = total.gpu_seconds ? "GPU-H means GPU-hours. " : "";
  return [
    h("section", { class: "card", "data-key": "totals" }, h("h2", { tabindex: -1 }, "Where GPU time went"),
      h("p", { class: "faint" }, `As of ${clock(time, { day: true, seconds: false, zone: true })}. ${units}Start times in the table are in ${zone}.`),
      h("p", { class: "sentence" }, first), others.map(text => h("p", {}, text))),
    ...Object.entries(tables).filter(([by, rows]) => by === "job" ? total.jobs : rows.length > 1).map(([by, [heads, ...rows]]) =>
      h("section", { class: "card checks totals", "data-key": `by ${by}` }, h("h2", {}, `By ${by}, worst first`), by === "job" && pageLinks(total.jobs),
        h("table", {}, h("tbody", {}, line("th", heads), rows.map(cells => line("td", cells)))))),
  ];
}

if (document.getElementById("report")) {
  const report = JSON.parse(document.getElementById("report").textContent), [heads, ...rows] = report.tables.job;
  const drawPage = () => {
    const job = [heads, ...rows.slice((reportPage() - 1) * JOBS_PER_PAGE, reportPage() * JOBS_PER_PAGE)];
    patch(document.querySelector("main"), totalsCards({ ...report, tables: { ...report.tables, job } }));
  };
  addEventListener("hashchange", drawPage);
  drawPage();
}
