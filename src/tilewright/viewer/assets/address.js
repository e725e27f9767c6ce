// The page's one state: the fragment of its address, such as #timeline?file=a.twp&superstep=17&metric=Sent.
//
// So a reload or a copied link shows the same, and Back undoes a step. Values are strings, and null removes one.

const PAUSE = 200; // milliseconds without a change, after which a gesture counts as one step

let settings = null;
let unsaved = null; // the timer of a gesture that is not yet in the history
let lastTopic = null;
let listeners = null;

/** `redraw` is called after each step, and `adjusted` after a change that needs no redrawing. */
export function follow(given) {
  listeners = given;
  addEventListener("popstate", read);
  read();
}

function read() {
  clearTimeout(unsaved);
  unsaved = lastTopic = null;
  const [view, ...query] = location.hash.slice(1).split("?");
  settings = new URLSearchParams(query.join("?"));
  settings.set("view", view);
  listeners.redraw();
}

export const setting = (name, fallback = null) => settings.get(name) ?? fallback;
export const settingNames = () => [...settings.keys()];

/** A setting that must be one of some options. By default it is the first. */
export const option = (name, options, fallback = options[0]) =>
  options.includes(setting(name)) ? setting(name) : fallback;

/** A setting that must be a whole number below `limit`, or else null. */
export function integer(name, limit = Infinity) {
  return /^\d+$/.test(setting(name)) && Number(setting(name)) < limit ? Number(setting(name)) : null;
}

/** A setting of the form 10-20, or else null. */
export function span(name) {
  const ends = /^(\d+)-(\d+)$/.exec(setting(name));
  return ends && [Number(ends[1]), Number(ends[2])];
}

export const spanText = (ends) => ends.map(Math.round).join("-");

function changed(changes) {
  const next = new URLSearchParams(settings);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null) next.delete(name);
    else next.set(name, value);
  }
  return next;
}

/** The fragment that some changes would lead to. */
export function addressOf(changes = {}) {
  const query = changed({ ...changes, view: null }).toString();
  return `#${changes.view ?? setting("view")}${query && "?"}${query}`;
}

/** Consecutive changes on one topic, such as the letters of a search, share an entry in the history. */
function save(topic = null) {
  clearTimeout(unsaved);
  unsaved = null;
  if (addressOf() === (location.hash || "#")) return;
  if (topic && topic === lastTopic) history.replaceState(null, "", addressOf());
  else history.pushState(null, "", addressOf());
  lastTopic = topic;
}

/** Takes a step, and draws the page again. */
export function go(changes) {
  if (unsaved) save();
  settings = changed(changes);
  save();
  listeners.redraw();
}

/** A handler that sets one setting. */
export const setter = (name) => (value) => go({ [name]: value });

/** Records part of a gesture, such as dragging or typing, whose effect the caller has already drawn. */
export function adjust(changes, topic = null) {
  settings = changed(changes);
  clearTimeout(unsaved);
  unsaved = setTimeout(() => save(topic), PAUSE);
  listeners.adjusted();
}

/** Writes down a default that a view has chosen, so that it stays. This is not a step. */
export function settle(changes) {
  settings = changed(changes);
  history.replaceState(null, "", addressOf());
  listeners.adjusted();
}
