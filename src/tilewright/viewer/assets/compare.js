// Two files side by side: their headline figures, their supersteps on one scale, and what changed.

import { go, option, setter } from "address";
import { box, canvas, palette, partsLegend } from "charts";
import { estimateOf } from "costs";
import {
  PARTS,
  PART_NAMES,
  addParts,
  cyclesOf,
  dividedBy,
  familyOf,
  loopOf,
  nameOf,
  partsOf,
  peakShare,
  timeBy,
  timingOf,
} from "data";
import { card, choice, columns, h, menu, soft, stack } from "dom";
import { bytes, count, largest, mean, percent, plural, signed, significant, sum } from "format";
import { boundsOf } from "plan";
import { phasesOf } from "staging";
import {
  NO_SELECTION,
  hasSelection,
  isOperationSelected,
  isStepSelected,
  selectOperation,
  selected,
  showing,
  state,
} from "state";
import { amount, number, table, text } from "table";

const [WHOLE, ONCE] = ["Whole run", "One iteration"];

/**
 * The two profiles that the address names. By default they are the one that the header shows, and the one most
 * like it in another file, or else in another entry point, or else on another chip.
 */
export function comparedProfiles(present) {
  const { profiles } = state;
  const names = profiles.map((profile) => profile.name);
  const differing = (key) => profiles.filter((profile) => profile[key] !== present[key]);
  const others = ["file", "entry", "chip"].map(differing).find((some) => some.length) ?? [present];
  const preferences = [
    (profile) => profile.entry === present.entry && profile.chip === present.chip,
    (profile) => profile.chip === present.chip,
    (profile) => profile.entry === present.entry && (profile.chip === null) === (present.chip === null),
    (profile) => profile.entry === present.entry,
  ];
  const rival = preferences.map((suits) => others.find(suits)).find(Boolean) ?? others[0];
  const [a, b] = [present, rival].sort((x, y) => profiles.indexOf(x) - profiles.indexOf(y));
  return [option("a", names, a.name), option("b", names, b.name)].map(
    (name) => profiles[names.indexOf(name)],
  );
}

/** The settings that keep a pair, whatever the header shows next. */
const bothOf = ([a, b]) => ({ a: a.name, b: b.name });

export function compareView(present) {
  const pair = comparedProfiles(present);
  const names = state.profiles.map((profile) => profile.name);
  const timed = pair.every((profile) => profile.charged);
  const hasLoop = timed && pair.some(loopOf);
  const unlike = timed && timingOf(pair[0]) !== timingOf(pair[1]);
  const scope = hasLoop ? option("scope", [WHOLE, ONCE], unlike ? ONCE : WHOLE) : WHOLE;
  const sides = pair.map((profile) => sideOf(profile, scope));

  const chooser = (letter, i) => [
    soft(letter),
    menu(`File ${letter}`, names, names.indexOf(pair[i].name), (index) =>
      go({ ...bothOf(pair), [letter.toLowerCase()]: names[index] }),
    ),
  ];
  const controls = [["A", "B"].map(chooser), hasLoop && choice([WHOLE, ONCE], scope, setter("scope"))];
  const note =
    unlike && "One side is simulated and the other measured, so read a difference under 5% as a tie.";
  if (!timed)
    return card({ title: "Comparison", controls }, headlines("headlines", [...TIMES, ...WHOLES], sides));
  const longest = largest(sides, ({ steps }) => cyclesOf(addParts(steps)));
  return [
    card(
      { title: "The two runs, on one scale", note, controls },
      sides.map((side, i) => strip("AB"[i], side, longest, pair)),
      partsLegend(pair.find((profile) => profile.path) ?? pair[0]),
    ),
    columns(
      stack(
        card({ title: scope }, headlines("headlines", TIMES, sides)),
        card({ title: "Figures of the whole program" }, headlines("whole-figures", WHOLES, sides)),
      ),
      differences(sides),
    ),
  ];
}

/**
 * A profile with its steps in the scope, each with its `parts`, `shares` and `runs` there. One iteration is the
 * mean over the loop, in all its pieces if it is split. A file without a loop is taken whole.
 */
function sideOf(profile, scope) {
  if (!profile.charged) return { profile };
  const loop = scope === ONCE ? loopOf(profile) : undefined;
  const iterations = loop?.iterations ?? 1;
  const steps = (loop?.steps ?? profile.charged).map((step) => ({
    ...step,
    runs: step.record && step.record.iterations / iterations,
    parts: dividedBy(step.total, iterations),
    shares: step.shares.map((share) => ({ ...share, parts: dividedBy(share.parts, iterations) })),
  }));
  let extent = scope === ONCE ? "the whole run, which has no loop" : "the whole run";
  if (profile.path) extent = "the whole run, along the critical path";
  if (loop) extent = `the mean of ${iterations} iterations`;
  if (loop?.pieces.length > 1) extent += `, which are split over ${plural(loop.pieces.length, "loop")}`;
  return { profile, steps, extent };
}

function strip(letter, { profile, steps, extent }, longest, pair) {
  let clock = 0;
  const placed = steps.map((step) => ({ step, start: clock, end: (clock += cyclesOf(step.parts)) }));
  const lit = (step) =>
    !hasSelection() ||
    step.work.some((work) => work.operation === selected("operation")) ||
    (profile === state.profile && isStepSelected(step.number));
  function draw(pen, width, height) {
    const ink = palette(...PARTS);
    for (const { step, start } of placed) {
      let x = (start / longest) * width;
      pen.globalAlpha = lit(step) ? 1 : 0.25;
      for (const part of ["compute", "barrier", "exchange", "link"]) {
        const wide = (step.parts[part] / longest) * width;
        box(pen, ink[part], x, 0, wide, height);
        x += wide;
      }
    }
  }
  function find(x, _, width) {
    const step = placed.find(({ end }) => (x / width) * longest < end)?.step;
    const lines = step && [
      profile.path ? `Chip ${step.chip}` : `Superstep ${step.number}: ${nameOf(step.operation)}`,
      ...partsOf(profile).map((part) => `${PART_NAMES[part]}: ${count(step.parts[part])}`),
    ];
    const choose = () =>
      go({ ...NO_SELECTION, ...showing(profile), ...bothOf(pair), superstep: step.number });
    return step && { lines, choose };
  }
  const heading = h(
    "h3",
    {},
    `${letter}: ${profile.name} `,
    soft(`${count(clock)} ${timingOf(profile)} cycles in ${extent}`),
  );
  return [
    heading,
    canvas({ id: `strip-${letter}`, label: `The supersteps of ${profile.name}`, height: 34, draw, find }),
  ];
}

/** Each is a name, how to find it, how to write it, and 1 if more is better. */
const TIMES = [
  ["Cycles", ({ steps }) => steps && cyclesOf(addParts(steps))],
  ...PARTS.map((part) => [PART_NAMES[part], ({ steps }) => steps && addParts(steps)[part]]),
  [
    "Barriers passed",
    ({ steps, profile }) => profile.barriers && sum(steps, (step) => (step.record.exchange ? step.runs : 0)),
    mean,
  ],
];

/** Likewise, for figures that no single iteration has. */
const WHOLES = [
  ["Chips", ({ profile }) => profile.summary?.chips, count, 0],
  ["Cycles between runs", ({ profile }) => profile.summary?.interval_cycles],
  ["Tiles", ({ profile }) => (profile.summary ?? profile.barriers)?.tiles, count, 0],
  ["Of the chip's peak", ({ profile }) => profile.arithmetic && peakShare(profile), percent, 1],
  ["Fullest tile", ({ profile }) => profile.summary?.peak_tile_bytes, bytes],
  ["Exchange code on a tile", ({ profile }) => profile.summary?.row_bytes, bytes],
  [
    "Estimated cycles",
    ({ profile }) => profile.costs && estimateOf(Object.values(profile.costs.mid)[0] ?? {}),
  ],
  [
    "Transfers, counting a loop once",
    ({ profile }) => profile.staging && sum(phasesOf(profile), (phase) => phase.transfers),
  ],
  [
    "Most fragments on a tile",
    ({ profile }) =>
      profile.staging && largest(phasesOf(profile), (phase) => phase.maximum_endpoint_fragments),
  ],
  ["With missing kernels, at best", ({ profile }) => profile.opportunities && boundsOf(profile)[0]],
  ["With missing kernels, at worst", ({ profile }) => profile.opportunities && boundsOf(profile)[1]],
];

function headlines(id, figures, sides) {
  const rows = figures.map(([name, find, format = count, better = -1]) => ({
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
  const relative = (x, row) => (x == null ? "–" : judged(signedPercent(x), x * row.better));
  const both = rows.filter((row) => row.values.every((x) => x != null) && row.values.some(Boolean));
  const known = both.length ? both : rows.filter((row) => row.values.some((x) => x != null));
  return table(
    id,
    known,
    [text("", (row) => row.name), value("A", 0), value("B", 1), number("Change", change, relative)],
    { search: false },
  );
}

function signedPercent(share) {
  const size =
    Math.abs(share) < 0.0005 && share ? `${significant(100 * Math.abs(share))}%` : percent(Math.abs(share));
  return `${share > 0 ? "+" : share < 0 ? "−" : ""}${size}`;
}

const judged = (words, gain) => h("span", { class: gain > 0 ? "good" : gain < 0 ? "bad" : "soft" }, words);

/** Two compilers name their kernels differently, but do the same kinds of work. The first match counts. */
const KINDS = {
  "Exchange and barriers": /^\(exchange/,
  "Link phases": /^\(link/,
  "Reading from the host": /^\(host/,
  Products: /^(asm_)?(matmul|gemm)/,
  Sums: /^(asm_)?(sum_partials|reduce)/,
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

function differences(sides) {
  const timesBy = (by) =>
    sides.map(({ steps }) => new Map(timeBy(steps, KEYS[by]).map((row) => [row.name, row.cycles])));
  const [a, b] = timesBy("Operation");
  const sharesNames = [...a.keys()].some((name) => name && b.has(name));
  const by = option("by", Object.keys(KEYS), sharesNames ? "Operation" : "Kind of work");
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
      ...times.map((time, i) => amount("AB"[i], (name) => time.get(name))),
      amount("Change", change, (x, name) => judged(signed(x), name === undefined || shared(name) ? -x : 0)),
    ],
    {
      ...(by === "Operation" && {
        selected: isOperationSelected,
        choose: (name) => name && selectOperation(name),
      }),
      height: "short",
    },
  );
  return card({ title: "What changed most", controls: choice(Object.keys(KEYS), by, setter("by")) }, listing);
}
