// The timeline's body for a Program: every tile, pixel by pixel.
//
// A pixel may cover many tiles and many calls. Its colour is the exact mean of what happens in it, which is
// found by adding each interval's two ends to a table of differences, and then summing along the row.

import { ACTIVITIES, EXCHANGE, HOST, OTHER, PRODUCT, describe, intervalsOf, startOf, walk } from "calls";
import { box, palette, rgb, write } from "charts";
import { clamp, count, ticks } from "format";
import { WAITING, pickedCall } from "picking";
import { isExchangeLit, isLit, selectStep, state } from "state";

const DIMMED = 0.22; // the strength of what lies outside the selection
const HEADER = 52; // pixels for the chart of how many tiles are busy
const DIVIDED = 4; // a tile's row has a line between its calls from this many pixels
const LABELLED = 13; // a tile's row has names from this many pixels

export function tileRaster(profile) {
  const { tiles } = profile.barriers;
  const shownTiles = ([low, high]) => [Math.round(low), Math.max(Math.round(high), Math.round(low) + 1)];
  return {
    gutter: 46,
    header: HEADER,
    rows: tiles,
    fewestRows: 8,
    height: (room) => HEADER + Math.min(Math.max(room - HEADER, 260), 34 * tiles),
    legend: [
      ["compute", "Products"],
      ["other", "Other kernels"],
      ["waiting", "Waiting"],
      ["barrier", "Barrier"],
      ["exchange", "Exchange"],
      ...(profile.summary.stream_cycles ? [["host", "Reading from the host"]] : []),
      ["bad", "Last to arrive"],
    ],
    hint:
      "Scroll or press + and − to zoom in time; scroll with Shift or press ] and [ to zoom on tiles. " +
      "Drag or press the arrows to pan. Click, or press the arrows with Shift, to pick a tile and a call.",
    describe: (rows) => `, tiles ${count(shownTiles(rows)[0])} to ${count(shownTiles(rows)[1] - 1)}`,
    draw: (pen, frame) => draw(pen, profile, frame, shownTiles(frame.rows)),
    find(frame, cycle, y) {
      const [first, end] = shownTiles(frame.rows);
      const share = (y - frame.top - HEADER) / (frame.height - HEADER);
      return find(profile, frame, cycle, clamp(Math.floor(first + share * (end - first)), first, end - 1));
    },
  };
}

function draw(pen, profile, frame, [first, end]) {
  const [top, height] = [frame.top + HEADER, frame.height - HEADER];
  const rows = Math.min(end - first, Math.round(height));
  const { image, busy } = paint(profile, frame, first, end, rows);
  const sheet = new OffscreenCanvas(image.width, rows);
  sheet.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(sheet, frame.left, top, frame.width, height);

  const ink = palette(...ACTIVITIES, "soft", "waiting", "card", "bad", "ink");
  const pitch = height / (end - first);
  const y = (tile) => top + (tile - first) * pitch;
  drawBusy(pen, ink, frame, busy);
  for (const tile of ticks(first, end - 1, height / 40)) {
    write(pen, ink.soft, `${tile}`, frame.left - 6, clamp(y(tile + 0.5), top + 5, top + height - 5), {
      align: "right",
    });
  }
  for (let tile = first; tile < end && pitch >= DIVIDED; tile++)
    drawCalls(pen, ink, profile, frame, tile, y(tile), pitch);
  for (const lap of frame.laps.length < frame.width / 12 ? frame.laps : []) {
    const x = frame.x(lap.entry);
    const visible =
      lap.lateTile >= first && lap.lateTile < end && x > frame.left && x < frame.left + frame.width;
    if (visible && profile.calls[lap.superstep].rows)
      dot(pen, ink, x, clamp(y(lap.lateTile + 0.5), top, top + height - 4));
  }
  if (state.tile !== null && state.tile >= first && state.tile < end) {
    Object.assign(pen, { strokeStyle: ink.ink, lineWidth: 1 });
    pen.strokeRect(frame.left, y(state.tile), frame.width, pitch);
    const call = pickedCall(profile)?.interval;
    pen.lineWidth = 3;
    if (call && frame.x(call.end) > frame.x(call.start))
      pen.strokeRect(frame.x(call.start), y(state.tile), frame.x(call.end) - frame.x(call.start), pitch);
  }
}

/** The lines between one tile's calls, and their names where there is room. */
function drawCalls(pen, ink, profile, frame, tile, top, pitch) {
  if (pitch >= LABELLED) box(pen, ink.card, frame.left, Math.round(top), frame.width, 1);
  for (const lap of frame.laps) {
    walk(profile, lap, tile, (activity, start, end, work) => {
      const [x, width] = [frame.x(start), frame.x(end) - frame.x(start)];
      if (!work || width < 4) return;
      box(pen, ink.card, x, top, 1, pitch);
      if (pitch < LABELLED) return;
      const onColour = activity === PRODUCT ? "#ffffff" : "#1b2230";
      const style = isLit(lap.superstep, work) ? onColour : ink.soft;
      write(pen, style, work.kernel, x + 5, top + pitch / 2 + 1, { room: width - 8 });
    });
  }
}

function dot(pen, ink, x, y) {
  Object.assign(pen, { fillStyle: ink.bad, strokeStyle: ink.card, lineWidth: 1 });
  pen.beginPath();
  pen.arc(x, y, 3.5, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}

/** The image, and for each kind and column the share of the tiles that do it. */
function paint(profile, frame, first, end, rows) {
  const width = Math.max(Math.round(frame.width), 1);
  const [low, scale, stride] = [
    frame.cycleAt(frame.left),
    1 / (frame.cycleAt(1) - frame.cycleAt(0)),
    width + 2,
  ];
  const image = new ImageData(width, rows);
  const ground = rgb("waiting");
  const tints = [1, DIMMED].flatMap((strength) =>
    ACTIVITIES.map((kind) => rgb(kind).map((x, i) => strength * (x - ground[i]))),
  );
  const changes = new Float32Array(tints.length * stride);
  const busy = ACTIVITIES.map(() => new Float32Array(width));
  const pixels = new Float32Array(3 * width);
  const exchangeLit = frame.laps.map((lap) => isExchangeLit(lap.superstep));
  let current = 0;

  function edge(table, cycle, sign) {
    const x = clamp((cycle - low) * scale, 0, width);
    const column = Math.floor(x);
    changes[table + column] += sign * (1 - x + column);
    changes[table + column + 1] += sign * (x - column);
  }
  function add(kind, start, stop, work) {
    const strong = work ? isLit(frame.laps[current].superstep, work) : exchangeLit[current];
    const table = (strong ? kind : kind + ACTIVITIES.length) * stride;
    edge(table, start, 1);
    edge(table, stop, -1);
  }

  for (let row = 0; row < rows; row++) {
    const [from, to] = [row, row + 1].map((at) => first + Math.floor((at * (end - first)) / rows));
    changes.fill(0);
    pixels.fill(0);
    for (current = 0; current < frame.laps.length; current++) {
      for (let tile = from; tile < to; tile++) walk(profile, frame.laps[current], tile, add);
    }
    tints.forEach(([red, green, blue], table) => {
      const shares = busy[table % ACTIVITIES.length];
      for (let x = 0, covered = 0; x < width; x++) {
        covered += changes[table * stride + x];
        if (covered < 1e-4) continue;
        const share = covered / (to - from);
        shares[x] += covered / (end - first);
        pixels[3 * x] += share * red;
        pixels[3 * x + 1] += share * green;
        pixels[3 * x + 2] += share * blue;
      }
    });
    for (let x = 0, at = 4 * row * width, out = image.data; x < width; x++, at += 4) {
      for (let i = 0; i < 3; i++) out[at + i] = ground[i] + pixels[3 * x + i];
      out[at + 3] = 255;
    }
  }
  return { image, busy };
}

function drawBusy(pen, ink, frame, busy) {
  const height = HEADER - 8;
  box(pen, ink.waiting, frame.left, frame.top, frame.width, height);
  write(pen, ink.soft, "Busy", frame.left - 6, frame.top + height / 2, { align: "right" });
  for (let x = 0; x < busy[0].length; x++) {
    let y = frame.top + height;
    for (const kind of [PRODUCT, OTHER, EXCHANGE, HOST]) {
      const tall = busy[kind][x] * height;
      box(pen, ink[ACTIVITIES[kind]], frame.left + x, (y -= tall), 1, tall);
    }
  }
}

function find(profile, frame, cycle, tile) {
  const lap = frame.laps.findLast((lap) => startOf(profile, lap, tile) <= cycle);
  if (!lap) return null;
  const intervals = intervalsOf(profile, lap, tile);
  const call = intervals.findIndex(({ start, end }) => start <= cycle && cycle < end);
  return {
    lines: describe(profile, lap, tile, intervals[call]),
    choose: () => selectStep(lap.superstep, { run: lap.run, tile, call: call < 0 ? WAITING : call }),
  };
}
