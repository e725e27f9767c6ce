// Memory by tile; and for one tile, over time and down to each tensor's address.

import { box, canvas, legend, palette, write } from "charts";
import { nameOf } from "data";
import { card, columns, soft, stack } from "dom";
import { best, bytes, clamp, count, hex, range, ticks } from "format";
import { occupancyOf } from "occupancy";
import {
  hasSelection,
  isOperationSelected,
  isStepSelected,
  selectOperation,
  selectStep,
  selectTile,
  state,
} from "state";
import { number, table, text, word } from "table";

const USES = {
  reserved: "Reserved",
  code: "Code and rows",
  constant: "Weights and tables",
  temporary: "Live tensors",
};
const ROLES = { constant: "constant", temporary: "temporary", port: "input or output", state: "state" };
const [GUTTER, FOOT] = [56, 20]; // pixels for the axes

export function memoryView(profile) {
  const occupancy = occupancyOf(profile);
  const steps = profile.barriers.steps.filter((step) => isStepSelected(step.number));
  const points = occupancy.fullest(steps);
  const fullest = best(range(occupancy.tiles), (tile) => occupancy.total(tile, points[tile]));
  const tile = state.tile !== null && state.tile < occupancy.tiles ? state.tile : fullest;
  const point = points[tile];
  const buffers = occupancy.buffersOn(tile);
  const scope = steps.length ? ` during ${state.operation ?? `superstep ${state.superstep}`}` : "";
  const key = legend(Object.entries(USES));

  const byTile = stackedChart(occupancy, {
    id: "memory-by-tile",
    length: occupancy.tiles,
    marked: tile,
    uses: (each) => occupancy.uses(each, points[each]),
    name: (each) => `Tile ${each}`,
    choose: selectTile,
    axis: (width) => ticks(0, occupancy.tiles - 1, width / 90).map((each) => [each, `${each}`]),
  });
  const overTime = stackedChart(occupancy, {
    id: "memory-over-time",
    length: occupancy.points,
    marked: point,
    uses: (each) => occupancy.uses(tile, each),
    name: (each) => `Superstep ${occupancy.stepAt(each)}`,
    choose: (each) => selectStep(occupancy.stepAt(each), tile),
    axis: (width) => stepAxis(occupancy, width),
  });
  const live = buffers.filter((buffer) => buffer.first <= point && point <= buffer.last);
  return [
    card(
      {
        title: `Each tile at its fullest${scope}`,
        note: `The fullest is tile ${fullest}, with ${bytes(occupancy.total(fullest, points[fullest]))}. Click a tile to look inside it.`,
        controls: key,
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
          tensorTable(profile, live),
        ),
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
  profile.operations ??= new Set(profile.barriers.steps.flatMap((step) => [...step.operations]));
  return [buffer.name, buffer.name.replace(/\.[^.]*$/, "")].find((name) => profile.operations.has(name));
}

function chooseOwner(profile, buffer) {
  if (operationOf(profile, buffer)) selectOperation(operationOf(profile, buffer));
}

function tensorTable(profile, buffers) {
  const columns = [
    text(
      "Tensor",
      (x) => x.name,
      (x) => [nameOf(x.name), " ", soft(x.source)],
    ),
    word("Kind", (x) => ROLES[x.role]),
    number("Address", (x) => x.address, hex),
    number("Bytes", (x) => x.size),
  ];
  return table(
    "tensor-table",
    buffers.sort((a, b) => b.size - a.size),
    columns,
    {
      selected: (buffer) => isOperationSelected(operationOf(profile, buffer)),
      choose: (buffer) => chooseOwner(profile, buffer),
      height: "short",
    },
  );
}

function stackedChart({ memory }, { id, length, marked, uses, name, choose, axis }) {
  const capacity = memory.end - memory.start;
  function draw(pen, width, height) {
    const ink = palette(...Object.keys(USES), "waiting", "soft", "ink");
    const [plot, floor] = [width - GUTTER, height - FOOT];
    const x = (item) => GUTTER + (item * plot) / length;
    const tall = (size) => (size / capacity) * (floor - 6);
    box(pen, ink.waiting, GUTTER, 6, plot, floor - 6);
    for (let column = 0; column < plot; column++) {
      const first = Math.floor((column * length) / plot);
      const sharing = range(Math.max(Math.floor(((column + 1) * length) / plot) - first, 1)).map((i) =>
        uses(first + i),
      );
      let y = floor;
      for (const [use, size] of Object.entries(
        best(sharing, (each) => each.code + each.constant + each.temporary),
      )) {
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
    const item = clamp(Math.floor(((x - GUTTER) / (width - GUTTER)) * length), 0, length - 1);
    const lines = Object.entries(uses(item))
      .reverse()
      .map(([use, size]) => `${USES[use]}: ${bytes(size)}`);
    return { lines: [name(item), ...lines], choose: () => choose(item) };
  }
  return canvas({ id, label: "Bytes in use", height: 170, draw, find });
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
      const lit = !hasSelection() || isOperationSelected(operationOf(profile, block));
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
    return block && { lines, choose: () => chooseOwner(profile, block) };
  }
  return canvas({ id: "address-map", label: "Buffers by address and time", height, draw, find });
}
