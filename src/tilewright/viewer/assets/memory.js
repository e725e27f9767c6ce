// Memory by tile; and for one tile, over time and down to each tensor's address.

import { go, integer } from "address";
import { box, canvas, legend, palette, write } from "charts";
import { nameOf } from "data";
import { button, card, columns, facts, soft, stack } from "dom";
import { best, bytes, clamp, count, hex, range, sum, ticks } from "format";
import { occupancyOf } from "occupancy";
import {
  hasSelection,
  isOperationSelected,
  isStepSelected,
  selectOperation,
  selectStep,
  selectTile,
  selectionPhrase,
  state,
} from "state";
import { amount, number, table, text, word } from "table";

const USES = {
  reserved: "Reserved",
  code: "Code and rows",
  constant: "Weights and tables",
  state: "State",
  temporary: "Live tensors",
};
const ROLES = { constant: "constant", temporary: "temporary", port: "input or output", state: "state" };
const [GUTTER, FOOT] = [56, 20]; // pixels for the axes
const SNAP = 3; // a click within this many pixels of the fullest tile is on it

export function memoryView(profile) {
  const occupancy = occupancyOf(profile);
  const steps = profile.barriers.steps.filter((step) => isStepSelected(step.number));
  const points = occupancy.fullest(steps);
  const candidates = [profile.summary.fullest_tile.tile, ...range(occupancy.tiles)]; // the summary's wins a tie
  const fullest = best(candidates, (tile) => occupancy.total(tile, points[tile]));
  const tile = state.tile ?? fullest;
  const point = integer("moment", occupancy.points) ?? points[tile];
  const buffers = occupancy.buffersOn(tile);
  const scope = steps.length ? ` during ${selectionPhrase()}` : "";
  const key = legend(
    Object.entries(USES).filter(([use]) => use !== "state" || occupancy.state.some(Boolean)),
  );
  const step = (by) => () => selectTile(clamp(tile + by, 0, occupancy.tiles - 1));

  const byTile = stackedChart(occupancy, {
    id: "memory-by-tile",
    length: occupancy.tiles,
    marked: tile,
    uses: (each) => occupancy.uses(each, points[each]),
    name: (each) => `Tile ${each}`,
    choose: selectTile,
    magnet: fullest,
    keys: { ArrowLeft: step(-1), ArrowRight: step(1) },
    axis: (width) => ticks(0, occupancy.tiles - 1, width / 90).map((each) => [each, `${each}`]),
  });
  const overTime = stackedChart(occupancy, {
    id: "memory-over-time",
    length: occupancy.points,
    marked: point,
    uses: (each) => occupancy.uses(tile, each),
    name: (each) => `Superstep ${occupancy.stepAt(each)}`,
    choose: (each) => selectStep(occupancy.stepAt(each), { tile, moment: each }),
    axis: (width) => stepAxis(occupancy, width),
  });
  const live = buffers.filter((buffer) => buffer.first <= point && point <= buffer.last);
  return [
    card(
      {
        title: `Each tile at its fullest${scope}`,
        note: `The fullest is tile ${fullest}, with ${bytes(occupancy.total(fullest, points[fullest]))}. Click a tile to look inside it, or move with the arrow keys.`,
        controls: [key, button("Fullest tile", () => selectTile(fullest))],
      },
      byTile,
    ),
    columns(
      stack(
        card(
          { title: `Tile ${tile} over time`, note: "By superstep. A loop's body is shown once." },
          overTime,
        ),
        card(
          { title: `Tensors on tile ${tile} in superstep ${occupancy.stepAt(point)}` },
          tensorTable(profile, live, occupancy.uses(tile, point)),
        ),
        tensorCard(profile, occupancy, buffers[integer("tensor")]),
      ),
      card(
        {
          title: `Addresses on tile ${tile}`,
          note: "Each block is one buffer, from its first use to its last.",
        },
        addressMap(profile, occupancy, tile, buffers, point),
      ),
    ),
  ];
}

function stepAxis({ memory }, width) {
  return ticks(0, memory.points.length - 1, width / 60).map((step) => [memory.points[step][0], `${step}`]);
}

/** A weight is named after its operation, so `block.up.weight` belongs to `block.up`. */
function operationOf(profile, buffer) {
  return [buffer.name, buffer.name.replace(/\.[^.]*$/, "")].find((name) => profile.operations.has(name));
}

/** Selecting a tensor changes neither the tile nor the moment that is shown. */
const isChosen = (buffer) => buffer.number === integer("tensor");
const chooseTensor = (buffer) => go({ tensor: isChosen(buffer) ? null : buffer.number });

function isHighlighted(profile, buffer) {
  return integer("tensor") === null ? isOperationSelected(operationOf(profile, buffer)) : isChosen(buffer);
}

function tensorCard(profile, occupancy, buffer) {
  if (!buffer) return null;
  const operation = operationOf(profile, buffer);
  const [first, last] = [buffer.first, buffer.last].map((point) => occupancy.stepAt(point));
  return card(
    {
      title: nameOf(buffer.name),
      note: buffer.source,
      controls: operation && button("Select its operation", () => selectOperation(operation)),
    },
    facts(
      ["Kind", ROLES[buffer.role]],
      ["Place", `${count(buffer.size)} bytes at ${hex(buffer.address)}`],
      ["Live", first === last ? `in superstep ${first}` : `from superstep ${first} to ${last}`],
    ),
  );
}

/** The live buffers, and the tile's other bytes, so that the total is all that it holds. */
function tensorTable(profile, buffers, uses) {
  const others = ["code", "reserved"].map((role) => ({ name: USES[role], role, size: uses[role] }));
  const columns = [
    text(
      "Tensor",
      (x) => x.name,
      (x) => [nameOf(x.name), " ", soft(x.source)],
    ),
    word("Kind", (x) => ROLES[x.role] ?? ""),
    number(
      "Address",
      (x) => x.address,
      (x) => (x == null ? "" : hex(x)),
    ),
    amount("Bytes", (x) => x.size),
  ];
  return table("tensor-table", [...buffers.sort((a, b) => b.size - a.size), ...others], columns, {
    selected: (buffer) => isHighlighted(profile, buffer),
    choose: chooseTensor,
    height: "short",
  });
}

function stackedChart({ memory }, { id, length, marked, uses, name, choose, axis, magnet, keys }) {
  const capacity = memory.end - memory.start;

  /** The item that a column of pixels shows: the fullest of those that share it. */
  function itemIn(column, plot) {
    const first = Math.floor((column * length) / plot);
    const sharing = range(Math.max(Math.floor(((column + 1) * length) / plot) - first, 1)).map(
      (i) => first + i,
    );
    return best(sharing, (item) => sum(Object.values(uses(item))));
  }
  function draw(pen, width, height) {
    const ink = palette(...Object.keys(USES), "waiting", "soft", "ink");
    const [plot, floor] = [width - GUTTER, height - FOOT];
    const x = (item) => GUTTER + (item * plot) / length;
    const tall = (size) => (size / capacity) * (floor - 6);
    box(pen, ink.waiting, GUTTER, 6, plot, floor - 6);
    for (let column = 0; column < plot; column++) {
      let y = floor;
      for (const [use, size] of Object.entries(uses(itemIn(column, plot)))) {
        box(pen, ink[use], GUTTER + column, (y -= tall(size)), 1, tall(size));
      }
    }
    for (const size of [0, capacity / 2, capacity])
      write(pen, ink.soft, bytes(size), GUTTER - 6, floor - tall(size), { align: "right" });
    for (const [item, label] of axis(plot))
      write(pen, ink.soft, label, Math.min(x(item + 0.5), width - 16), floor + 12, { align: "center" });
    box(pen, ink.ink, x(marked + 0.5) - 0.75, 0, 1.5, floor + 3);
  }
  function find(x, _, width) {
    const plot = width - GUTTER;
    const snaps = Math.abs(GUTTER + ((magnet + 0.5) * plot) / length - x) <= SNAP;
    const item = snaps ? magnet : itemIn(clamp(Math.floor(x - GUTTER), 0, plot - 1), plot);
    const lines = Object.entries(uses(item))
      .filter(([, size]) => size)
      .reverse()
      .map(([use, size]) => `${USES[use]}: ${bytes(size)}`);
    return { lines: [name(item), ...lines], choose: () => choose(item) };
  }
  return canvas({ id, label: "Bytes in use", height: 170, draw, find, keys });
}

function addressMap(profile, occupancy, tile, buffers, point) {
  const { memory, points } = occupancy;
  const height = 606;
  const fixed = (name, role, start, end) => ({
    name,
    role,
    address: start,
    size: end - start,
    first: 0,
    last: points - 1,
  });
  const blocks = [
    ...memory.reserved.map((span) => fixed(USES.reserved, "reserved", ...span)),
    fixed(USES.code, "code", memory.codeStart, memory.codeEnd[tile]),
    ...buffers,
  ];
  const y = (address) => 6 + ((memory.end - address) / (memory.end - memory.start)) * (height - FOOT - 6);
  const xAt = (width) => (each) => GUTTER + (each * (width - GUTTER)) / points;
  function draw(pen, width) {
    const [ink, x] = [palette(...Object.keys(USES), "waiting", "soft", "ink", "card"), xAt(width)];
    box(pen, ink.waiting, GUTTER, y(memory.end), width - GUTTER, y(memory.start) - y(memory.end));
    for (const block of blocks) {
      const [left, top] = [x(block.first), y(block.address + block.size)];
      const [wide, tall] = [x(block.last + 1) - left, y(block.address) - top];
      const lit = (!hasSelection() && integer("tensor") === null) || isHighlighted(profile, block);
      pen.globalAlpha = lit ? 1 : 0.3;
      box(
        pen,
        ink[block.role] ?? ink.temporary,
        left,
        top,
        Math.max(wide - 0.7, 1),
        Math.max(tall - 0.7, 0.7),
      );
      pen.globalAlpha = 1;
      if (tall > 12)
        write(
          pen,
          lit && block.role === "constant" ? "#ffffff" : ink.ink,
          block.name,
          left + 4,
          top + tall / 2,
          { room: wide - 8 },
        );
    }
    for (const address of [memory.start, memory.codeStart, memory.region1, memory.end]) {
      write(pen, ink.soft, hex(address), GUTTER - 5, y(address), { align: "right" });
    }
    for (const [each, label] of stepAxis(occupancy, width))
      write(pen, ink.soft, label, x(each + 0.5), height - 8, { align: "center" });
    box(pen, ink.ink, x(point + 0.5) - 0.5, 0, 1, height - FOOT + 3);
  }
  function find(at, down, width) {
    const x = xAt(width);
    const near = blocks.filter(
      (b) =>
        at >= x(b.first) &&
        at < x(b.last + 1) &&
        down >= y(b.address + b.size) - 1 &&
        down <= y(b.address) + 1,
    );
    const block = best(near, (each) => -each.size);
    const lines = block && [
      nameOf(block.name),
      block.source,
      `${count(block.size)} bytes at ${hex(block.address)}`,
    ];
    return block && { lines, choose: () => chooseTensor(block) };
  }
  return canvas({ id: "address-map", label: "Buffers by address and time", height, draw, find });
}
