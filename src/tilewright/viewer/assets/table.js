// Tables that sort by any column, that can be searched, and whose rows select.

import { adjust, go, setting } from "address";
import { button, h, present, pressable, soft } from "dom";
import { count, plural, sum } from "format";

/** Columns. `value` gives what a row sorts by, and `show` what its cell holds. */
export const text = (title, value, show = value) => ({ title, value, show, kind: "name" });
export const word = (title, value, show = value) => ({ title, value, show, kind: "tight" });
export const picture = (show, title = "") => ({ title, show, kind: "wide" });

export function number(title, value, format = count) {
  return { title, value, show: (row) => format(value(row), row), kind: "number" };
}

/** A column of numbers with a total beneath it. A row adds its value to the total, or else its `part`. */
export function amount(title, value, format = count, part = value) {
  return { ...number(title, value, format), total: (rows) => format(sum(rows, (row) => part(row) ?? 0)) };
}

/**
 * `id` names the table in the address, which keeps its order and its search. `height` is "tall" or "short".
 * Rows beyond `limit` are shown on request, but are always searched and counted in the totals. A table whose rows
 * are fixed, like a form's, has no `search`.
 */
export function table(id, rows, columns, options = {}) {
  const { selected, choose, height = "", limit = 500, totalLabel = "Total", search = true } = options;
  const shown = columns.filter(Boolean);
  const order = orderOf(id, shown);
  const numbered = [...rows.entries()];
  if (order.by) numbered.sort(([, a], [, b]) => order.sign * compare(order.by.value(a), order.by.value(b)));

  const line = ([key, row]) =>
    h(
      "tr",
      { class: selected?.(row) && "selected", "data-key": key, ...(choose && pressable(() => choose(row))) },
      shown.map((column) => h("td", { class: column.kind }, cellOf(column, row))),
    );
  const [body, foot, rest] = [h("tbody"), h("tfoot"), h("div", { class: "rest" })];
  function fill() {
    const query = setting(`find.${id}`, "");
    const found = query ? numbered.filter(([, row]) => matches(row, shown, query)) : numbered;
    const listed = setting(`all.${id}`) ? found : found.filter(([, row], i) => i < limit || selected?.(row));
    const label = query ? `${count(found.length)} of ${plural(rows.length, "row")}` : totalLabel;
    const hidden = found.length - listed.length;
    body.replaceChildren(...listed.map(line));
    foot.replaceChildren(...present([totals(found, shown, label)]));
    rest.replaceChildren(
      ...present([
        hidden > 0 && button(`Show ${count(hidden)} more`, () => go({ [`all.${id}`]: 1 })),
        query && !found.length && soft("No row matches."),
      ]),
    );
  }
  fill();

  const headings = shown.map((column) => heading(id, column, order));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, headings)), body, foot);
  return [
    search && rows.length > 1 && searchField(id, fill),
    h("div", { id, class: `scroller ${height}` }, whole, rest),
  ];
}

/** The address has a column's title, with a minus before it for descending order. */
function orderOf(id, columns) {
  const [, minus, title] = /^(-?)(.*)$/s.exec(setting(`sort.${id}`, ""));
  return { by: title && columns.find((x) => x.value && x.title === title), sign: minus ? -1 : 1 };
}

function heading(id, column, order) {
  const descending = column === order.by ? order.sign > 0 : column.kind === "number";
  const sort = () => go({ [`sort.${id}`]: `${descending ? "-" : ""}${column.title}` });
  const sorting = column === order.by && (order.sign > 0 ? "ascending" : "descending");
  const sorts = column.value && column.title && pressable(sort);
  return h("th", { class: column.kind, "aria-sort": sorting, ...sorts }, column.title);
}

function searchField(id, fill) {
  const name = `find.${id}`;
  const oninput = (event) => {
    adjust({ [name]: event.target.value || null }, name);
    fill();
  };
  const attributes = { type: "search", placeholder: "Search", "aria-label": "Search the table" };
  return h("input", { ...attributes, id: `find-${id}`, value: setting(name, ""), oninput });
}

/** Whether every word of the query is in some cell of the row, or in what a cell abbreviates. */
function matches(row, columns, query) {
  const cells = columns.filter((column) => column.value);
  const content = cells.map((x) => `${x.value(row) ?? ""} ${h("td", {}, x.show(row)).textContent}`).join(" ");
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => content.toLowerCase().includes(word));
}

function totals(numbered, columns, label) {
  const first = columns.findIndex((column) => column.total);
  if (first < 0) return null;
  const rows = numbered.map(([, row]) => row);
  const cells = columns.slice(first).map((column) => h("td", { class: "number" }, column.total?.(rows)));
  return h("tr", {}, h("td", { colspan: first }, label), cells);
}

function cellOf(column, row) {
  const content = [column.show(row)].flat();
  if (column.kind !== "name") return content;
  const breakable = (name) => name.split(/(?<=[.+])(?=\D)/).map((part, i) => [i > 0 && h("wbr"), part]);
  return content.map((piece) => (typeof piece === "string" ? breakable(piece) : piece));
}

function compare(a, b) {
  if (typeof a === "string" || typeof b === "string")
    return String(a).localeCompare(b, "en", { numeric: true });
  return (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE);
}

/** The first few of some names, with a button that shows the others. `key` names the list in the address. */
export function someOf(key, names, few = 3) {
  if (names.length <= few) return soft(names.join(", "));
  const isOpen = setting("open") === key;
  const toggle = (event) => {
    event.stopPropagation();
    go({ open: isOpen ? null : key });
  };
  const label = isOpen ? "fewer" : `and ${names.length - few} more`;
  const attributes = { class: "link", "data-key": key, "aria-expanded": String(isOpen) };
  return [soft(names.slice(0, isOpen ? Infinity : few).join(", ")), " ", button(label, toggle, attributes)];
}
