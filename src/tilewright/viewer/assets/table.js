// Tables that sort by any column, and whose rows select.

import { h, pressable } from "dom";
import { count } from "format";
import { settingsOf, update } from "state";

/** Columns. `value` gives what a row sorts by, and `show` what its cell holds. */
export const text = (title, value, show = value) => ({ title, value, show, kind: "name" });
export const word = (title, value, show = value) => ({ title, value, show, kind: "tight" });
export const picture = (show, title = "") => ({ title, show, kind: "wide" });

export function number(title, value, format = count) {
  return { title, value, show: (row) => format(value(row), row), kind: "number" };
}

/** `id` names the table, so that it keeps its order and its scroll position. `height` is "tall" or "short". */
export function table(id, rows, columns, { selected, choose, height = "" } = {}) {
  const order = settingsOf(`table ${id}`, { title: null, sign: 1 });
  const shown = columns.filter(Boolean);
  const by = shown.find((column) => column.title === order.title);
  const sorted = by ? [...rows].sort((a, b) => order.sign * compare(by.value(a), by.value(b))) : rows;

  const heading = (column) => {
    const sort = () => {
      order.sign = column === by ? -order.sign : column.kind === "number" ? -1 : 1;
      order.title = column.title;
      update();
    };
    const sorting = column === by && (order.sign > 0 ? "ascending" : "descending");
    return h(
      "th",
      { class: column.kind, "aria-sort": sorting, ...(column.value && pressable(sort)) },
      column.title,
    );
  };
  const line = (row) =>
    h(
      "tr",
      { class: selected?.(row) ? "selected" : null, ...(choose && pressable(() => choose(row))) },
      shown.map((column) => h("td", { class: column.kind }, cellOf(column, row))),
    );
  const body = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, shown.map(heading))),
    h("tbody", {}, sorted.map(line)),
  );
  return h("div", { id, class: `scroller ${height}` }, body);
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
