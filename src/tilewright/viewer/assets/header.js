// The page's header: the choice of file, entry point, chip and view, and the selection.

import { addressOf, go, setting } from "address";
import { timingOf } from "data";
import { button, h, menu, present, soft } from "dom";
import { groupBy, plural } from "format";
import { NO_SELECTION, hasSelection, selectTile, selectionLabel, showing, state } from "state";

export function header(views, view) {
  const brand = h("span", { class: "brand" }, "Tilewright");
  return [
    h("div", { class: "title" }, brand, profileMenus(), badges(), selection(view)),
    h(
      "nav",
      {},
      views.map((each) => tab(each, each === view)),
    ),
  ];
}

/** A menu for each of file, entry point and chip, where there is a choice. */
function profileMenus() {
  const { profile, profiles } = state;
  const chooser = (label, among, key, show = String) => {
    const groups = [...groupBy(among, (each) => each[key])];
    const choose = (index) => {
      const [, candidates] = groups[index];
      const sameEntry = candidates.filter((each) => each.entry === profile.entry);
      const pool = sameEntry.length ? sameEntry : candidates;
      const sameChip = pool.find((each) => each.file === profile.file && each.chip === profile.chip);
      go(showing(sameChip ?? pool[0]));
    };
    const names = groups.map(([name]) => show(name));
    return names.length > 1 && menu(label, names, names.indexOf(show(profile[key])), choose);
  };
  const inFile = profiles.filter((each) => each.file === profile.file);
  const inEntry = inFile.filter((each) => each.entry === profile.entry);
  return [
    chooser("File", profiles, "file") || h("h1", {}, profile.file),
    chooser("Entry point", inFile, "entry"),
    chooser("Chip", inEntry, "chip", (chip) => (chip === null ? "All chips" : `Chip ${chip}`)),
  ];
}

function badges() {
  const { summary, barriers } = state.profile;
  const tiles = summary
    ? plural(summary.tiles, `${summary.target.toUpperCase()} tile`)
    : barriers && plural(barriers.tiles, "tile");
  return present([
    state.profile.charged && timingOf(state.profile),
    summary?.extrapolated && "extrapolated",
    summary && (summary.precision === "model" ? "its own types" : summary.precision.toUpperCase()),
    summary?.chips > 1 ? `${summary.chips} chips of ${tiles}` : tiles,
  ]).map((badge) => h("span", { class: "badge" }, badge));
}

function selection(view) {
  const clear = { title: "Clear" };
  const chips = present([
    hasSelection() && button(selectionLabel(), () => go({ ...NO_SELECTION, tile: state.tile }), clear),
    state.tile !== null && button(`Tile ${state.tile}`, () => selectTile(null), clear),
  ]);
  return h(
    "div",
    { class: "selection" },
    chips.length && [soft("Selected"), chips],
    view.hasTiles && (state.profile.calls || view.name === "Chip") && tileField(),
  );
}

function tileField() {
  const field = h("input", {
    type: "number",
    min: 0,
    max: state.profile.barriers.tiles - 1,
    required: true,
    placeholder: "Go to tile",
    "aria-label": "Go to tile",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const tile = field.valueAsNumber;
    selectTile(tile, setting("view") === "timeline" && { tiles: `${Math.max(tile - 12, 0)}-${tile + 12}` });
    document.querySelector("canvas[tabindex]").focus({ preventScroll: true });
  };
  return h("form", { onsubmit }, field);
}

function tab(view, isCurrent) {
  const name = view.name.toLowerCase();
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ view: name });
  };
  const attributes = { href: addressOf({ view: name }), "data-key": name, onclick };
  return h("a", { ...attributes, "aria-current": isCurrent && "page" }, view.name);
}

/** Brings the tabs' addresses up to date, for a link that is copied or opened apart. */
export function refreshTabs() {
  for (const link of document.querySelectorAll("nav a")) link.href = addressOf({ view: link.dataset.key });
}
