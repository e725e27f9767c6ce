// The timeline's frame: its window of cycles and tiles, the ways to move it, and the strips above the tiles.
//
// What fills the frame is a *body*: every tile of a Program (raster.js), or a report file's kernels (lanes.js).

import { adjust, integer, settle, span, spanText } from "address";
import { stepCard } from "barriers";
import { describe } from "calls";
import { box, canvas, colour, legend, palette, write } from "charts";
import { loopOf, nameOf, timingOf } from "data";
import { button, card, h } from "dom";
import { clamp, count, largest, ticks } from "format";
import { followGestures, movingKeys, within, zoomed } from "gestures";
import { kernelLanes } from "lanes";
import { selectionCard } from "operations";
import { pickedCall, pickingKeys } from "picking";
import { tileRaster } from "raster";
import { hasSelection, isStepSelected, selectStep, selectedStep, state } from "state";

const AXIS = 20; // pixels high
const STRIP = 22;
const TOP = AXIS + STRIP + 4;
const FEWEST_CYCLES = 50;

export function timelineView(profile) {
  const { laps } = profile;
  if (!laps.length) return card({ title: "Timeline", note: "This program has nothing to run." });
  const body = (profile.timeline ? tileRaster : kernelLanes)(profile);
  const end = largest(laps, (lap) => lap.exit);
  const whole = [profile.timeline ? 0 : laps[0].origin, Math.max(end, laps[0].origin + 1)];
  const allRows = [0, body.rows];
  const iteration = firstIteration(profile);
  if (!span("cycles"))
    settle({ cycles: spanText(within(openingWindow(profile, iteration ?? whole), whole, FEWEST_CYCLES)) });

  const view = {};
  const status = h("span", { id: "timeline-window", class: "soft" });
  function setWindow(cycles, rows) {
    view.cycles = within(cycles, whole, FEWEST_CYCLES);
    view.rows = within(rows, allRows, body.fewestRows);
    status.textContent = `Cycles ${count(view.cycles[0])} to ${count(view.cycles[1])}${body.describe(view.rows)}`;
  }
  let frame = 0;
  function show({ cycles = view.cycles, rows = view.rows }) {
    setWindow(cycles, rows);
    const allShown = view.rows[1] - view.rows[0] >= body.rows;
    adjust({ cycles: spanText(view.cycles), tiles: allShown ? null : spanText(view.rows) });
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => [chart, overview].forEach((each) => each.repaint()));
  }
  setWindow(span("cycles") ?? whole, span("tiles") ?? allRows);

  const keys = { ...movingKeys(view, show), ...(profile.calls && pickingKeys(profile, view)) };
  const chart = mainCanvas(profile, body, view, keys);
  const overview = overviewCanvas(profile, whole, view, (cycles) => show({ cycles }));
  followGestures(chart, { left: body.gutter, top: TOP + body.header }, view, show);

  const showSelection = () =>
    show({
      cycles: zoomed(spanOf(selectedRun(profile, view.cycles)), 1.15),
      rows: state.tile === null ? view.rows : [state.tile - 12, state.tile + 12],
    });
  const controls = [
    status,
    button("+", () => show({ cycles: zoomed(view.cycles, 0.5) }), { "aria-label": "Zoom in" }),
    button("−", () => show({ cycles: zoomed(view.cycles, 2) }), { "aria-label": "Zoom out" }),
    button("Whole run", () => show({ cycles: whole, rows: allRows })),
    iteration && button("One iteration", () => show({ cycles: iteration, rows: allRows })),
    button("Selection", showSelection, { disabled: !selectedRun(profile, whole).length }),
  ];
  const title = `Timeline, ${timingOf(profile)}`;
  return [
    card(
      { title, controls },
      overview,
      chart,
      reading(profile),
      legend(body.legend),
      h("p", { class: "note" }, body.hint),
    ),
    selectedStep() ? stepCard(profile, selectedStep()) : hasSelection() && selectionCard(profile),
  ];
}

/** The picked call in words. */
function reading(profile) {
  const picked = pickedCall(profile);
  const lines = picked && describe(profile, picked.lap, state.tile, picked.interval);
  return h("p", { id: "timeline-reading", role: "status" }, lines && `${lines.join(". ")}.`);
}

const spanOf = (laps) => [laps[0].origin, laps.at(-1).exit];

/** The cycles of the longest loop's first iteration. A report file has no other. */
function firstIteration(profile) {
  const piece = loopOf(profile)?.pieces[0];
  if (!piece) return undefined;
  const numbers = new Set(piece.steps.map((step) => step.number));
  const laps = profile.laps.filter((lap) => numbers.has(lap.superstep));
  return spanOf(profile.timeline ? laps.slice(0, laps.length / piece.iterations) : laps);
}

/** The usual window, unless the selection lies outside it. */
function openingWindow(profile, usual) {
  const chosen = selectedRun(profile, usual);
  const hidden = chosen.length && !chosen.some((lap) => lap.exit > usual[0] && lap.origin < usual[1]);
  return hidden ? zoomed(spanOf(chosen), 3) : usual;
}

/** The selection's laps in one run: the run that was clicked, or else the first from the start of a window. */
function selectedRun({ laps }, [low]) {
  const all = laps.filter((lap) => isStepSelected(lap.superstep));
  const clicked = all.filter((lap) => lap.run === integer("run"));
  const from = [clicked, all.filter((lap) => lap.exit > low), all].find((some) => some.length) ?? [];
  const again = from.findIndex((lap, i) => i > 0 && lap.superstep <= from[i - 1].superstep);
  return again < 0 ? from : from.slice(0, again);
}

function mainCanvas(profile, body, view, keys) {
  const height = () => TOP + body.height(innerHeight - 360);
  const frameAt = (width) => {
    const [low, high] = view.cycles;
    const scale = (width - body.gutter) / (high - low);
    return {
      left: body.gutter,
      top: TOP,
      width: width - body.gutter,
      height: height() - TOP,
      rows: view.rows,
      laps: profile.laps.filter((lap) => lap.exit > low && lap.origin < high),
      x: (cycle) => clamp(body.gutter + (cycle - low) * scale, body.gutter, width),
      cycleAt: (x) => low + (x - body.gutter) / scale,
    };
  };
  function draw(pen, width) {
    const frame = frameAt(width);
    const ink = palette("soft", "line");
    for (const cycle of ticks(...view.cycles, frame.width / 120)) {
      box(pen, ink.line, Math.round(frame.x(cycle)), 4, 1, AXIS - 4);
      if (frame.x(cycle) < width - 70) write(pen, ink.soft, count(cycle), frame.x(cycle) + 5, 11);
    }
    drawStrip(pen, profile, frame);
    body.draw(pen, frame);
  }
  function find(x, y, width) {
    const frame = frameAt(width);
    const cycle = frame.cycleAt(x);
    if (x < body.gutter) return null;
    if (y >= TOP + body.header) return body.find(frame, cycle, y);
    const lap = frame.laps.find((lap) => lap.began <= cycle && cycle < lap.exit);
    const lines = lap && [
      `Superstep ${lap.superstep}: ${nameOf(profile.steps.get(lap.superstep).operation)}`,
      `${count(lap.exit - lap.began)} cycles`,
    ];
    return lap && { lines, choose: () => selectStep(lap.superstep, { run: lap.run }) };
  }
  return canvas({ id: "timeline", label: "The timeline", height, draw, find, keys });
}

/** Runs of supersteps that work mostly for one operation, by its name. */
function drawStrip(pen, profile, frame) {
  const ink = palette("waiting", "chosen", "accent", "ink");
  const runs = [];
  for (const lap of frame.laps) {
    const [name, selected] = [profile.steps.get(lap.superstep).operation, isStepSelected(lap.superstep)];
    const last = runs.at(-1);
    if (last?.name === name && last.selected === selected && lap.began - last.exit < 1) last.exit = lap.exit;
    else runs.push({ name, selected, began: lap.began, exit: lap.exit });
  }
  for (const { name, selected, began, exit } of runs) {
    const [x, width] = [frame.x(began), frame.x(exit) - frame.x(began)];
    box(pen, selected ? ink.accent : ink.waiting, x, AXIS, width > 3 ? width - 1 : width, STRIP);
    write(pen, selected ? colour("card") : ink.ink, name, x + width / 2, AXIS + STRIP / 2 + 1, {
      align: "center",
      room: width - 6,
    });
  }
}

/** The whole run, with the window marked on it. A click moves the window there. */
function overviewCanvas(profile, [first, last], view, show) {
  function draw(pen, width, height) {
    const x = (cycle) => 1 + ((cycle - first) / (last - first)) * (width - 2);
    const ink = palette("compute", "exchange", "accent", "card");
    for (const lap of profile.laps) {
      pen.globalAlpha = !hasSelection() || isStepSelected(lap.superstep) ? 0.9 : 0.25;
      box(pen, ink.compute, x(lap.began), 8, x(lap.entry) - x(lap.began), height - 16);
      box(pen, ink.exchange, x(lap.entry), 8, x(lap.exit) - x(lap.entry), height - 16);
    }
    const [left, right] = view.cycles.map(x);
    pen.globalAlpha = 0.55;
    box(pen, ink.card, 0, 0, left, height);
    box(pen, ink.card, right, 0, width - right, height);
    Object.assign(pen, { globalAlpha: 1, strokeStyle: ink.accent, lineWidth: 2 });
    pen.strokeRect(left, 5, Math.max(right - left, 1), height - 10);
  }
  function find(x, _, width) {
    const [cycle, half] = [first + (x / width) * (last - first), (view.cycles[1] - view.cycles[0]) / 2];
    return { lines: [`Go to cycle ${count(cycle)}`], choose: () => show([cycle - half, cycle + half]) };
  }
  return canvas({ id: "overview", label: "The whole run", height: 30, draw, find });
}
