// How many bytes each tile holds at each moment. A superstep has a moment for each batch of calls, and one for its exchange.

import { largest, range, sum } from "format";

export const occupancyOf = (profile) =>
  (profile.occupancy ??= new Occupancy(profile.memory, profile.barriers.tiles));

class Occupancy {
  constructor(memory, tiles) {
    this.memory = memory;
    this.tiles = tiles;
    this.moments =
      Math.max(
        largest(memory.tensors, (tensor) => tensor.death),
        largest(memory.moments, ([, end]) => end),
      ) + 1;
    this.reserved = sum(memory.reserved, ([start, end]) => end - start);
    this.constants = new Int32Array(tiles);
    this.live = new Int32Array((this.moments + 1) * tiles);
    this.forEachBuffer((tensor, tile, _, size) => {
      if (tensor.role === "constant") this.constants[tile] += size;
      else {
        this.live[tensor.birth * tiles + tile] += size;
        this.live[(tensor.death + 1) * tiles + tile] -= size;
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

  /** A tile's buffers. Weights are there from first to last. */
  buffersOn(wanted) {
    const found = [];
    this.forEachBuffer((tensor, tile, address, size) => {
      const always = tensor.role === "constant" && { birth: 0, death: this.moments - 1 };
      if (tile === wanted) found.push({ ...tensor, ...always, address, size });
    });
    return found;
  }

  /** Bytes by use. */
  uses(tile, moment) {
    const code = this.memory.codeEnd[tile] - this.memory.codeStart;
    return {
      reserved: this.reserved,
      code,
      constant: this.constants[tile],
      temporary: this.live[moment * this.tiles + tile],
    };
  }

  total(tile, moment) {
    return sum(Object.values(this.uses(tile, moment)));
  }

  /** The moments of some supersteps; or all, which include the sections' ends, if that is every superstep. */
  momentsOf(steps) {
    if (!steps.length || steps.length === this.memory.moments.length) return range(this.moments);
    return steps.flatMap((step) => range(this.moments).slice(...this.memory.moments[step.number]));
  }

  /** For each tile, the first of those moments at which it is fullest. */
  fullest(steps) {
    const moments = this.momentsOf(steps);
    const found = new Int32Array(this.tiles).fill(moments[0]);
    for (const moment of moments) {
      for (let tile = 0; tile < this.tiles; tile++) {
        if (this.live[moment * this.tiles + tile] > this.live[found[tile] * this.tiles + tile])
          found[tile] = moment;
      }
    }
    return found;
  }

  peaks(steps) {
    return this.fullest(steps).map((moment, tile) => this.total(tile, moment));
  }

  /** The superstep that a moment lies in, or just before. */
  stepAt(moment) {
    const number = this.memory.moments.findIndex(([, end]) => moment < end);
    return number < 0 ? this.memory.moments.length - 1 : number;
  }
}
