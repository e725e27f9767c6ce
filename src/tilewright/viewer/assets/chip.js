// A map of the die, with each tile shaded by one figure.

import { option, setter } from "address";
import { BARRIER, EXCHANGE, HOST, callsOf, startOf, walk } from "calls";
import { bar, box, canvas, palette, rgb } from "charts";
import { card, choice, columns, facts, h } from "dom";
import { bytes, count, largest, percent, range, sum } from "format";
import { occupancyOf } from "occupancy";
import {
  hasSelection,
  isExchangeLit,
  isLit,
  isStepSelected,
  selectTile,
  selectedStep,
  selectionPhrase,
  state,
} from "state";
import { amount, number, picture, table, word } from "table";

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
  const lit = detail.kinds.map((work) => isLit(step.number, work));
  for (let tile = 0; tile < totals.length; tile++) {
    for (let call = detail.first[tile]; call < detail.first[tile + 1]; call++)
      if (lit[detail.kind[call]]) totals[tile] += runs * detail.cycles[call];
  }
}

function addTable(name) {
  return (totals, step, detail, runs) => {
    if (isExchangeLit(step.number)) detail[name]?.forEach((amount, tile) => (totals[tile] += runs * amount));
  };
}

function waiting(profile) {
  const totals = new Float64Array(profile.barriers.tiles);
  for (const step of shownSteps(profile)) {
    const { first, cycles, rows } = callsOf(profile, step.number);
    for (let tile = 0; rows && tile < totals.length; tile++) {
      let work = 0;
      for (let call = first[tile]; call < first[tile + 1]; call++) work += cycles[call];
      for (const lap of step.laps) totals[tile] += lap.entry - startOf(profile, lap, tile) - work;
    }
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
    metric.add(totals, step, callsOf(profile, step.number), step.record.iterations);
  return totals;
}

/** What a figure covers, in words. Memory is a peak, and the other figures are sums. */
function scopeOf(profile, name) {
  if (!hasSelection()) return "the whole run";
  const repeats =
    profile.timeline && name !== "Memory" && shownSteps(profile).some((step) => step.laps.length > 1);
  if (!repeats) return selectionPhrase();
  return `all ${selectedStep() ? `${selectedStep().laps.length} ` : ""}runs of ${selectionPhrase()}`;
}

export function chipView(profile) {
  const names = profile.timeline ? Object.keys(METRICS) : ["Last to arrive"];
  const name = option("metric", names, profile.timeline ? "Waiting" : names[0]);
  const { unit, format = count, colour: hue } = METRICS[name];
  const values = measure(profile, METRICS[name]);
  const [least, most] = [Math.min(...values), largest(values)];
  const shade = shader(hue);
  const ramp = h("i", {
    class: "ramp",
    style: `background:linear-gradient(90deg,${[0, 0.5, 1].map(shade)})`,
  });
  const ranked = range(values.length).sort((a, b) => values[b] - values[a]);
  const listing = table(
    "tile-table",
    ranked,
    [
      number("Tile", (tile) => tile, String),
      number("Physical", (tile) => state.physicalIds[tile], String),
      number(name, (tile) => values[tile], format),
      picture((tile) => bar([[hue, values[tile]]], most)),
    ],
    { selected: (tile) => tile === state.tile, choose: toggleTile, limit: 8, height: "short" },
  );
  const tile = state.tile ?? ranked[0];
  const figure = (each) => [
    each,
    `${(METRICS[each].format ?? count)(measure(profile, METRICS[each])[tile])} ${METRICS[each].unit}`,
  ];
  return [
    card(
      {
        title: `The chip, over ${scopeOf(profile, name)}`,
        note:
          "Tiles lie as their physical ids do, in 23 rows. Click one, or move with the arrow keys." +
          (values.length < DIE ? " Dots are tiles that are not used." : "") +
          (values.length > DIE ? " The tiles that an IPU21 lacks follow in order." : ""),
        controls: choice(names, name, setter("metric")),
      },
      dieMap(values, tile, shade, [least, most], (tile) => `${format(values[tile])} ${unit}`),
      h("div", { class: "legend" }, h("span", {}, format(least), ramp, `${format(most)} ${unit}`)),
    ),
    columns(
      card({ title: "The tiles with the most" }, listing),
      card(
        { title: `Tile ${tile}` },
        facts(...names.map(figure)),
        profile.calls && !hasSelection() && tileTime(profile, tile),
      ),
    ),
  ];
}

const toggleTile = (tile) => selectTile(tile === state.tile ? null : tile);

/** Where every cycle of the run goes, on one tile. */
function tileTime(profile, tile) {
  const uses = {
    Kernels: 0,
    Waiting: 0,
    Barriers: 0,
    Exchange: 0,
    "Reading from the host": 0,
    "Loops' own code": 0,
    "Finished early": 0,
  };
  let clock = 0;
  for (const lap of profile.laps) {
    uses["Loops' own code"] += startOf(profile, lap, tile) - clock;
    clock = startOf(profile, lap, tile);
    walk(profile, lap, tile, (activity, start, end) => {
      uses.Waiting += start - clock;
      uses[
        { [BARRIER]: "Barriers", [EXCHANGE]: "Exchange", [HOST]: "Reading from the host" }[activity] ??
          "Kernels"
      ] += end - start;
      clock = end;
    });
  }
  uses["Finished early"] = largest(profile.laps, (lap) => lap.exit) - clock;
  const whole = sum(Object.values(uses));
  const columns = [
    word("Its time", ([name]) => name),
    amount("Cycles", ([, cycles]) => cycles),
    number("Share", ([, cycles]) => cycles / whole, percent),
  ];
  return table(
    "tile-time",
    Object.entries(uses).filter(([, cycles]) => cycles),
    columns,
    { search: false },
  );
}

/** From 0 to 1, a colour from the page's ground, through the hue, and on towards its ink. */
function shader(hue) {
  const [ground, full, ink] = ["waiting", hue, "ink"].map(rgb);
  const mix = (a, b, share) => `rgb(${a.map((low, i) => low + share * (b[i] - low))})`;
  return (share) => (share < 0.5 ? mix(ground, full, 2 * share) : mix(full, ink, 1.2 * (share - 0.5)));
}

function dieMap(values, present, shade, [least, most], describe) {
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
      choose: () => toggleTile(tile),
    };
  }
  /** Selects the nearest tile in use in one direction, or first the tile that is described. */
  const move = (step) => () => {
    if (state.tile === null) return selectTile(present);
    for (let id = state.physicalIds[present] + step; id >= 0 && id < rows * ACROSS; id += step) {
      const tile = state.physicalIds.indexOf(id);
      if (tile >= 0 && tile < values.length) return selectTile(tile);
    }
  };
  const upAndDown = { ArrowUp: move(-ACROSS), ArrowDown: move(ACROSS) }; // otherwise they scroll the page
  return canvas({
    id: "die",
    keys: { ArrowLeft: move(-1), ArrowRight: move(1), ...(state.tile !== null && upAndDown) },
    label: "A map of the chip",
    height: (width) => rows * pitchAt(width) + 4,
    draw,
    find,
  });
}
