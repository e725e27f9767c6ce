// What the planner believes, for one or more plans, beside the simulated cycles if there are any.

import { option, setter } from "address";
import { bar, legend } from "charts";
import { nameOf } from "data";
import { card, choice, figures, withAside } from "dom";
import { count, largest, percent, signed, sum } from "format";
import { isOperationSelected, isStepSelected, selectOperation, selectStep } from "state";
import { amount, number, picture, table, text } from "table";

/** ipu-stack's costs and barriers spell one operation in two ways. */
const operationOf = (key) => (key ?? "None").replace(/^Some\(OperationId\((\d+)\)\)$/, "operation.$1");

export const estimateOf = (operations) => sum(Object.values(operations), ([cycles]) => cycles);

export function costsView({ costs, timeline }) {
  const plans = Object.entries(costs.mid);
  const simulated = costs.simulated?.mid ?? {};
  const totals = ([name, operations]) => {
    const [estimate, exchange] = [estimateOf(operations), sum(Object.values(operations), (x) => x[1])];
    const cycles = simulated[name] && estimateOf(simulated[name]);
    const verdict = `the estimate is ${percent(Math.abs(estimate / cycles - 1))} ${estimate < cycles ? "under" : "over"} this`;
    return [
      [
        plans.length > 1 ? `Plan ${name}` : "The planner's estimate",
        count(estimate),
        `estimated cycles, ${percent(exchange / estimate)} of them exchange`,
      ],
      cycles && [plans.length > 1 ? `Plan ${name}, simulated` : "Simulated", count(cycles), verdict],
    ];
  };
  return [
    figures(...plans.flatMap(totals)),
    Object.values(costs.phases ?? {}).some((phases) => Object.keys(phases).length)
      ? withAside(operationsCard(plans, simulated), phasesCard(costs.phases, Boolean(timeline)))
      : operationsCard(plans, simulated),
  ];
}

const costOf = (operations, key) => (Object.hasOwn(operations, key) ? operations[key] : [null, null]);

function operationsCard(plans, simulated) {
  const costsOf = (key) => plans.map(([, operations]) => costOf(operations, key));
  const tables = [...plans.map(([, operations]) => operations), ...Object.values(simulated)];
  const keys = [...new Set(tables.flatMap(Object.keys))];
  const rows = keys
    .map((key) => ({ key, name: operationOf(key), costs: costsOf(key) }))
    .sort((a, b) => b.costs[0][0] - a.costs[0][0]);
  const most = largest(rows, (row) => largest(row.costs, ([cycles]) => cycles));
  const bars = (row) =>
    row.costs.map(([cycles, exchange]) =>
      bar(
        [
          ["compute", cycles - exchange],
          ["exchange", exchange],
        ],
        most,
        plans.length > 1 ? "thin" : "",
      ),
    );
  const columns = [
    text("Operation", (row) => nameOf(row.name)),
    ...plans.flatMap(([name], i) => {
      const estimate = (row) => row.costs[i][0];
      const cycles = (row) => costOf(simulated[name], row.key)[0];
      const titled = (title) => (plans.length > 1 ? `${name}, ${title.toLowerCase()}` : title);
      return [
        amount(titled("Estimate"), estimate),
        plans.length === 1 && amount("Its exchange", (row) => row.costs[i][1]),
        i > 0 && amount(`Less ${plans[0][0]}`, (row) => estimate(row) - row.costs[0][0], signed),
        simulated[name] && amount(titled("Simulated"), cycles),
        simulated[name] && amount(titled("Difference"), (row) => cycles(row) - estimate(row), signed),
      ];
    }),
    picture(bars),
  ];
  return card(
    {
      title: "Estimates by operation",
      note: "Cycles over all iterations. The search ranks plans by the estimates. A difference is the simulated cycles less the estimate.",
      controls: legend([
        ["compute", "Compute"],
        ["exchange", "Exchange"],
      ]),
    },
    table("cost-table", rows, columns, { ...byOperation, height: "tall" }),
  );
}

const byOperation = {
  selected: (row) => isOperationSelected(row.name),
  choose: (row) => row.name !== "None" && selectOperation(row.name),
};

/** A Program's own exchanges have the numbers of its supersteps. */
const byStep = {
  selected: (row) => isStepSelected(Number(row.phase)),
  choose: (row) => selectStep(Number(row.phase)),
};

function phasesCard(plans, ofProgram) {
  const names = Object.keys(plans);
  const plan = option("plan", names);
  const rows = Object.entries(plans[plan] ?? {}).map(([phase, [key, ...sizes]]) => ({
    phase,
    name: operationOf(key),
    sizes,
  }));
  const columns = [
    number(ofProgram ? "Step" : "Phase", (row) => Number(row.phase)),
    text("Operation", (row) => (row.name === "None" ? "(several)" : row.name)),
    ...["Bytes", "Pieces", "Cycles"].map((title, i) => number(title, (row) => row.sizes[i])),
  ];
  return card(
    {
      title: "Estimates by exchange",
      note: "Each row is for one run. Bytes and pieces are those of the busiest tile.",
      controls: names.length > 1 && choice(names, plan, setter("plan")),
    },
    table("phase-table", rows, columns, { ...(ofProgram ? byStep : byOperation), height: "tall" }),
  );
}
