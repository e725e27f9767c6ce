// The page's data, and what several views work out from it.

import { best, groupBy, sum } from "format";

export const PARTS = ["compute", "exchange", "barrier"];
export const PART_NAMES = { compute: "Exposed compute", exchange: "Exchange", barrier: "Barrier" };

export async function loadData() {
  const pending = [];
  const data = JSON.parse(document.getElementById("data").textContent, function (key, value) {
    if (typeof value?.$int32 === "string") pending.push([this, key, value.$int32]);
    return value;
  });
  await Promise.all(pending.map(async ([holder, key, text]) => (holder[key] = await inflate(text))));
  data.profiles.forEach(index);
  return data;
}

async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  return new Int32Array(await new Response(stream).arrayBuffer());
}

function index(profile, number) {
  const steps = profile.barriers?.steps ?? [];
  for (const step of steps) {
    const charged = [...groupBy(step.shares, (share) => share.operation)];
    step.number = step.record.superstep;
    step.operations = new Set(
      [...step.record.kernels, ...step.shares].map((x) => x.operation).filter(Boolean),
    );
    step.operation = best(charged, ([name, shares]) => (name ? cyclesOf(addParts(shares)) : -1))?.[0] ?? "";
  }
  profile.number = number;
  profile.steps = new Map(steps.map((step) => [step.number, step]));
  profile.laps = profile.timeline?.laps ?? steps.map(lapOf);
}

/** A report file has each superstep's first run, and no more. */
function lapOf({ number, once, record }) {
  const entry = record.exchange?.lastEntry ?? record.end;
  const began = record.exchange ? entry - once.compute : record.start;
  const origin = Math.min(record.start, record.exchange?.firstEntry ?? entry, began);
  return { superstep: number, origin, began, entry, exit: record.exchange?.lastExit ?? entry };
}

export const cyclesOf = (parts) => sum(PARTS, (part) => parts[part]);
export const timingOf = (profile) => (profile.barriers.simulated ? "simulated" : "measured");
export const nameOf = (operation) => operation || "(unattributed)";

export function addParts(items, of = (item) => item.parts) {
  return Object.fromEntries(PARTS.map((part) => [part, sum(items, (item) => of(item)[part])]));
}

/** The steps of the loop that takes the most time. None if there is no loop. */
export function loopOf(profile) {
  const sections = [...groupBy(profile.barriers.steps, (step) => step.record.epoch).values()];
  const loops = sections.filter(([first]) => first.record.iterations > 1);
  return best(loops, (steps) => cyclesOf(addParts(steps, (step) => step.total))) ?? [];
}

/** The steps' cycles by `key` of their shares, the most first. */
export function timeBy(steps, key) {
  const groups = groupBy(
    steps.flatMap((step) => step.shares),
    key,
  );
  const rows = [...groups].map(([name, shares]) => ({ name, shares, parts: addParts(shares) }));
  return rows.map((row) => ({ ...row, cycles: cyclesOf(row.parts) })).sort((a, b) => b.cycles - a.cycles);
}

export const isProduct = (kernel) => /^(matmul|gemm)/.test(kernel);

/** ipu-stack's kernel names go on to give a variant and its sizes. */
export const familyOf = (kernel) => kernel.replace(/_(init|o\d|d\d+|v\d+)_.*/, "");

/** The share of the chip's peak that the products reach, over the whole run. */
export function peakShare(profile) {
  return sum(profile.arithmetic, (kind) => kind.flops / kind.peak) / profile.summary.cycles;
}
