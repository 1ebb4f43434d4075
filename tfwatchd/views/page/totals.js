// Where GPU time went: a view of the live page, and the whole of `tfwatchd report --html`.

function totalsCards({ sentences: [first, ...others], tables, time, zone }) {
  const line = (tag, cells) => h("tr", {}, cells.map(text => h(tag, {}, text)));
  return [
    h("section", { class: "card", "data-key": "totals" }, h("h2", { tabindex: -1 }, "Where GPU time went"),
      h("p", { class: "faint" }, `As of ${clock(time, { day: true, seconds: false, zone: true })}. GPU-H means GPU-hours. Start times in the table are in ${zone}.`),
      h("p", { class: "sentence" }, first), others.map(text => h("p", {}, text))),
    ...Object.entries(tables).filter(([, rows]) => rows.length > 1).map(([by, [heads, ...rows]]) =>
      h("section", { class: "card checks totals", "data-key": `by ${by}` }, h("h2", {}, `By ${by}, worst first`),
        h("table", {}, h("tbody", {}, line("th", heads), rows.map(cells => line("td", cells)))))),
  ];
}

if (document.getElementById("report")) document.querySelector("main").append(...totalsCards(JSON.parse(document.getElementById("report").textContent)));
