// Where GPU time went: a view of the live page, and the whole of `tfwatchd report --html`.

const JOBS_PER_PAGE = 100;
const reportPage = () => Math.max(1, parseInt(new URLSearchParams(location.hash.slice(1)).get("page")) || 1);

function pageLinks(jobs) {
  const page = reportPage(), pages = Math.ceil(jobs / JOBS_PER_PAGE);
  // A link that leads nowhere stays, so that it keeps the keyboard's focus.
  const to = (other, text) => {
    const address = new URLSearchParams(location.hash.slice(1));
    address.set("page", other);
    return h("a", other >= 1 && other <= Math.max(page, pages) ? { href: `#${address}` } : { class: "faint", tabindex: -1 }, text);
  };
  return (pages > 1 || page > 1) && h("nav", { class: "choices", "aria-label": "Pages of jobs" },
    to(page - 1, "Previous"), h("span", {}, `Page ${page} of ${pages}`), to(page + 1, "Next"));
}

// `tables.job` holds the jobs of one page.
function totalsCards({ sentences: [first, ...others], tables, total, note }) {
  const nameFirst = cells => [cells.at(-1), ...cells.slice(0, -1)];
  const tableCard = by => {
    const [headings, ...rows] = tables[by].map(nameFirst);
    return h("section", { class: "card", "data-key": `by ${by}` }, h("h2", {}, `By ${by}, worst first`),
      by === "job" && pageLinks(total.jobs), reportTable(headings, rows));
  };
  return [
    h("section", { class: "card", "data-key": "totals" }, h("h2", { tabindex: -1 }, "Where GPU time went"),
      h("p", { class: "sentence" }, first), others.map(text => h("p", {}, text)), h("p", { class: "faint" }, note)),
    // The jobs come last, since they are many.
    ...["cause", "user", "job"].filter(by => (by === "job" ? total.jobs : tables[by].length > 1)).map(tableCard),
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
