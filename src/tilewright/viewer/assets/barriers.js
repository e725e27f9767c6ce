// Who keeps the chip waiting: the table of supersteps, one superstep's details, and the largest losses.

import { partsBar, partsLegend, split } from "charts";
import { cyclesOf, familyOf, nameOf, timingOf } from "data";
import { card, facts, h, soft, stack, withAside } from "dom";
import { count, largest, percent, plural } from "format";
import { isStepSelected, selectOperation, selectStep, selectedStep, state } from "state";
import { number, picture, table, text } from "table";

/** One iteration. A Program also knows what the work after a section's last barrier adds. */
function shownParts({ record, once, total }) {
  return record.exchange ? once : { ...once, compute: total.compute / record.iterations };
}

export function barriersView(profile) {
  const { steps } = profile.barriers;
  const longest = largest(steps, (step) => cyclesOf(shownParts(step)));
  const blamed = ({ record }) => record.lateTileKernels[0] ?? record.kernels[0];
  const part = (name) => (step) => shownParts(step)[name] || null;
  const listing = table(
    "barrier-table",
    steps,
    [
      number("Step", (step) => step.number),
      text(
        "Operation and kernel",
        (step) => step.operation,
        (step) => [nameOf(step.operation), " ", soft(familyOf(blamed(step)?.kernel ?? ""))],
      ),
      steps.some((step) => step.record.iterations > 1) && number("Runs", (step) => step.record.iterations),
      number("Compute", part("compute")),
      number("Exchange", part("exchange")),
      number("Barrier", part("barrier")),
      picture((step) => partsBar(shownParts(step), longest)),
      number("Busy", (step) => step.record.occupancy, percent),
      number(
        "Last tile",
        (step) => step.lateTile,
        (tile) => String(tile ?? "–"),
      ),
    ],
    {
      selected: (step) => isStepSelected(step.number),
      choose: (step) => selectStep(step.number),
      height: "tall",
    },
  );
  const note = `In time order, with the ${timingOf(profile)} cycles of one run. Busy is the share of the tiles' time that its calls fill.`;
  return withAside(
    card({ title: "Supersteps", note, controls: partsLegend() }, listing),
    selectedStep() ? stepCard(selectedStep()) : lossesCard(profile),
  );
}

export function lossesCard(profile, most = Infinity) {
  const losses = profile.barriers.losses.slice(0, most);
  const title = "Who keeps the chip waiting";
  if (!losses.length) return card({ title, note: "No tile keeps the others waiting at a barrier." });
  const listing = table(
    "losses",
    losses,
    [text("Loss", (loss) => loss.sentence), number("Cycles lost", (loss) => loss.cycles)],
    {
      selected: (loss) => loss.superstep === state.superstep || loss.operation === state.operation,
      choose: (loss) => selectStep(loss.superstep, loss.tile),
      height: "tall",
    },
  );
  return card(
    { title, note: "The cycles lost are those that an even spread of the work would save." },
    listing,
  );
}

export function stepCard(step) {
  const { record, lateTile } = step;
  const { exchange } = record;
  const runs =
    record.iterations > 1 &&
    `It runs ${record.iterations} times, for ${count(cyclesOf(step.total))} cycles in all. This is the first.`;
  const details = facts(
    [
      "Calls",
      record.activeTiles
        ? `on ${plural(record.activeTiles, "tile")}, from cycle ${count(record.start)} to ${count(record.end)}`
        : "none",
    ],
    exchange && [
      "Last to arrive",
      `tile ${lateTile} (physical ${exchange.lastArrivingTile}), ${count(exchange.arrivalSpreadCycles)} cycles after the first`,
    ],
    exchange && ["Exchange", `tiles send or receive for ${percent(record.exchangeOccupancy)} of it`],
    exchange?.operations.length && [
      "It moves for",
      [...new Set(exchange.operations.map((x) => nameOf(x.operation)))].join(", "),
    ],
    !exchange && ["Exchange", "none: this is the work after the section's last barrier"],
  );
  return stack(
    card(
      { title: `Superstep ${step.number}`, note: runs },
      cyclesOf(shownParts(step)) > 0 && split(shownParts(step)),
      details,
      callsTable(`On tile ${lateTile}`, "late-calls", record.lateTileKernels, false),
      callsTable("On all tiles", "all-calls", record.kernels, true),
    ),
  );
}

function callsTable(heading, id, groups, everywhere) {
  if (!groups.length) return null;
  const cycles = (calls) => (everywhere ? calls.maximumCycles : calls.workCycles);
  const origin = (calls) => [
    calls.kernel,
    h("br"),
    soft([calls.operation, calls.source].filter(Boolean).join(", ")),
  ];
  const columns = [
    text("Kernel", (calls) => calls.kernel, origin),
    everywhere ? number("Tiles", (calls) => calls.tiles) : number("Calls", (calls) => calls.samples),
    number(everywhere ? "Longest call" : "Cycles", cycles),
  ];
  return [
    h("h3", {}, heading),
    table(id, groups, columns, { choose: (calls) => calls.operation && selectOperation(calls.operation) }),
  ];
}
