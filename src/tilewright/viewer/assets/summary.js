// The first view: how long the run takes, how far that is from the chip's peak, and why.

import { bar, legend, split } from "charts";
import { addParts, cyclesOf, isProduct, loopOf, peakShare, timingOf } from "data";
import { card, columns, facts, figures, h, stack } from "dom";
import { bytes, count, duration, flops, percent, plural, significant, sum } from "format";
import { lossesCard } from "barriers";
import { largestOperations } from "operations";

export function summaryView(profile) {
  const parts = addParts(profile.barriers.steps, (step) => step.total);
  const [time, peak] = [timeCard(profile, parts), peakCard(profile, parts)];
  const dearest = card({ title: "The operations that take longest" }, largestOperations(profile, 8));
  return [
    headline(profile, cyclesOf(parts)),
    profile.summary
      ? columns(stack(time, peak, evidenceCard(profile)), stack(lossesCard(profile, 4), dearest))
      : columns(stack(time, peak, dearest), lossesCard(profile)),
  ];
}

function headline(profile, cycles) {
  const { summary, arithmetic, barriers } = profile;
  const loop = loopOf(profile);
  const passed = sum(barriers.steps, ({ record }) => (record.exchange ? record.iterations : 0));
  const work = arithmetic && sum(arithmetic, (kind) => kind.flops);
  const rate = summary && `${flops((1000 * work) / summary.milliseconds)}/s`;
  return figures(
    [
      `Cycles, ${timingOf(profile)}`,
      count(cycles),
      summary ? `${duration(summary.milliseconds)} on the chip` : "of the supersteps in this file",
    ],
    work ? ["Of the chip's peak", percent(peakShare(profile)), rate] : null,
    [
      "Barriers",
      count(passed),
      loop ? `a loop runs ${loop.iterations} times` : plural(barriers.steps.length, "superstep"),
    ],
    summary && [
      "Fullest tile",
      percent(summary.peak_tile_bytes / summary.tile_bytes),
      `${bytes(summary.peak_tile_bytes)} of ${bytes(summary.tile_bytes)}`,
    ],
    summary && cosineFigure(summary),
  );
}

/** The agreement with the reference, if the program was run. */
export function cosineFigure({ cosine, reference, random_inputs: random }) {
  return (
    cosine != null && [
      "Cosine",
      cosine.toFixed(5),
      `with ${reference}, on ${random ? "random" : "your"} inputs`,
    ]
  );
}

/** Says how a run's parts become those that the command line prints, if they differ. */
export function overlapNote(summary, parts) {
  const overlap = summary ? summary.compute_cycles - parts.compute : 0;
  if (!overlap) return null;
  const text =
    `For ${plural(overlap, "cycle")} of exchange, the next barrier's last tile is already computing. ` +
    `The command line's summary counts those as compute, so it has ${count(summary.compute_cycles)} compute ` +
    `and ${count(summary.exchange_cycles)} exchange.`;
  return h("p", { id: "overlap", class: "note" }, text);
}

function timeCard({ summary }, parts) {
  return card(
    {
      title: "Where the time goes",
      note: "Compute is exposed when no exchange is still running anywhere on the chip.",
    },
    split(parts),
    overlapNote(summary, parts),
  );
}

/** What the mean tile does with each cycle. */
function peakCard(profile, parts) {
  const { steps, tiles } = profile.barriers;
  const cycles = cyclesOf(parts);
  const mean = (of) => sum(steps, ({ record }) => record.iterations * of(record)) / tiles;
  const work = (products) =>
    mean(({ kernels }) => sum(kernels, (x) => (isProduct(x.kernel) === products ? x.workCycles : 0)));
  const moving = mean((x) => (x.exchangeOccupancy ?? 0) * tiles * (x.exchange?.scheduledEventCycles ?? 0));
  const uses = [
    ["compute", "Products", work(true)],
    ["other", "Other kernels", work(false)],
    ["exchange", "Sending or receiving", moving],
  ];
  if (profile.summary?.stream_cycles)
    uses.push(["host", "Reading from the host", profile.summary.stream_cycles]);
  uses.push(["waiting", "Idle", Math.max(cycles - sum(uses, (use) => use[2]), 0)]);
  const kinds = profile.arithmetic ?? [];
  const floor = sum(kinds, (kind) => kind.flops / kind.peak);
  return card(
    { title: "Against the chip's peak", note: "What the average tile spends its cycles on." },
    bar(
      uses.map(([name, , amount]) => [name, amount]),
      cycles,
      "large",
    ),
    legend(uses.map(([name, label, amount]) => [name, `${label} ${percent(amount / cycles)}`])),
    facts(
      ...kinds.map((kind) => [
        `${kind.type} products`,
        `${flops(kind.flops)}, where the chip can do ${flops(kind.peak)} a cycle`,
      ]),
      floor && [
        "At the peak",
        `${count(floor)} cycles; this run takes ${significant(cycles / floor)} times that`,
      ],
    ),
  );
}

function evidenceCard({ summary }) {
  const colours = { measured: "temporary", vendor: "code", derived: "reserved", emulated: "constant" };
  const names = {
    measured: "Measured on a C600",
    vendor: "The vendor's estimate",
    derived: "Derived",
    emulated: "Emulated",
  };
  const shares = Object.entries(summary.evidence).filter(([, share]) => share);
  return card(
    {
      title: "What the prices rest on",
      note: "These cycles are simulated. No Tilewright program has run on a card.",
    },
    bar(
      shares.map(([kind, share]) => [colours[kind], share]),
      1,
      "large",
    ),
    legend(shares.map(([kind, share]) => [colours[kind], `${names[kind]} ${percent(share)}`])),
    [
      `${percent(summary.within_timed_sizes)} of the compute is in calls of sizes that were timed on a card.`,
      ...summary.untried_exchanges.map(
        (x) => `Not known to have run on a card, in ${percent(x.share)} of exchange time: ${x.pattern}.`,
      ),
      ...summary.notes,
    ].map((note) => h("p", { class: "note" }, note)),
  );
}
