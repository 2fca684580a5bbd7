// A table that sorts, filters and exports.

import { colourOf } from "tracekit/data.js";
import { el, refill } from "tracekit/dom.js";

const FIRST_ROWS = 25;

export const isText = (field) => field.style === "name" || field.style === "text";
export const columnOf = (table, name) => table.fields.findIndex((field) => field.name === name);

function csvCell(value) {
  let text = typeof value === "object" && value ? JSON.stringify(value) : String(value ?? "");
  // Else a spreadsheet would run it.
  if (typeof value === "string" && /^[=+\-@\t\r]/.test(text)) text = `'${text}`;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function saveCsv(table, order) {
  const rows = [table.fields.map((field) => field.name), ...order.map((row) => table.rows[row])];
  const text = rows.map((row) => `${row.map(csvCell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(text, { type: "text/csv" }));
  el("a", { href, download: `${table.name}.csv` }).click();
}

function compare(table, { column, sign }) {
  const key = isText(table.fields[column]) ? String : Number;
  return (first, second) => {
    const [a, b] = [table.rows[first][column], table.rows[second][column]];
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * ((key(a) > key(b)) - (key(a) < key(b)));
  };
}

export function dataTable(table, linkOf) {
  const state = { sort: null, filter: "", allColumns: false, allRows: false, order: [] };
  const [grid, footer] = [el("table"), el("p", { class: "remark" })];
  const depth = columnOf(table, "depth");
  const hasMain = table.fields.some((field) => !field.isExtra);
  const change = (changes) => draw(Object.assign(state, changes));

  function heading(field, column) {
    const sign = state.sort?.column === column ? state.sort.sign : 0;
    const first = isText(field) ? 1 : -1;
    // A third click brings the report's own order back.
    const sort = sign === -first ? null : { column, sign: sign ? -sign : first };
    const direction = { 1: "ascending", "-1": "descending" }[sign];
    const button = el(
      "button",
      { onclick: () => change({ sort }), title: field.name },
      field.label,
    );
    return el("th", { class: field.style, "aria-sort": direction }, button);
  }

  function cell(field, column, row) {
    const [text, isLabel] = [table.texts[row][column], column === table.labelColumn];
    const href = isLabel && linkOf?.(table, row);
    const colour = /^(activity|bound_by)$/.test(field.name) && colourOf(text);
    const swatch = colour && el("i", { class: "swatch", style: `background:${colour}` });
    const title = text.length > 30 && text;
    const made = el(
      "td",
      { class: field.style, title },
      swatch,
      href ? el("a", { href }, text) : text,
    );
    if (isLabel && table.isTree && !state.sort && !state.filter) {
      made.style.textIndent = `${Math.min(table.rows[row][depth] - 1, 24) * 10}px`;
    }
    return made;
  }

  function draw() {
    const columns = [...table.fields.entries()].filter(
      ([, field]) => !field.isEmpty && (state.allColumns || !field.isExtra || !hasMain),
    );
    const passes = (row) =>
      columns.some(([column]) => table.texts[row][column].toLowerCase().includes(state.filter));
    state.order = [...table.rows.keys()].filter(passes);
    if (state.sort) state.order.sort(compare(table, state.sort));
    const shown = state.allRows ? state.order : state.order.slice(0, FIRST_ROWS);
    const line = (row) =>
      el(
        "tr",
        {},
        columns.map(([column, field]) => cell(field, column, row)),
      );
    refill(
      grid,
      el(
        "thead",
        {},
        el(
          "tr",
          {},
          columns.map(([column, field]) => heading(field, column)),
        ),
      ),
      el("tbody", {}, shown.map(line)),
    );
    const more = el("button", { onclick: () => change({ allRows: true }) });
    more.append(`Show all ${state.order.length} rows`);
    footer.replaceChildren(
      shown.length < state.order.length ? more : "",
      table.omitted ? ` ${table.omitted.toLocaleString("en")} more rows are not in this page.` : "",
    );
  }

  draw();
  const oninput = (event) => change({ filter: event.target.value.toLowerCase() });
  const onchange = (event) => change({ allColumns: event.target.checked });
  const tools = el(
    "div",
    { class: "tools" },
    el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput }),
    hasMain &&
      table.fields.some((field) => field.isExtra && !field.isEmpty) &&
      el("label", {}, el("input", { type: "checkbox", onchange }), "All columns"),
    el("button", { onclick: () => saveCsv(table, state.order) }, "CSV"),
  );
  return el("div", { class: "table" }, tools, el("div", { class: "scroll" }, grid), footer);
}
