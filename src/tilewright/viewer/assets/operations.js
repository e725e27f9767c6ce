// Time by operation, by line of the model, and by kernel.

import { option, setter } from "address";
import { partsBar, partsLegend } from "charts";
import { familyOf, nameOf, partsOf, timeBy } from "data";
import { card, choice, withAside } from "dom";
import { capital, percent, sum } from "format";
import {
  hasSelection,
  isLit,
  isOperationSelected,
  select,
  selectStep,
  selected,
  selectionLabel,
  state,
} from "state";
import { amount, number, picture, someOf, table, text } from "table";

const distinct = (row, key) => [...new Set(row.shares.map((share) => share[key]).filter(Boolean))];

/** What rows are grouped by, which is also the kind of selection that they make, and what else each one lists. */
const GROUPINGS = {
  Operation: { kind: "operation", key: (share) => share.operation, other: "Source", listed: "source" },
  "Source line": { kind: "source", key: (share) => share.source, other: "Operations", listed: "operation" },
  Kernel: {
    kind: "kernel",
    key: (share) => familyOf(share.kernel),
    other: "Operations",
    listed: "operation",
  },
};

function selecting(kind) {
  const isSelected = (row) =>
    state.selected?.kind === kind
      ? selected(kind) === row.name
      : distinct(row, "operation").some(isOperationSelected);
  return { selected: isSelected, choose: (row) => row.name && select(kind, row.name) };
}

function timeColumns(rows) {
  const whole = sum(rows, (row) => row.cycles);
  return [
    amount("Cycles", (row) => row.cycles),
    number("Share", (row) => row.cycles / whole, percent),
    picture((row) => partsBar(row.parts, rows[0].cycles)),
  ];
}

export function largestOperations(profile, limit) {
  const rows = timeBy(profile.charged, GROUPINGS.Operation.key);
  const name = text("Operation", (row) => nameOf(row.name));
  return table("dearest", rows, [name, ...timeColumns(rows)], { ...selecting("operation"), limit });
}

export function operationsView(profile) {
  const grouping = option("grouping", Object.keys(GROUPINGS));
  const { kind, key, other, listed } = GROUPINGS[grouping];
  const rows = timeBy(profile.charged, key);
  const columns = [
    text(grouping, (row) => nameOf(row.name)),
    rows.some((row) => distinct(row, listed).length) &&
      text(
        other,
        (row) => distinct(row, listed).join(" "),
        (row) => someOf(row.name, distinct(row, listed)),
      ),
    ...partsOf(profile).map((part) => amount(capital(part), (row) => row.parts[part] || null)),
    ...timeColumns(rows),
  ];
  const whole = card(
    {
      title: `Time by ${grouping.toLowerCase()}${profile.path ? ", along the critical path" : ""}`,
      note: "Compute goes to the kernels of the last tile to arrive, and an exchange to the operations whose words it delivers.",
      controls: choice(Object.keys(GROUPINGS), grouping, setter("grouping")),
    },
    partsLegend(profile),
    table("operation-table", rows, columns, { ...selecting(kind), height: "tall" }),
  );
  return hasSelection() ? withAside(whole, selectionCard(profile)) : whole;
}

/** The selection's part in each superstep, or on each of several chips. */
export function selectionCard(profile) {
  const keyOf = (share) => JSON.stringify([share.kernel, share.operation]);
  const rows = profile.charged.flatMap((step) =>
    timeBy([{ shares: step.shares.filter((share) => isLit(step.number, share)) }], keyOf)
      .filter((row) => row.cycles)
      .map((row) => ({ ...row, ...row.shares[0], step })),
  );
  const columns = [
    profile.path ? number("Chip", (row) => row.step.chip) : number("Step", (row) => row.step.number),
    selected("operation") === null && text("Operation", (row) => nameOf(row.operation)),
    selected("kernel") === null && text("Kernel", (row) => familyOf(row.kernel)),
    amount("Cycles", (row) => row.cycles),
  ];
  const lines = someOf("sources", [...new Set(rows.flatMap((row) => distinct(row, "source")))]);
  const title =
    selected("missing") === null ? selectionLabel() : `The operations that would use ${selected("missing")}`;
  return card(
    { title, note: rows.length ? lines : "It adds no time to this run." },
    rows.length &&
      table("operation-steps", rows, columns, {
        choose: !profile.path && ((row) => selectStep(row.step.number)),
        height: "tall",
      }),
  );
}
