// How many bytes each tile holds at each program point. A superstep has one for each batch of calls, and one for its exchange.

import { largest, range, sum } from "format";

export const occupancyOf = (profile) =>
  (profile.occupancy ??= new Occupancy(profile.memory, profile.barriers.tiles));

class Occupancy {
  constructor(memory, tiles) {
    this.memory = memory;
    this.tiles = tiles;
    this.points =
      Math.max(
        largest(memory.tensors, (tensor) => tensor.last),
        largest(memory.points, ([, end]) => end),
      ) + 1;
    this.reserved = sum(memory.reserved, ([start, end]) => end - start);
    this.constants = new Int32Array(tiles);
    this.state = new Int32Array(tiles);
    this.live = new Int32Array((this.points + 1) * tiles);
    this.forEachBuffer((tensor, tile, _, size) => {
      if (tensor.role === "constant") this.constants[tile] += size;
      else if (tensor.role === "state") this.state[tile] += size;
      else {
        this.live[tensor.first * tiles + tile] += size;
        this.live[(tensor.last + 1) * tiles + tile] -= size;
      }
    });
    for (let i = tiles; i < this.live.length; i++) this.live[i] += this.live[i - tiles];
  }

  forEachBuffer(visit) {
    const { tile, address, size } = this.memory.buffers;
    let i = 0;
    for (const tensor of this.memory.tensors) {
      for (const end = i + tensor.count; i < end; i++) visit(tensor, tile[i], address[i], size[i]);
    }
  }

  /** A tile's buffers. Weights and state are there from first to last. */
  buffersOn(wanted) {
    const found = [];
    this.forEachBuffer((tensor, tile, address, size) => {
      const always = ["constant", "state"].includes(tensor.role) && { first: 0, last: this.points - 1 };
      if (tile === wanted) found.push({ ...tensor, ...always, address, size, number: found.length });
    });
    return found;
  }

  /** Bytes by use. */
  uses(tile, point) {
    const code = this.memory.codeEnd[tile] - this.memory.codeStart;
    return {
      reserved: this.reserved,
      code,
      constant: this.constants[tile],
      state: this.state[tile],
      temporary: this.live[point * this.tiles + tile],
    };
  }

  total(tile, point) {
    return sum(Object.values(this.uses(tile, point)));
  }

  /** The points of some supersteps; or all, which include the sections' ends, if that is every superstep. */
  pointsOf(steps) {
    if (!steps.length || steps.length === this.memory.points.length) return range(this.points);
    return steps.flatMap((step) => range(this.points).slice(...this.memory.points[step.number]));
  }

  /** For each tile, the first of those points at which it is fullest. */
  fullest(steps) {
    const points = this.pointsOf(steps);
    const found = new Int32Array(this.tiles).fill(points[0]);
    for (const point of points) {
      for (let tile = 0; tile < this.tiles; tile++) {
        if (this.live[point * this.tiles + tile] > this.live[found[tile] * this.tiles + tile])
          found[tile] = point;
      }
    }
    return found;
  }

  peaks(steps) {
    return this.fullest(steps).map((point, tile) => this.total(tile, point));
  }

  /** The superstep that a point lies in, or just before. */
  stepAt(point) {
    const number = this.memory.points.findIndex(([, end]) => point < end);
    return number < 0 ? this.memory.points.length - 1 : number;
  }
}
