// What is shown and selected. Every view is a function of this, and is drawn again when it changes.
//
// One superstep or one operation is selected. The other kind follows: a superstep stands for the operations
// in it, and an operation for the supersteps that work for it.

export const state = {
  profiles: [],
  physicalIds: null,
  profile: null,
  superstep: null,
  operation: null,
  tile: null,
};

const settings = new Map();
let listener = () => {};

export function onChange(listen) {
  listener = listen;
}

export function update(changes = {}) {
  Object.assign(state, changes);
  listener();
}

/** A view's own settings, which last while other views are shown. */
export function settingsOf(key, defaults) {
  if (!settings.has(key)) settings.set(key, defaults);
  return settings.get(key);
}

/** A handler that changes one of those settings. */
export const setter = (own, name) => (value) => {
  own[name] = value;
  update();
};

/** Selecting what is already selected lets go of it. */
export function selectStep(number, tile = state.tile) {
  const again = number === state.superstep && tile === state.tile;
  update({ superstep: again ? null : number, operation: null, tile });
}

export const selectOperation = (name) =>
  update({ operation: name === state.operation ? null : name, superstep: null });
export const selectTile = (tile) => update({ tile: tile === state.tile ? null : tile });

export const hasSelection = () => state.superstep !== null || state.operation !== null;
export const selectedStep = () => state.profile.steps.get(state.superstep);

export function isStepSelected(number) {
  return (
    number === state.superstep || Boolean(state.profile.steps.get(number)?.operations.has(state.operation))
  );
}

export function isOperationSelected(name) {
  return name === state.operation || Boolean(selectedStep()?.operations.has(name));
}

/** Whether one operation's work in one superstep is part of the selection. With none, everything is. */
export const isLit = (number, operation) =>
  !hasSelection() || number === state.superstep || operation === state.operation;
