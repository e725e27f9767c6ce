// A map of the die, with each tile shaded by one figure.

import { bar, box, canvas, palette, rgb } from "charts";
import { card, choice, columns, facts, h } from "dom";
import { bytes, count, largest, range } from "format";
import { occupancyOf } from "occupancy";
import { hasSelection, isLit, isStepSelected, selectTile, setter, settingsOf, state } from "state";
import { number, picture, table } from "table";

const ACROSS = 64; // a physical id is 64 × row + column
const DIE = 1472; // tiles that have a place on the die
const GROUP = 4; // columns that share a stretch of the fabric
const GAP = 5; // pixels between groups

/** `add(totals, step, detail, runs)` adds one superstep to each tile's figure. */
const METRICS = {
  Compute: { colour: "compute", unit: "cycles in kernels", add: addCompute },
  Waiting: { colour: "barrier", unit: "cycles waiting for other tiles", of: waiting },
  Exchange: { colour: "exchange", unit: "cycles in its rows", add: addTable("rows") },
  Sent: { colour: "exchange", unit: "in all", format: bytes, add: addTable("sent") },
  Received: { colour: "exchange", unit: "in all", format: bytes, add: addTable("received") },
  Memory: {
    colour: "temporary",
    unit: "in use at its fullest",
    format: bytes,
    of: (profile) => occupancyOf(profile).peaks(shownSteps(profile)),
  },
  "Last to arrive": { colour: "barrier", unit: "barriers reached last", of: lateness },
};

const shownSteps = (profile) =>
  profile.barriers.steps.filter((step) => !hasSelection() || isStepSelected(step.number));

function addCompute(totals, step, detail, runs) {
  for (const batch of detail.batches) {
    if (isLit(step.number, batch.operation))
      batch.cycles.forEach((cycles, tile) => (totals[tile] += runs * cycles));
  }
}

function addTable(name) {
  return (totals, _, detail, runs) =>
    detail[name]?.forEach((amount, tile) => (totals[tile] += runs * amount));
}

function waiting({ timeline, barriers }) {
  const totals = new Float64Array(barriers.tiles);
  for (const lap of timeline.laps) {
    const { batches, rows } = timeline.steps[lap.superstep];
    if (!rows || (hasSelection() && !isStepSelected(lap.superstep))) continue;
    timeline.patterns[lap.pattern].forEach(
      (begins, tile) => (totals[tile] += lap.entry - lap.origin - begins),
    );
    for (const batch of batches) batch.cycles.forEach((cycles, tile) => (totals[tile] -= cycles));
  }
  return totals;
}

/** A report file names the last tile of a loop's first iteration only. */
function lateness(profile) {
  const totals = new Float64Array(profile.barriers.tiles);
  const shown = new Set(shownSteps(profile));
  for (const lap of profile.laps) {
    const step = profile.steps.get(lap.superstep);
    if (shown.has(step) && step.record.exchange) totals[lap.lateTile ?? step.lateTile] += 1;
  }
  return totals;
}

function measure(profile, metric) {
  if (metric.of) return metric.of(profile);
  const totals = new Float64Array(profile.barriers.tiles);
  for (const step of shownSteps(profile))
    metric.add(totals, step, profile.timeline.steps[step.number], step.record.iterations);
  return totals;
}

export function chipView(profile) {
  const names = profile.timeline ? Object.keys(METRICS) : ["Last to arrive"];
  const own = settingsOf("chip", { metric: "Waiting" });
  const name = names.includes(own.metric) ? own.metric : names[0];
  const { unit, format = count, colour: hue } = METRICS[name];
  const values = measure(profile, METRICS[name]);
  const [least, most] = [Math.min(...values), largest(values)];
  const scope = state.operation ?? (hasSelection() ? `superstep ${state.superstep}` : "the whole run");
  const shade = shader(hue);
  const ramp = h("i", {
    class: "ramp",
    style: `background:linear-gradient(90deg,${[0, 0.5, 1].map(shade)})`,
  });
  const ranked = range(values.length).sort((a, b) => values[b] - values[a]);
  const listing = table(
    "tile-table",
    ranked.slice(0, 8),
    [
      number("Tile", (tile) => tile, String),
      number("Physical", (tile) => state.physicalIds[tile], String),
      number(name, (tile) => values[tile], format),
      picture((tile) => bar([[hue, values[tile]]], most)),
    ],
    { selected: (tile) => tile === state.tile, choose: selectTile },
  );
  const tile = state.tile !== null && state.tile < values.length ? state.tile : ranked[0];
  const figure = (each) => [
    each,
    `${(METRICS[each].format ?? count)(measure(profile, METRICS[each])[tile])} ${METRICS[each].unit}`,
  ];
  return [
    card(
      {
        title: `The chip, over ${scope}`,
        note:
          "Tiles lie as their physical ids do, in 23 rows." +
          (values.length < state.physicalIds.length ? " Dots are tiles that are not used." : "") +
          (values.length > DIE ? " The tiles that an IPU21 lacks follow in order." : ""),
        controls: choice(names, name, setter(own, "metric")),
      },
      dieMap(values, shade, [least, most], (tile) => `${format(values[tile])} ${unit}`),
      h("div", { class: "legend" }, h("span", {}, format(least), ramp, `${format(most)} ${unit}`)),
    ),
    columns(
      card({ title: "The tiles with the most" }, listing),
      card({ title: `Tile ${tile}` }, facts(...names.map(figure))),
    ),
  ];
}

/** From 0 to 1, a colour from the page's ground, through the hue, and on towards its ink. */
function shader(hue) {
  const [ground, full, ink] = ["waiting", hue, "ink"].map(rgb);
  const mix = (a, b, share) => `rgb(${a.map((low, i) => low + share * (b[i] - low))})`;
  return (share) => (share < 0.5 ? mix(ground, full, 2 * share) : mix(full, ink, 1.2 * (share - 0.5)));
}

function dieMap(values, shade, [least, most], describe) {
  const places = Math.max(DIE, values.length);
  const rows = Math.ceil(places / ACROSS);
  const pitchAt = (width) => (width - GAP * (ACROSS / GROUP - 1)) / ACROSS;
  const cornerOf = (tile, pitch) => {
    const [row, column] = [Math.floor(state.physicalIds[tile] / ACROSS), state.physicalIds[tile] % ACROSS];
    return [column * pitch + GAP * Math.floor(column / GROUP), row * pitch + 2];
  };
  function draw(pen, width) {
    const [pitch, ink] = [pitchAt(width), palette("line", "bad")];
    range(places).forEach((tile) => {
      const [x, y] = cornerOf(tile, pitch);
      const share = most > least ? (values[tile] - least) / (most - least) : Math.sign(most) / 2;
      const strength = values[tile] > least ? 0.06 + 0.94 * share : share;
      if (tile < values.length) box(pen, shade(strength), x, y, pitch - 1, pitch - 1);
      else box(pen, ink.line, x + pitch / 2 - 1.5, y + pitch / 2 - 1.5, 2, 2);
    });
    if (state.tile === null) return;
    Object.assign(pen, { strokeStyle: ink.bad, lineWidth: 3 });
    pen.strokeRect(...cornerOf(state.tile, pitch), pitch - 1, pitch - 1);
  }
  function find(x, y, width) {
    const pitch = pitchAt(width);
    const inside = ([left, top]) => x >= left && x < left + pitch && y >= top && y < top + pitch;
    const tile = range(values.length).find((tile) => inside(cornerOf(tile, pitch)));
    if (tile === undefined) return null;
    return {
      lines: [`Tile ${tile} (physical ${state.physicalIds[tile]})`, describe(tile)],
      choose: () => selectTile(tile),
    };
  }
  return canvas({
    id: "die",
    label: "A map of the chip",
    height: (width) => rows * pitchAt(width) + 4,
    draw,
    find,
  });
}
