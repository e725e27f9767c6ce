// The list of views, and drawing the one that the address names.

import { follow, go, setting, settle } from "address";
import { assemblyView } from "assembly";
import { barriersView } from "barriers";
import { chipView } from "chip";
import { comparedProfiles, compareView } from "compare";
import { costsView } from "costs";
import { load, readCatalogue } from "data";
import { card, h, present, tooltip } from "dom";
import { rememberPlace, revealSelected } from "focus";
import { fp8View } from "fp8";
import { header, refreshTabs } from "header";
import { memoryView } from "memory";
import { operationsView } from "operations";
import { opportunitiesView, planView } from "plan";
import { stagingView } from "staging";
import { NO_SELECTION, enter, state } from "state";
import { summaryView } from "summary";
import { systemView } from "system";
import { timelineView } from "timeline";

/** Each view, with the parts of a profile of which it needs one. */
const VIEWS = [
  { name: "Summary", needs: "barriers", draw: summaryView },
  { name: "System", needs: "system", draw: systemView },
  { name: "Timeline", needs: "barriers", draw: timelineView, hasTiles: true },
  { name: "Barriers", needs: "barriers", draw: barriersView },
  { name: "Chip", needs: "barriers", draw: chipView, hasTiles: true },
  { name: "Memory", needs: "memory", draw: memoryView, hasTiles: true },
  { name: "Operations", needs: "barriers path", draw: operationsView },
  { name: "Assembly", needs: "listings", draw: assemblyView },
  { name: "Plan", needs: "plan", draw: planView },
  { name: "Staging", needs: "staging", draw: stagingView },
  { name: "Costs", needs: "costs", draw: costsView },
  { name: "Opportunities", needs: "opportunities", draw: opportunitiesView },
  { name: "FP8", needs: "fp8", draw: fp8View },
];
const COMPARE = { name: "Compare", draw: compareView };

const main = document.querySelector("main");
const repaint = () => main.querySelectorAll("canvas").forEach((canvas) => canvas.repaint());
let shown = {};

/** The profile that the address names. It is undefined if the address is of another page. */
function addressedProfile() {
  return state.profiles.find((profile) =>
    ["file", "entry", "chip"].every((key) => [null, `${profile[key]}`].includes(setting(key))),
  );
}

async function redraw() {
  const addressed = addressedProfile();
  const profile = addressed ?? state.profiles[0];
  const views = VIEWS.filter((view) => view.needs.split(" ").some((part) => part in profile.parts));
  if (state.profiles.length > 1) views.push(COMPARE);
  const view = views.find((view) => view.name.toLowerCase() === setting("view")) ?? views[0];

  const needed = [profile, ...(view === COMPARE ? comparedProfiles(profile) : [])];
  if (needed.some((each) => !each.steps)) {
    main.setAttribute("aria-busy", "true");
    await Promise.all(needed.map(load));
    return redraw(); // the address may have changed meanwhile
  }
  if (setting("view") !== view.name.toLowerCase()) settle({ view: view.name.toLowerCase() });
  main.removeAttribute("aria-busy");
  enter(profile);
  render(views, view, addressed);
}

/** Says that one of several chips is shown by itself. */
function ownClockNote({ system, chip }, view) {
  if (chip === null || !(system?.chips.length > 1) || ["System", "Compare"].includes(view.name)) return null;
  const alike = system.chips.filter((each) => each.like === system.chips[chip].like).length;
  const shared = alike > 1 ? ` ${alike} chips run this program.` : "";
  const text = `This is chip ${chip} by itself, where a link phase is only a barrier. System adds the links and the waits.`;
  return h("p", { class: "note banner" }, text + shared);
}

function render(views, view, addressed) {
  const { profile } = state;
  const restorePlace = rememberPlace();
  const sameView = shown.view === view && shown.profile === profile;
  const selection = JSON.stringify([state.selected, state.tile]);
  const stray = !addressed && {
    title: "This link is for a file, entry point or chip that the page does not have",
    note: `The page shows ${profile.name} in its place.`,
  };

  tooltip(null, null);
  document.querySelector("header").replaceChildren(...header(views, view));
  main.replaceChildren(...present([stray && card(stray), ownClockNote(profile, view), view.draw(profile)]));
  repaint();
  main.querySelectorAll(".graph").forEach((graph) => graph.showStart());
  restorePlace(sameView);
  if (!sameView || selection !== shown.selection) main.querySelectorAll(".scroller").forEach(revealSelected);
  shown = { view, profile, selection };
}

/** A view's chart may have `keys`, a handler for each by name. They work wherever the focus is, but in a field. */
function pressKey(event) {
  const taken = event.target.matches(event.key.startsWith("Arrow") ? "input, select" : "input");
  if (taken || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") return go(NO_SELECTION);
  const chart = [...main.querySelectorAll("canvas")].find((canvas) => canvas.keys);
  const name = event.shiftKey && event.key.startsWith("Arrow") ? `Shift+${event.key}` : event.key;
  if (!chart?.keys[name]) return;
  event.preventDefault();
  chart.keys[name]();
}

Object.assign(state, readCatalogue());
addEventListener("resize", repaint);
addEventListener("keydown", pressKey);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
follow({ redraw, adjusted: refreshTabs });
