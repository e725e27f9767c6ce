// Time by operation, by line of the model, and by kernel.

import { partsBar, partsLegend } from "charts";
import { PARTS, familyOf, nameOf, timeBy } from "data";
import { card, choice, soft, withAside } from "dom";
import { capital, percent, sum } from "format";
import { isOperationSelected, selectOperation, selectStep, setter, settingsOf, state } from "state";
import { number, picture, table, text } from "table";

const distinct = (row, key) => [...new Set(row.shares.map((share) => share[key]).filter(Boolean))];

/** What rows are grouped by, and what else each one lists. */
const GROUPINGS = {
  Operation: { key: (share) => share.operation, other: "Source", listed: "source" },
  "Source line": { key: (share) => share.source, other: "Operations", listed: "operation" },
  Kernel: { key: (share) => familyOf(share.kernel), other: "Operations", listed: "operation" },
};

const selection = {
  selected: (row) => distinct(row, "operation").some(isOperationSelected),
  choose: (row) => {
    const [dearest] = timeBy([row], (share) => share.operation);
    if (dearest.name) selectOperation(dearest.name);
  },
};

function timeColumns(rows) {
  const whole = sum(rows, (row) => row.cycles);
  return [
    number("Cycles", (row) => row.cycles),
    number("Share", (row) => row.cycles / whole, percent),
    picture((row) => partsBar(row.parts, rows[0].cycles)),
  ];
}

export function largestOperations(profile, most) {
  const rows = timeBy(profile.barriers.steps, GROUPINGS.Operation.key);
  const name = text("Operation", (row) => nameOf(row.name));
  return table("dearest", rows.slice(0, most), [name, ...timeColumns(rows)], selection);
}

export function operationsView(profile) {
  const own = settingsOf("operations", { grouping: "Operation" });
  const { key, other, listed } = GROUPINGS[own.grouping];
  const rows = timeBy(profile.barriers.steps, key);
  const brief = (names) =>
    names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  const columns = [
    text(own.grouping, (row) => nameOf(row.name)),
    rows.some((row) => distinct(row, listed).length) &&
      text(
        other,
        (row) => distinct(row, listed).join(),
        (row) => soft(brief(distinct(row, listed))),
      ),
    ...PARTS.map((part) => number(capital(part), (row) => row.parts[part] || null)),
    ...timeColumns(rows),
  ];
  const whole = card(
    {
      title: `Time by ${own.grouping.toLowerCase()}`,
      note: "Compute goes to the kernels of the last tile to arrive, and an exchange to the operations whose words it delivers.",
      controls: choice(Object.keys(GROUPINGS), own.grouping, setter(own, "grouping")),
    },
    partsLegend(),
    table("operation-table", rows, columns, { ...selection, height: "tall" }),
  );
  return state.operation === null ? whole : withAside(whole, operationCard(profile));
}

/** The selected operation's part in each superstep. */
export function operationCard(profile) {
  const rows = profile.barriers.steps.flatMap((step) =>
    timeBy([step], (share) => (share.operation === state.operation ? share.kernel : null))
      .filter((row) => row.name !== null && row.cycles)
      .map((row) => ({ ...row, step })),
  );
  const columns = [
    number("Step", (row) => row.step.number),
    text("Kernel", (row) => familyOf(row.name)),
    number("Cycles", (row) => row.cycles),
  ];
  const lines = [...new Set(rows.flatMap((row) => distinct(row, "source")))].join(", ");
  return card(
    { title: state.operation, note: rows.length ? lines : "It adds no time to this run." },
    rows.length &&
      table("operation-steps", rows, columns, {
        choose: (row) => selectStep(row.step.number),
        height: "tall",
      }),
  );
}
