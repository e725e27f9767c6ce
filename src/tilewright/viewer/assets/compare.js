// Two files side by side: their headline figures, their supersteps on one scale, and what changed.

import { box, canvas, palette, partsLegend } from "charts";
import { estimateOf } from "costs";
import {
  PARTS,
  PART_NAMES,
  addParts,
  cyclesOf,
  familyOf,
  loopOf,
  nameOf,
  peakShare,
  timeBy,
  timingOf,
} from "data";
import { card, choice, columns, h, menu, soft } from "dom";
import { bytes, count, largest, percent, signed, sum } from "format";
import { boundsOf } from "plan";
import { phasesOf } from "staging";
import { hasSelection, isOperationSelected, selectOperation, setter, settingsOf, state, update } from "state";
import { number, table, text } from "table";

const [WHOLE, ONCE] = ["Whole run", "One iteration"];

export function compareView() {
  const own = settingsOf("compare", { a: 0, b: 1, scope: null, by: null });
  const pair = [own.a, own.b].map((index) => state.profiles[index]);
  const names = state.profiles.map((profile) => profile.name);
  const loops = pair.filter((profile) => profile.barriers && loopOf(profile).length);
  const timed = pair.every((profile) => profile.barriers);
  const unlike = timed && timingOf(pair[0]) !== timingOf(pair[1]);
  const scope = loops.length ? (own.scope ?? (unlike ? ONCE : WHOLE)) : WHOLE;
  const sides = pair.map((profile) => ({ profile, steps: profile.barriers && stepsOf(profile, scope) }));

  const controls = [
    soft("A"),
    menu("File A", names, own.a, setter(own, "a")),
    soft("B"),
    menu("File B", names, own.b, setter(own, "b")),
    loops.length && choice([WHOLE, ONCE], scope, setter(own, "scope")),
  ];
  const note =
    unlike && "One side is simulated and the other measured, so read a difference under 5% as a tie.";
  if (!timed) return card({ title: "Comparison", controls }, headlines(sides));
  const longest = largest(sides, ({ steps }) => cyclesOf(addParts(steps)));
  return [
    card(
      { title: "Supersteps, on one scale", note, controls },
      sides.map((side, i) => strip("AB"[i], side, longest)),
      partsLegend(),
    ),
    columns(card({ title: "Headline figures" }, headlines(sides)), differences(sides, own)),
  ];
}

/** Each with the `parts` and `shares` of the scope. A file without a loop is taken whole. */
function stepsOf(profile, scope) {
  const loop = scope === ONCE ? loopOf(profile) : [];
  if (!loop.length) return profile.barriers.steps.map((step) => ({ ...step, parts: step.total }));
  const mean = (parts) =>
    Object.fromEntries(PARTS.map((part) => [part, parts[part] / loop[0].record.iterations]));
  return loop.map((step) => ({
    ...step,
    single: true,
    parts: mean(step.total),
    shares: step.shares.map((x) => ({ ...x, parts: mean(x.parts) })),
  }));
}

function strip(letter, { profile, steps }, longest) {
  let clock = 0;
  const placed = steps.map((step) => ({ step, start: clock, end: (clock += cyclesOf(step.parts)) }));
  const lit = (step) =>
    !hasSelection() ||
    step.operations.has(state.operation) ||
    (profile === state.profile && step.number === state.superstep);
  function draw(pen, width, height) {
    const ink = palette(...PARTS);
    for (const { step, start } of placed) {
      let x = (start / longest) * width;
      pen.globalAlpha = lit(step) ? 1 : 0.25;
      for (const part of ["compute", "barrier", "exchange"]) {
        const wide = (step.parts[part] / longest) * width;
        box(pen, ink[part], x, 0, wide, height);
        x += wide;
      }
    }
  }
  function find(x, _, width) {
    const step = placed.find(({ end }) => (x / width) * longest < end)?.step;
    const lines = step && [
      `Superstep ${step.number}: ${nameOf(step.operation)}`,
      ...PARTS.map((part) => `${PART_NAMES[part]}: ${count(step.parts[part])}`),
    ];
    return step && { lines, choose: () => update({ profile, superstep: step.number, operation: null }) };
  }
  const heading = h(
    "h3",
    {},
    `${letter}: ${profile.name} `,
    soft(`${count(clock)} ${timingOf(profile)} cycles`),
  );
  return [
    heading,
    canvas({ id: `strip-${letter}`, label: `The supersteps of ${profile.name}`, height: 34, draw, find }),
  ];
}

/** Each is a name, how to find it, how to write it, and 1 if more is better. */
const HEADLINES = [
  ["Cycles", ({ steps }) => steps && cyclesOf(addParts(steps))],
  ...PARTS.map((part) => [PART_NAMES[part], ({ steps }) => steps && addParts(steps)[part]]),
  [
    "Barriers passed",
    ({ steps }) =>
      steps && sum(steps, ({ record, single }) => (record.exchange ? (single ? 1 : record.iterations) : 0)),
  ],
  ["Tiles", ({ profile }) => profile.barriers?.tiles, count, 0],
  ["Of the chip's peak", ({ profile }) => profile.summary && peakShare(profile), percent, 1],
  ["Fullest tile", ({ profile }) => profile.summary?.peak_tile_bytes, bytes],
  ["Exchange code on a tile", ({ profile }) => profile.summary?.row_bytes, bytes],
  [
    "Estimated cycles",
    ({ profile }) => profile.costs && estimateOf(Object.values(profile.costs.mid)[0] ?? {}),
  ],
  ["Transfers", ({ profile }) => profile.staging && sum(phasesOf(profile), (phase) => phase.transfers)],
  [
    "Most fragments on a tile",
    ({ profile }) =>
      profile.staging && largest(phasesOf(profile), (phase) => phase.maximum_endpoint_fragments),
  ],
  ["With missing kernels, at best", ({ profile }) => profile.opportunities && boundsOf(profile)[0]],
  ["With missing kernels, at worst", ({ profile }) => profile.opportunities && boundsOf(profile)[1]],
];

function headlines(sides) {
  const rows = HEADLINES.map(([name, find, format = count, better = -1]) => ({
    name,
    format,
    better,
    values: sides.map(find),
  }));
  const change = ({ values: [a, b] }) => (a && b != null ? b / a - 1 : null);
  const value = (letter, i) =>
    number(
      letter,
      (row) => row.values[i],
      (x, row) => (x == null ? "–" : row.format(x)),
    );
  const relative = (x, row) =>
    x == null ? "–" : judged(`${x > 0 ? "+" : x < 0 ? "−" : ""}${percent(Math.abs(x))}`, x * row.better);
  const both = rows.filter((row) => row.values.every((x) => x != null));
  const known = both.length ? both : rows.filter((row) => row.values.some((x) => x != null));
  return table("headlines", known, [
    text("", (row) => row.name),
    value("A", 0),
    value("B", 1),
    number("Change", change, relative),
  ]);
}

const judged = (words, gain) => h("span", { class: gain > 0 ? "good" : gain < 0 ? "bad" : "soft" }, words);

/** Two compilers name their kernels differently, but do the same kinds of work. The first match counts. */
const KINDS = {
  "Exchange and barriers": /^\(exchange/,
  Products: /^(matmul|gemm)/,
  Sums: /^(sum_partials|reduce)/,
  Norms: /norm/,
  Softmax: /softmax|^attention/,
  GELU: /gelu/,
  Casts: /cast/,
  "Copies and fills": /copy|rearrange|transpose|fill|patch/,
  "Other kernels": /^/,
};

const KEYS = {
  Operation: (share) => share.operation,
  Kernel: (share) => familyOf(share.kernel),
  "Kind of work": (share) => Object.keys(KINDS).find((kind) => KINDS[kind].test(share.kernel)),
};

function differences(sides, own) {
  const timesBy = (by) =>
    sides.map(({ steps }) => new Map(timeBy(steps, KEYS[by]).map((row) => [row.name, row.cycles])));
  const [a, b] = timesBy("Operation");
  const by = own.by ?? ([...a.keys()].some((name) => name && b.has(name)) ? "Operation" : "Kind of work");
  const times = timesBy(by);
  const change = (name) => (times[1].get(name) ?? 0) - (times[0].get(name) ?? 0);
  const names = [...new Set(times.flatMap((time) => [...time.keys()]))].sort(
    (a, b) => Math.abs(change(b)) - Math.abs(change(a)),
  );
  const shared = (name) => times.every((time) => time.has(name));
  const listing = table(
    "differences",
    names,
    [
      text(by, nameOf),
      ...times.map((time, i) => number("AB"[i], (name) => time.get(name))),
      number("Change", change, (x, name) => judged(signed(x), shared(name) ? -x : 0)),
    ],
    {
      ...(by === "Operation" && {
        selected: isOperationSelected,
        choose: (name) => name && selectOperation(name),
      }),
      height: "short",
    },
  );
  return card(
    { title: "What changed most", controls: choice(Object.keys(KEYS), by, setter(own, "by")) },
    listing,
  );
}
