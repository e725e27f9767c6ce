// Who keeps the chip waiting: the table of supersteps, one superstep's details, and the largest losses.

import { partsBar, partsLegend, split } from "charts";
import { cyclesOf, dividedBy, familyOf, nameOf, partsOf, timingOf } from "data";
import { card, facts, h, soft, stack, withAside } from "dom";
import { capital, count, largest, mean, percent, plural } from "format";
import {
  isLit,
  isStepSelected,
  hasSelection,
  selectOperation,
  selectStep,
  selectedLap,
  selectedStep,
} from "state";
import { amount, number, picture, table, text } from "table";

const PEERS = {
  chips: "a link phase, of which only the barrier counts here; System has the rest",
  host: "a read from the host",
};

/** A superstep's runs differ a little, by what came before each. */
const meanParts = ({ record, total }) => dividedBy(total, record.iterations);

const longestCalls = ({ record }) => record.lateTileKernels[0] ?? record.kernels[0];

/** The last tile's longest kernel with its own operation, and any transfer with other chips or the host. */
function workOf(step) {
  const calls = longestCalls(step);
  const kernels = [calls && familyOf(calls.kernel), step.record.exchange?.peer && step.moves[0].kernel];
  return [nameOf(calls?.operation ?? step.operation), " ", soft(kernels.filter(Boolean).join(" "))];
}

export function barriersView(profile) {
  const { steps } = profile.barriers;
  const longest = largest(steps, (step) => cyclesOf(meanParts(step)));
  const repeats = steps.some((step) => step.record.iterations > 1);
  const partColumn = (part) =>
    amount(
      capital(part),
      (step) => meanParts(step)[part] || null,
      mean,
      (step) => step.total[part],
    );
  const listing = table(
    "barrier-table",
    steps,
    [
      number("Step", (step) => step.number),
      text("Operation and kernel", (step) => longestCalls(step)?.operation ?? step.operation, workOf),
      repeats && number("Runs", (step) => step.record.iterations),
      ...partsOf(profile).map(partColumn),
      amount(repeats ? "All runs" : "Cycles", (step) => cyclesOf(step.total)),
      picture((step) => partsBar(meanParts(step), longest)),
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
      totalLabel: repeats ? "Total of all runs" : "Total",
    },
  );
  const note =
    `Each row has a superstep's ${timingOf(profile)} cycles${repeats ? " in its mean run" : ""}, ` +
    "and its last tile's longest kernel. Busy is the share of the tiles' time that goes to calls.";
  return withAside(
    card({ title: "Supersteps", note, controls: partsLegend(profile) }, listing),
    stack(selectedStep() && stepCard(profile, selectedStep()), lossesCard(profile)),
  );
}

export function lossesCard(profile, limit = Infinity) {
  const { losses } = profile.barriers;
  const title = "Who keeps the chip waiting";
  if (!losses.length) {
    const note =
      "No tile delays a barrier by having more work than the mean. " +
      "Tiles can still wait there, because they finish the exchange before it at different times.";
    return card({ title, note });
  }
  const listing = table(
    "losses",
    losses,
    [
      number("Step", (loss) => loss.superstep),
      text("Loss", (loss) => loss.sentence),
      number("Cycles lost", (loss) => loss.cycles),
    ],
    {
      selected: (loss) => hasSelection() && isLit(loss.superstep, loss),
      choose: (loss) => selectStep(loss.superstep, { tile: loss.tile }),
      limit,
      height: "tall",
    },
  );
  return card(
    { title, note: "The cycles lost are those that an even spread of the work would save." },
    listing,
  );
}

export function stepCard(profile, step) {
  const { record, lateTile } = step;
  const { exchange } = record;
  const lap = profile.timeline && record.iterations > 1 && selectedLap();
  const runs =
    record.iterations > 1 &&
    `It runs ${record.iterations} times, for ${count(cyclesOf(step.total))} cycles in all. ` +
      "The bar is its mean run, and the details are of its first.";
  const details = facts(
    lap && [
      `Run ${lap.run}`,
      `${count(lap.exit - lap.began)} cycles from cycle ${count(lap.began)}, of which ${count(lap.entry - lap.began)} are exposed compute`,
    ],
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
    exchange && [
      "Exchange",
      PEERS[exchange.peer] ?? `tiles send or receive for ${percent(record.exchangeOccupancy)} of it`,
    ],
    exchange?.operations.length && [
      "It moves for",
      [...new Set(exchange.operations.map((x) => nameOf(x.operation)))].join(", "),
    ],
    !exchange && ["Exchange", "none: this is the work after the section's last barrier"],
  );
  return card(
    { title: `Superstep ${step.number}`, note: runs },
    cyclesOf(step.total) > 0 && split(meanParts(step)),
    details,
    callsTable(`On tile ${lateTile}`, "late-calls", record.lateTileKernels, false),
    callsTable("On all tiles", "all-calls", record.kernels, true),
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
