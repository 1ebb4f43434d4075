"use strict";
// A report's table. A row's first cell names it, and on a phone each of the others stands under its own heading.

function reportTable(headings, rows, levels = []) {
  const line = ([name, ...cells], index) => h("tr", { class: levels[index] ?? "" },
    h("td", {}, name), cells.map((text, column) => h("td", { "data-heading": headings[column + 1] }, text)));
  return h("table", { class: "report-table" },
    h("thead", {}, h("tr", {}, headings.map(text => h("th", { scope: "col" }, text)))), h("tbody", {}, rows.map(line)));
}
