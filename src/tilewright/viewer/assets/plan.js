// The two views of a plan: the one that runs, and the best one if some missing kernels were written.

import { card, figures, h, stack, withAside } from "dom";
import { count, groupBy, plural, sum } from "format";
import { drawingOf, graphPicture } from "graph";
import { isOperationSelected, select, selectOperation, selected } from "state";
import { amount, number, table, text } from "table";

export function planView(profile) {
  const drawing = drawingOf(profile.plan, profile);
  const { picture, controls } = graphPicture("plan-graph", drawing);
  const steps = drawing.nodes.filter((node) => node.isStep && node.operation);
  // A step's own figure is rounded for one run, so the cost report's sums are the more exact.
  const [estimates = {}] = Object.values(profile.costs?.mid ?? {});
  const listing = table(
    "plan-operations",
    [...groupBy(steps, (node) => node.operation)],
    [
      text("Operation", ([name]) => name),
      number("Steps", ([, nodes]) => nodes.length),
      amount(
        "Estimate",
        ([name, nodes]) => estimates[name]?.[0] ?? sum(nodes, (node) => node.cycles?.[0] ?? 0),
      ),
    ],
    {
      selected: ([name]) => isOperationSelected(name),
      choose: ([name]) => selectOperation(name),
      height: "tall",
    },
  );
  const note =
    "Round boxes are steps, with the planner's estimates for one run. Square ones are tensors: “v7 / high 3” is " +
    "tensor 7, which is a copy of value 3. Its owners are the tiles that hold it, and replicas is how many hold each block.";
  return withAside(
    card({ title: "The plan", note, controls }, picture),
    card({ title: "Its operations", note: "Click one to go to it." }, listing),
  );
}

/** The optimistic and conservative cycles: as the report gives them, or else the sums of its drawing. */
export function boundsOf(profile) {
  const { optimistic_cycles: least, conservative_cycles: most } = profile.opportunities;
  if (least != null) return [least, most];
  const { nodes } = drawingOf(profile.opportunities.diagram, profile);
  return [0, 1].map((i) => sum(nodes, (node) => node.cycles?.[i] ?? 0));
}

function isMissingSelected(name, operations) {
  return selected("missing") === null ? operations.some(isOperationSelected) : selected("missing") === name;
}

export function opportunitiesView(profile) {
  const { diagram, kernels, real_cycles: real } = profile.opportunities;
  const drawing = drawingOf(diagram, profile);
  const { picture, controls } = graphPicture("opportunity-graph", drawing);
  const assumed = [
    ...groupBy(
      drawing.nodes.filter((node) => node.assumption),
      (node) => node.assumption,
    ),
  ];
  const cycles =
    (i) =>
    ([, nodes]) =>
      sum(nodes, (node) => node.cycles?.[i] ?? 0);
  const [optimistic, conservative] = boundsOf(profile);

  const ranked = table(
    "missing-kernels",
    kernels,
    [
      text("Kernel", (x) => x.kernel),
      number("Saves at best", (x) => x.saves_optimistic),
      number("At worst", (x) => x.saves_conservative),
    ],
    {
      selected: (x) => isMissingSelected(x.kernel, x.operations ?? []),
      choose: (x) => select("missing", x.kernel),
    },
  );
  const uses = table(
    "assumptions",
    assumed,
    [
      text("Assumption", ([name]) => name),
      number("Steps", ([, nodes]) => nodes.length),
      number("At best", cycles(0)),
      number("At worst", cycles(1)),
    ],
    {
      selected: ([name, nodes]) =>
        isMissingSelected(
          name,
          nodes.map((node) => node.operation),
        ),
      choose: ([name]) => select("missing", name),
      height: "short",
    },
  );
  const none = h("p", { class: "note" }, "The best plan needs no kernel that is missing.");
  return [
    figures(
      real && ["The best real plan", count(real), "estimated cycles"],
      ["Optimistic", count(optimistic), "with the missing kernels at their best"],
      ["Conservative", count(conservative), "for that same plan, with them at their worst"],
      [
        "Missing kernels",
        count(assumed.length),
        `in ${plural(
          sum(assumed, ([, nodes]) => nodes.length),
          "step",
        )}`,
      ],
    ),
    withAside(
      card(
        {
          title: "The best plan with missing kernels",
          note: "Red steps need a kernel that does not exist. Cycles are optimistic / conservative estimates.",
          controls,
        },
        picture,
      ),
      stack(
        kernels.length &&
          card(
            {
              title: "Kernels worth writing",
              note: "Estimated cycles that each would save alone, against the best real plan.",
            },
            ranked,
          ),
        card(
          {
            title: "What this plan assumes",
            note: assumed.length && "The estimated cycles of the steps that rest on each.",
          },
          assumed.length ? uses : none,
        ),
      ),
    ),
  ];
}
