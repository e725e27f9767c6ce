// Picking a tile and one of its calls in the timeline, with the keyboard.

import { go, integer, setting, spanText } from "address";
import { intervalsOf } from "calls";
import { clamp } from "format";
import { NO_SELECTION, isStepSelected, selectedLap, state } from "state";

/** The address has this in place of a call's number if the picked tile is waiting. */
export const WAITING = "waiting";

/** The picked lap, and the picked tile's interval in it, which is undefined while it waits. Null if none is picked. */
export function pickedCall(profile) {
  const lap = selectedLap();
  if (!lap || state.tile === null || setting("call") === null || !profile.calls) return null;
  return { lap, interval: intervalsOf(profile, lap, state.tile)[integer("call")] };
}

/** The keys that pick. `view` has the window's `cycles` and `rows`, which follow what is picked. */
export function pickingKeys(profile, view) {
  const inWindow = () => profile.laps.filter((lap) => lap.exit > view.cycles[0]);
  const presentLap = () =>
    selectedLap() ??
    inWindow().find((lap) => isStepSelected(lap.superstep)) ??
    inWindow()[0] ??
    profile.laps[0];
  const presentTile = () => state.tile ?? Math.round(view.rows[0]);

  function pick(lap, tile, call) {
    const interval = intervalsOf(profile, lap, tile)[call];
    const cycles = interval ? including(view.cycles, interval.start, interval.end) : view.cycles;
    const frame = { cycles: spanText(cycles), tiles: spanText(including(view.rows, tile, tile + 1)) };
    go({
      ...NO_SELECTION,
      superstep: lap.superstep,
      run: lap.run,
      tile,
      call: interval ? call : WAITING,
      ...frame,
    });
  }

  /** Goes to the next tile, and to what it does in the middle of the picked call. */
  function moveTile(direction) {
    const tile = clamp(presentTile() + (state.tile === null ? 0 : direction), 0, profile.barriers.tiles - 1);
    const [lap, picked] = [presentLap(), pickedCall(profile)?.interval];
    const cycle = picked ? (picked.start + picked.end) / 2 : view.cycles[0];
    pick(
      lap,
      tile,
      intervalsOf(profile, lap, tile).findIndex(({ end }) => end > cycle),
    );
  }

  function moveCall(direction) {
    const tile = presentTile();
    let [at, call] = [profile.laps.indexOf(presentLap()), integer("call") ?? -direction];
    call += direction;
    while (!intervalsOf(profile, profile.laps[at], tile)[call]) {
      at += direction;
      if (!profile.laps[at]) return;
      call = direction > 0 ? 0 : intervalsOf(profile, profile.laps[at], tile).length - 1;
    }
    pick(profile.laps[at], tile, call);
  }

  return {
    "Shift+ArrowUp": () => moveTile(-1),
    "Shift+ArrowDown": () => moveTile(1),
    "Shift+ArrowLeft": () => moveCall(-1),
    "Shift+ArrowRight": () => moveCall(1),
  };
}

/** A window of the same length, moved no further than it must be to show some of `start` to `end`. */
function including([low, high], start, end) {
  if (end > low && start < high) return [low, high];
  const length = high - low;
  const first = start >= high ? Math.min(end - length, start) : start;
  return [Math.max(first, 0), Math.max(first, 0) + length];
}
