// The frame of the page: the choice of file and view, and the selection.

import { barriersView } from "barriers";
import { chipView } from "chip";
import { compareView } from "compare";
import { costsView } from "costs";
import { loadData, timingOf } from "data";
import { button, h, menu, present, soft, tooltip } from "dom";
import { plural } from "format";
import { fp8View } from "fp8";
import { memoryView } from "memory";
import { operationsView } from "operations";
import { opportunitiesView, planView } from "plan";
import { stagingView } from "staging";
import { onChange, state, update } from "state";
import { summaryView } from "summary";
import { timelineView } from "timeline";

/** Each with the part of a profile that it needs. */
const VIEWS = [
  { name: "Summary", needs: "barriers", draw: summaryView },
  { name: "Timeline", needs: "barriers", draw: timelineView },
  { name: "Barriers", needs: "barriers", draw: barriersView },
  { name: "Chip", needs: "barriers", draw: chipView },
  { name: "Memory", needs: "memory", draw: memoryView },
  { name: "Operations", needs: "barriers", draw: operationsView },
  { name: "Plan", needs: "plan", draw: planView },
  { name: "Staging", needs: "staging", draw: stagingView },
  { name: "Costs", needs: "costs", draw: costsView },
  { name: "Opportunities", needs: "opportunities", draw: opportunitiesView },
  { name: "FP8", needs: "fp8", draw: fp8View },
  { name: "Compare", needs: "rivals", draw: compareView },
];

const [header, main] = ["header", "main"].map((tag) => document.querySelector(tag));
const anchorOf = (view) => `#${view.name.toLowerCase()}`;
const offered = () => VIEWS.filter((view) => state.profiles.some((profile) => profile[view.needs]));
const firstViewOf = (profile) => VIEWS.find((view) => profile[view.needs]);
let shown = { view: null, selection: null };

/** A view that the current file lacks is shown for the first file that has it. */
function followAddress() {
  const view = offered().find((view) => anchorOf(view) === location.hash) ?? firstViewOf(state.profile);
  update({ view, profile: [state.profile, ...state.profiles].find((profile) => profile[view.needs]) });
}

function chooseFile(index) {
  const profile = state.profiles[index];
  const view = profile[state.view.needs] ? state.view : firstViewOf(profile);
  update({ profile, view });
  location.hash = anchorOf(view);
}

function title() {
  const { profile, profiles } = state;
  const { summary, barriers } = profile;
  const names = profiles.map((each) => each.name);
  const badges = present([
    barriers && timingOf(profile),
    summary?.extrapolated && "extrapolated chip",
    summary && (summary.precision === "model" ? "its own types" : summary.precision.toUpperCase()),
    barriers && plural(barriers.tiles, summary ? `${summary.target.toUpperCase()} tile` : "tile"),
  ]);
  const file = [
    profiles.length > 1 ? menu("File", names, profile.number, chooseFile) : h("h1", {}, profile.name),
    badges.map((badge) => h("span", { class: "badge" }, badge)),
  ];
  const brand = h("span", { class: "brand" }, "Tilewright");
  return h("div", { class: "title" }, brand, state.view.needs !== "rivals" && file, selection());
}

function selection() {
  const chip = (key, label) =>
    state[key] !== null && button(`${label}${state[key]}`, () => update({ [key]: null }), { title: "Clear" });
  const chips = present([chip("superstep", "Superstep "), chip("operation", ""), chip("tile", "Tile ")]);
  return h("div", { class: "selection" }, chips.length ? [soft("Selected"), chips] : null);
}

function tabs() {
  const tab = (view) =>
    h("a", { href: anchorOf(view), "aria-current": view === state.view && "page" }, view.name);
  return h("nav", {}, offered().map(tab));
}

/** Draws everything anew, and then puts the focus and the scroll positions back. */
function render() {
  const focusable = () => [...document.querySelectorAll("a, button, select, [tabindex]")];
  const after = focusable().reverse().indexOf(document.activeElement);
  const scrolled = [...main.querySelectorAll(".scroller")].map((x) => [x.id, x.scrollLeft, x.scrollTop]);
  const [top, sameView] = [scrollY, shown.view === state.view];
  const selected = JSON.stringify([state.superstep, state.operation]);

  tooltip(null, null);
  header.replaceChildren(title(), tabs());
  main.replaceChildren(...present([state.view.draw(state.profile)]));
  main.querySelectorAll("canvas").forEach((canvas) => canvas.repaint());
  main.querySelectorAll(".graph").forEach((graph) => graph.showStart());

  for (const [id, left, top] of sameView ? scrolled : []) document.getElementById(id)?.scrollTo(left, top);
  if (!sameView || selected !== shown.selection) main.querySelectorAll(".scroller").forEach(revealSelected);
  scrollTo(0, sameView ? top : 0);
  const again = sameView
    ? focusable().reverse()[after]
    : after >= 0 && header.querySelector("[aria-current]");
  if (again) again.focus({ preventScroll: true });
  shown = { view: state.view, selection: selected };
}

function revealSelected(scroller) {
  const frame = scroller.getBoundingClientRect();
  const boxes = [...scroller.querySelectorAll(".selected")].map((element) => element.getBoundingClientRect());
  if (!boxes.length || boxes.some((box) => box.top >= frame.top + 24 && box.bottom <= frame.bottom)) return;
  const [first] = boxes;
  scroller.scrollTop += first.top - frame.top - frame.height / 4;
  if (scroller.matches(".graph"))
    scroller.scrollLeft += first.left - frame.left - (frame.width - first.width) / 2;
}

const data = await loadData();
for (const profile of data.profiles) profile.rivals = data.profiles.length > 1;
Object.assign(state, data, { profile: data.profiles[0] });
onChange(render);
addEventListener("hashchange", followAddress);
addEventListener("resize", () => main.querySelectorAll("canvas").forEach((canvas) => canvas.repaint()));
addEventListener(
  "keydown",
  ({ key }) => key === "Escape" && update({ superstep: null, operation: null, tile: null }),
);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
followAddress();
