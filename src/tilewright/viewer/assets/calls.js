// What one tile of a Program does in one lap, which is one run of a superstep.

import { isProduct, nameOf } from "data";
import { count } from "format";

/** What a tile can be busy with. Each is also the name of a colour. */
export const ACTIVITIES = ["compute", "other", "exchange", "barrier", "host"];
export const [PRODUCT, OTHER, EXCHANGE, BARRIER, HOST] = ACTIVITIES.keys();

/** A superstep's tables. A tile's calls are those from `first[tile]` to `first[tile + 1]`. */
export function callsOf(profile, number) {
  const step = profile.calls[number];
  if (!step.first) {
    step.first = new Int32Array(step.counts.length + 1);
    step.counts.forEach((calls, tile) => (step.first[tile + 1] = step.first[tile] + calls));
    step.peer = profile.steps.get(number).record.exchange?.peer;
    for (const work of step.kinds) work.activity = isProduct(work.kernel) ? PRODUCT : OTHER;
  }
  return step;
}

/** When a tile begins its calls in a lap. */
export const startOf = (profile, lap, tile) => lap.origin + profile.timeline.patterns[lap.pattern][tile];

/** Calls `visit(activity, start, end, work)` for all that a tile does, except to wait. Only a call has `work`. */
export function walk(profile, lap, tile, visit) {
  const step = callsOf(profile, lap.superstep);
  let clock = startOf(profile, lap, tile);
  for (let call = step.first[tile]; call < step.first[tile + 1]; call++) {
    const work = step.kinds[step.kind[call]];
    visit(work.activity, clock, (clock += step.cycles[call]), work);
  }
  if (!step.rows) return;
  const release = lap.entry + profile.timeline.barrier;
  visit(BARRIER, lap.entry, release, null);
  if (step.rows[tile])
    visit(step.peer === "host" ? HOST : EXCHANGE, release, release + step.rows[tile], null);
}

/** The same as a list. */
export function intervalsOf(profile, lap, tile) {
  const intervals = [];
  walk(profile, lap, tile, (activity, start, end, work) => intervals.push({ activity, start, end, work }));
  return intervals;
}

/** An interval in a few lines. Without one, the tile is waiting. */
export function describe(profile, lap, tile, interval) {
  const step = profile.calls[lap.superstep];
  const runs = profile.steps.get(lap.superstep).laps.length;
  const place = `Tile ${tile}, superstep ${lap.superstep}${runs > 1 ? `, run ${lap.run} of ${runs}` : ""}`;
  if (!interval) return [step.rows ? `Waiting for tile ${lap.lateTile}` : "Finished", place];
  const { activity, start, end, work } = interval;
  const length = `${count(end - start)} cycles`;
  const when = `${place}, from cycle ${count(start)}`;
  if (work) {
    const origin = [nameOf(work.operation), work.source].filter(Boolean).join(", ");
    return [`${work.kernel}, ${length}`, origin, when];
  }
  if (activity === BARRIER)
    return [`${step.peer === "chips" ? "Barrier of a link phase" : "Barrier"}, ${length}`, when];
  const traffic = `Sends ${count(step.sent[tile])} bytes, receives ${count(step.received[tile])}`;
  return [`${activity === HOST ? "Reading from the host" : "Exchange"}, ${length}`, traffic, when];
}
