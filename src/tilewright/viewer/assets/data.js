// The page's data, and what several views work out from it.

import { best, groupBy, sum } from "format";

export const PART_NAMES = {
  compute: "Exposed compute",
  exchange: "Exchange",
  barrier: "Barrier",
  link: "Link phases",
};
export const PARTS = Object.keys(PART_NAMES);

/** The parts that a profile can have. Only the critical path through several chips has link phases. */
export const partsOf = (profile) => PARTS.filter((part) => part !== "link" || profile.path);

/** A move has a word in brackets for its kernel, such as (exchange). */
export const isMove = (work) => work.kernel.startsWith("(");

let blobs = [];
const families = new Map(); // the timeline asks for every call's

/** The profiles, which have only their names until they are loaded. */
export function readCatalogue() {
  const data = JSON.parse(document.getElementById("data").textContent);
  blobs = data.blobs;
  const varies = (key, among) => among.some((each) => each[key] !== among[0][key]);
  for (const profile of data.profiles) {
    const inFile = data.profiles.filter((each) => each.file === profile.file);
    const file = varies("file", data.profiles) ? profile.file : null;
    const [entry, chip] = ["entry", "chip"].map((key) => (varies(key, inFile) ? profile[key] : null));
    profile.address = { file, entry, chip };
    profile.name = [profile.file, entry, chip !== null && `chip ${chip}`].filter(Boolean).join(", ");
  }
  return { profiles: data.profiles, physicalIds: data.physicalIds };
}

/** Gives a profile its parts. Profiles share those that are equal. */
export async function load(profile) {
  const loading = Object.entries(profile.parts).map(async ([name, number]) => {
    if (typeof blobs[number] === "string") blobs[number] = unpack(blobs[number]);
    profile[name] = await blobs[number];
  });
  await Promise.all(loading);
  if (!profile.steps) index(profile);
}

/** The inverse of `_blob` in page.py. */
async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const lineEnd = bytes.indexOf(10);

  function integers(start, length) {
    const array = new Int32Array(length);
    for (let plane = 0, at = lineEnd + 1 + start; plane < 4; plane++) {
      for (let i = 0; i < length; i++) array[i] |= bytes[at++] << (8 * plane);
    }
    return array;
  }
  const json = new TextDecoder().decode(bytes.subarray(0, lineEnd));
  return JSON.parse(json, (_, value) => (Array.isArray(value?.$int32) ? integers(...value.$int32) : value));
}

/** Adds what views look up: the supersteps by number, each with its work and its laps. */
function index(profile) {
  const steps = profile.barriers?.steps ?? [];
  for (const step of steps) {
    const charged = [...groupBy(step.shares, (share) => share.operation)];
    step.number = step.record.superstep;
    step.work = [...step.record.kernels, ...step.shares, ...(profile.calls?.[step.number].kinds ?? [])];
    step.moves = step.shares.filter(isMove);
    step.operation = best(charged, ([name, shares]) => (name ? cyclesOf(addParts(shares)) : -1))?.[0] ?? "";
  }
  profile.operations = new Set(
    steps.flatMap((step) => step.work.map((work) => work.operation)).filter(Boolean),
  );
  profile.laps = profile.timeline?.laps ?? steps.map(lapOf);
  const laps = groupBy(profile.laps, (lap) => lap.superstep);
  for (const step of steps) {
    step.laps = laps.get(step.number) ?? [];
    step.laps.forEach((lap, i) => (lap.run = i + 1));
  }
  for (const chip of profile.path ?? []) {
    chip.work = chip.shares;
    for (const share of chip.shares) profile.operations.add(share.operation);
  }
  profile.charged = profile.barriers?.steps ?? profile.path; // what the run's cycles are shared among
  profile.steps = new Map(steps.map((step) => [step.number, step]));
}

/** A report file has each superstep's first run, and no more. */
function lapOf({ number, total, record }) {
  const entry = record.exchange?.lastEntry ?? record.end;
  const began = record.exchange ? entry - total.compute / record.iterations : record.start;
  const origin = Math.min(record.start, record.exchange?.firstEntry ?? entry, began);
  return { superstep: number, origin, began, entry, exit: record.exchange?.lastExit ?? entry };
}

export const cyclesOf = (parts) => sum(PARTS, (part) => parts[part]);
export const timingOf = (profile) => (profile.barriers?.simulated === false ? "measured" : "simulated");
export const nameOf = (operation) => operation || "(unattributed)";

export function addParts(items, of = (item) => item.parts) {
  return Object.fromEntries(PARTS.map((part) => [part, sum(items, (item) => of(item)[part])]));
}

export const dividedBy = (parts, divisor) =>
  Object.fromEntries(PARTS.map((part) => [part, parts[part] / divisor]));

/**
 * The outermost loop that takes the most time, as {steps, iterations, pieces}, or undefined if there is none.
 * A loop is split where its iterations differ in precision. Its `pieces` are then the loops that serve mostly
 * the same operations, and each has its own `steps` and `iterations`.
 */
export function loopOf(profile) {
  const loops = [];
  for (const piece of outerLoops(profile)) {
    const known = loops.find(([first]) => overlap(first.operations, piece.operations) > 0.5);
    if (known) known.push(piece);
    else loops.push([piece]);
  }
  const joined = loops.map((pieces) => ({
    pieces,
    steps: pieces.flatMap((piece) => piece.steps),
    iterations: sum(pieces, (piece) => piece.iterations),
  }));
  const repeated = joined.filter((loop) => loop.iterations > 1);
  return best(repeated, (loop) => cyclesOf(addParts(loop.steps, (step) => step.total)));
}

/** A file that does not number its loops has one for each section that repeats. */
function outerLoops({ barriers }) {
  const inLoops = (barriers?.steps ?? []).filter(({ record }) => record.outerLoop || record.iterations > 1);
  return [...groupBy(inLoops, ({ record }) => record.outerLoop?.number ?? record.epoch).values()].map(
    (steps) => ({
      steps,
      iterations: (steps[0].record.outerLoop ?? steps[0].record).iterations,
      operations: new Set(steps.flatMap((step) => step.work.map((work) => work.operation))),
    }),
  );
}

/** The share of the items of either set that are in both. */
const overlap = (a, b) => [...a].filter((item) => b.has(item)).length / new Set([...a, ...b]).size;

/** The steps' cycles by `key` of their shares, the most first. */
export function timeBy(steps, key) {
  const groups = groupBy(
    steps.flatMap((step) => step.shares),
    key,
  );
  const rows = [...groups].map(([name, shares]) => ({ name, shares, parts: addParts(shares) }));
  return rows.map((row) => ({ ...row, cycles: cyclesOf(row.parts) })).sort((a, b) => b.cycles - a.cycles);
}

export const isProduct = (kernel) => /^(asm_)?(matmul|gemm)/.test(kernel);

/** ipu-stack's kernel names go on to give a variant and its sizes. */
export function familyOf(kernel) {
  if (!families.has(kernel)) families.set(kernel, kernel.replace(/_(init|o\d|d\d+|v\d+)_.*/, ""));
  return families.get(kernel);
}

/** The share of the chip's peak that the products reach, over the whole run. */
export function peakShare(profile) {
  return sum(profile.arithmetic, (kind) => kind.flops / kind.peak) / profile.summary.cycles;
}
