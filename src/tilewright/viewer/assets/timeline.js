// The timeline's frame: its window of cycles and tiles, the ways to move it, and the strips above the tiles.
//
// What fills the frame is a *body*: every tile of a Program (raster.js), or a report file's kernels (lanes.js).

import { stepCard } from "barriers";
import { box, canvas, colour, legend, palette, write } from "charts";
import { loopOf, nameOf, timingOf } from "data";
import { button, card, h } from "dom";
import { clamp, count, largest, ticks } from "format";
import { kernelLanes } from "lanes";
import { operationCard } from "operations";
import { tileRaster } from "raster";
import { hasSelection, isStepSelected, selectStep, selectedStep, settingsOf, state } from "state";

const AXIS = 20; // pixels high
const STRIP = 22;
const TOP = AXIS + STRIP + 4;
const FEWEST_CYCLES = 50;

export function timelineView(profile) {
  const { laps } = profile;
  if (!laps.length) return card({ title: "Timeline", note: "This program has nothing to run." });
  const body = (profile.timeline ? tileRaster : kernelLanes)(profile);
  const whole = [
    laps[0].origin,
    Math.max(
      largest(laps, (lap) => lap.exit),
      laps[0].origin + 1,
    ),
  ];
  const loop = loopOf(profile);
  const iteration =
    loop.length && spanOf(loop.map((step) => laps.find((lap) => lap.superstep === step.number)));
  const view = settingsOf(`timeline ${profile.number}`, { cycles: iteration || whole, rows: [0, body.rows] });

  const chosen = selectedRun(profile, view);
  if (chosen.length && !chosen.some((lap) => lap.exit > view.cycles[0] && lap.origin < view.cycles[1])) {
    view.cycles = within(zoomed(spanOf(chosen), 3), whole, FEWEST_CYCLES); // it was selected in another view
  }

  const chart = mainCanvas(profile, body, view);
  const overview = overviewCanvas(profile, whole, view, (cycles) => show({ cycles }));
  const status = h("span", { id: "timeline-window", class: "soft" });
  const describe = () =>
    (status.textContent = `Cycles ${count(view.cycles[0])} to ${count(view.cycles[1])}${body.describe(view.rows)}`);
  let frame = 0;
  function show({ cycles = view.cycles, rows = view.rows }) {
    view.cycles = within(cycles, whole, FEWEST_CYCLES);
    view.rows = within(rows, [0, body.rows], body.fewestRows);
    describe();
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => [chart, overview].forEach((each) => each.repaint()));
  }
  listen(chart, body, view, show);
  describe();

  const controls = [
    status,
    button("+", () => show({ cycles: zoomed(view.cycles, 0.5) }), { "aria-label": "Zoom in" }),
    button("−", () => show({ cycles: zoomed(view.cycles, 2) }), { "aria-label": "Zoom out" }),
    button("Whole run", () => show({ cycles: whole, rows: [0, body.rows] })),
    iteration && button("One iteration", () => show({ cycles: iteration, rows: [0, body.rows] })),
    button("Selection", () => show({ cycles: zoomed(spanOf(chosen), 1.15), rows: body.around(state.tile) }), {
      disabled: !chosen.length,
    }),
  ];
  return [
    card(
      { title: `Timeline, ${timingOf(profile)}`, controls },
      overview,
      chart,
      h("div", { class: "heading" }, legend(body.legend), h("span", { class: "note" }, body.hint)),
    ),
    selectedStep() ? stepCard(selectedStep()) : state.operation !== null && operationCard(profile),
  ];
}

const spanOf = (laps) => [laps[0].origin, laps.at(-1).exit];

/** The selection's laps in the iteration that is on screen, or else in its first. */
function selectedRun({ laps }, view) {
  const all = laps.filter((lap) => isStepSelected(lap.superstep));
  const later = all.filter((lap) => lap.exit > view.cycles[0]);
  const from = later.length ? later : all;
  const again = from.findIndex((lap, i) => i > 0 && lap.superstep <= from[i - 1].superstep);
  return again < 0 ? from : from.slice(0, again);
}

/** Scaled about the point that lies `share` of the way along. */
function zoomed([low, high], factor, share = 0.5) {
  const fixed = low + share * (high - low);
  return [fixed - (fixed - low) * factor, fixed + (high - fixed) * factor];
}

const shifted = ([low, high], share) => [low + share * (high - low), high + share * (high - low)];

function within([low, high], [first, last], shortest) {
  const length = Math.min(Math.max(high - low, shortest), last - first);
  const start = clamp((low + high - length) / 2, first, last - length);
  return [start, start + length];
}

function listen(chart, body, view, show) {
  const across = (x) => x / (chart.clientWidth - body.gutter);
  const down = (y) => y / (chart.clientHeight - TOP - body.header);
  chart.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
      const factor = Math.exp(clamp(dy || dx, -300, 300) / 400);
      if (event.shiftKey)
        show({ rows: zoomed(view.rows, factor, clamp(down(event.offsetY - TOP - body.header), 0, 1)) });
      else if (Math.abs(dx) > Math.abs(dy)) show({ cycles: shifted(view.cycles, across(dx)) });
      else show({ cycles: zoomed(view.cycles, factor, clamp(across(event.offsetX - body.gutter), 0, 1)) });
    },
    { passive: false },
  );

  let grip = null;
  chart.addEventListener("pointerdown", (event) => {
    grip = { x: event.clientX, y: event.clientY, ...view };
    chart.dragged = false;
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("lostpointercapture", () => (grip = null));
  chart.addEventListener("pointermove", (event) => {
    if (!grip) return;
    const [dx, dy] = [grip.x - event.clientX, grip.y - event.clientY];
    chart.dragged ||= Math.hypot(dx, dy) > 4;
    if (chart.dragged) show({ cycles: shifted(grip.cycles, across(dx)), rows: shifted(grip.rows, down(dy)) });
  });

  chart.tabIndex = 0;
  chart.addEventListener("keydown", (event) => {
    const moves = {
      "+": { cycles: zoomed(view.cycles, 0.7) },
      "-": { cycles: zoomed(view.cycles, 1 / 0.7) },
      ArrowLeft: { cycles: shifted(view.cycles, -0.15) },
      ArrowRight: { cycles: shifted(view.cycles, 0.15) },
      ArrowUp: { rows: shifted(view.rows, -0.15) },
      ArrowDown: { rows: shifted(view.rows, 0.15) },
    };
    if (!moves[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    show(moves[event.key]);
  });
}

function mainCanvas(profile, body, view) {
  const height = () => TOP + body.height(innerHeight - 330);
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
    return lap && { lines, choose: () => selectStep(lap.superstep) };
  }
  return canvas({
    id: "timeline",
    label: "The timeline. Plus and minus zoom, and the arrows pan.",
    height,
    draw,
    find,
  });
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
