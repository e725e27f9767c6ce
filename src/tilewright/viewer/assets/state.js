// What is shown and selected. It is all worked out from the address, and every view is a function of it.
//
// One thing is selected: a superstep, an operation, a kernel, a source line or a missing kernel. It stands for
// the supersteps and the operations in which it has a part. A tile may be selected as well.

import { go, integer, setting, settingNames, span } from "address";
import { familyOf } from "data";

/** For each kind of selection, its label, and whether a piece of work {operation, kernel, source} is part of it. */
export const KINDS = {
  superstep: { label: "Superstep ", has: (number, work, step) => step === number },
  operation: { label: "", has: (name, work) => work.operation === name },
  kernel: { label: "Kernel ", has: (name, work) => familyOf(work.kernel) === name },
  source: { label: "Line ", has: (line, work) => work.source === line },
  missing: { label: "Missing kernel ", has: (name, work) => usersOfMissing(name).has(work.operation) },
};

/** The settings that refine a selection, and end with it. */
const DETAILS = ["tile", "run", "call", "moment", "tensor", "listing", "phase"];

/** The settings that mean the same in every profile. */
const PREFERENCES = /^(view|metric|grouping|lines|a|b|scope|by|sort\..*)$/;

export const state = {
  profiles: [],
  physicalIds: null,
  profile: null,
  selected: null, // {kind, name}
  steps: new Set(),
  operations: new Set(),
  tile: null,
};

/** Reads the selection from the address. What the profile does not have is ignored. */
export function enter(profile) {
  state.profile = profile;
  state.tile = integer("tile", profile.barriers?.tiles ?? 0);
  state.selected = null;
  for (const kind of Object.keys(KINDS)) {
    const name = kind === "superstep" ? integer(kind) : setting(kind);
    if (name !== null) state.selected = { kind, name };
  }
  if (profile.charged && selected("superstep") !== null && !selectedStep()) state.selected = null;
  Object.assign(state, reachOf(state.selected));
}

/** The supersteps and operations that a selection stands for. */
function reachOf(selection) {
  const [steps, operations] = [new Set(), new Set()];
  if (!selection) return { steps, operations };
  const { kind, name } = selection;
  if (kind === "superstep") steps.add(name);
  if (kind === "operation") operations.add(name);
  for (const step of state.profile.charged ?? []) {
    for (const work of step.work.filter((work) => KINDS[kind].has(name, work, step.number))) {
      steps.add(step.number);
      if (work.operation) operations.add(work.operation);
    }
  }
  return { steps, operations };
}

function usersOfMissing(name) {
  const { opportunities } = state.profile;
  if (!opportunities) return new Set();
  opportunities.users ??= new Map();
  if (!opportunities.users.has(name)) {
    const ranked = opportunities.kernels.find((row) => row.kernel === name)?.operations ?? [];
    const drawn = opportunities.diagram.nodes.filter((node) => node.missing_kernel === name);
    opportunities.users.set(name, new Set([...ranked, ...drawn.map((node) => node.operation)]));
  }
  return opportunities.users.get(name);
}

const removing = (names) => Object.fromEntries(names.map((name) => [name, null]));
export const NO_SELECTION = removing([...Object.keys(KINDS), ...DETAILS]);

/** The changes that show another profile. Numbers and names of the present one do not carry over. */
export function showing(profile) {
  if (profile === state.profile) return {};
  return { ...removing(settingNames().filter((name) => !PREFERENCES.test(name))), ...profile.address };
}

/** Selects something in place of the selection, with any `details`. Selecting it again clears it. */
export function select(kind, name, details = {}) {
  const same = Object.entries(details).every(
    ([key, value]) => setting(key) === (value == null ? null : `${value}`),
  );
  if (selected(kind) === name && same) return go(NO_SELECTION);
  const run = setting("view") === "timeline" ? setting("run") : null;
  const changes = { ...NO_SELECTION, run, [kind]: name, ...details };
  go({ ...windowWithout(reachOf({ kind, name }).steps, changes.tile), ...changes });
}

/** Removes the timeline's window if it would hide a new selection, so that the timeline chooses another. */
function windowWithout(steps, tile) {
  const [cycles, tiles] = [span("cycles"), span("tiles")];
  const inWindow = (lap) => steps.has(lap.superstep) && lap.exit > cycles[0] && lap.origin < cycles[1];
  const hidesSteps = cycles && steps.size && !state.profile.laps.some(inWindow);
  const hidesTile = tiles && tile != null && (tile < tiles[0] || tile >= tiles[1]);
  return { ...(hidesSteps && { cycles: null }), ...(hidesTile && { tiles: null }) };
}

export const selectStep = (number, details) => select("superstep", number, details);
export const selectOperation = (name) => select("operation", name);

export function selectTile(tile, more = {}) {
  go({ ...windowWithout(new Set(), tile), tile, call: null, moment: null, tensor: null, ...more });
}

/** The name of the selection if it is of this kind, and otherwise null. */
export const selected = (kind) => (state.selected?.kind === kind ? state.selected.name : null);

export const hasSelection = () => state.selected !== null;
export const selectionLabel = () => `${KINDS[state.selected.kind].label}${state.selected.name}`;
export const selectedStep = () => state.profile.steps.get(selected("superstep"));
export const isStepSelected = (number) => state.steps.has(number);
export const isOperationSelected = (name) => state.operations.has(name);

/** The run of the selected superstep that was clicked, if one was. */
export const selectedLap = () => selectedStep()?.laps[integer("run") - 1];

/** The selection in the middle of a sentence. */
export const selectionPhrase = () =>
  `${KINDS[state.selected.kind].label.toLowerCase()}${state.selected.name}`;

/** Whether a piece of work in a superstep is part of the selection. With no selection, everything is. */
export function isLit(number, work) {
  return !state.selected || KINDS[state.selected.kind].has(state.selected.name, work, number);
}

/** Likewise for a superstep's barrier and exchange. */
export function isExchangeLit(number) {
  const { moves } = state.profile.steps.get(number);
  return !state.selected || moves.some((move) => isLit(number, move));
}
