// Laying out a graph without cycles in layers, top to bottom.
//
// Each node sits as low as its users allow, so a weight appears beside the step that takes it. An edge that
// skips layers has a waypoint in each. Sweeps then move every node towards its neighbours.

import { groupBy, largest, range, sum } from "format";

const [SIDE_GAP, LAYER_GAP, SWEEPS] = [18, 22, 8];
const CENTRING = 0.04; // a pull towards the middle, or a long chain would wander off to one side

/** Gives each node {width, height} an x and y, of its centre. Returns the size, and each edge's points. */
export function layOut(nodes, edges) {
  for (const node of nodes) Object.assign(node, { above: [], below: [], x: 0 });
  rank(...withBoundaries(nodes, edges));
  const points = [...nodes];
  const routes = edges.map(([from, to]) => {
    const between = range(to.layer - from.layer - 1).map((i) => ({
      layer: from.layer + i + 1,
      width: 0,
      height: 0,
      x: 0,
      above: [],
      below: [],
    }));
    const route = [from, ...between, to];
    route.slice(1).forEach((point, i) => {
      point.above.push(route[i]);
      route[i].below.push(point);
    });
    points.push(...between);
    return route;
  });
  const layers = [...groupBy(points, (point) => point.layer)]
    .sort(([a], [b]) => a - b)
    .map(([, layer]) => layer);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const upwards = sweep % 2 === 0;
    for (const layer of upwards ? [...layers].reverse() : layers)
      settle(layer, upwards ? "below" : "above", sweep);
  }
  const left = -largest(points, (point) => point.width / 2 - point.x);
  let height = LAYER_GAP;
  for (const layer of layers) {
    const tall = largest(layer, (point) => point.height);
    for (const point of layer)
      Object.assign(point, { x: point.x - left + 2 * SIDE_GAP, y: height + LAYER_GAP + tall / 2, tall });
    height += tall + LAYER_GAP;
  }
  return {
    width: largest(points, (point) => point.x + point.width / 2) + 2 * SIDE_GAP,
    height: height + LAYER_GAP,
    routes,
  };
}

/** Adds an unseen node between each section and the next, so that no two sections share a layer. */
function withBoundaries(nodes, edges) {
  const held = nodes.filter((node) => node.isHeld);
  const sections = [...groupBy(held, (node) => node.section)].sort(([a], [b]) => a - b).map(([, all]) => all);
  const boundaries = sections.slice(1).map(() => ({}));
  const ordering = boundaries.flatMap((boundary, i) => [
    ...sections[i].map((node) => [node, boundary]),
    ...sections[i + 1].map((node) => [boundary, node]),
  ]);
  return [
    [...nodes, ...boundaries],
    [...edges, ...ordering],
  ];
}

function rank(nodes, edges) {
  const [users, sources] = [0, 1].map((end) => groupBy(edges, (edge) => edge[end]));
  const waiting = new Map(nodes.map((node) => [node, sources.get(node)?.length ?? 0]));
  const order = nodes.filter((node) => !waiting.get(node));
  for (const node of order) {
    node.layer = largest(sources.get(node) ?? [], ([from]) => from.layer + 1);
    for (const [, user] of users.get(node) ?? []) {
      waiting.set(user, waiting.get(user) - 1);
      if (!waiting.get(user)) order.push(user);
    }
  }
  for (const node of order.reverse()) {
    if (users.has(node)) node.layer = Math.min(...users.get(node).map(([, user]) => user.layer)) - 1;
  }
}

/** Puts a layer as near to its neighbours as it can be without overlap, by pooling runs that would collide. */
function settle(layer, side, sweep) {
  for (const point of layer) {
    const near = sweep < SWEEPS / 2 ? point[side] : [...point.above, ...point.below];
    point.wanted = near.length ? ((1 - CENTRING) * sum(near, (other) => other.x)) / near.length : point.x;
  }
  layer.sort((a, b) => a.wanted - b.wanted);
  const pools = [];
  let offset = 0;
  for (const point of layer) {
    point.offset = offset + point.width / 2;
    offset += point.width + SIDE_GAP;
    let pool = { points: [point], total: point.wanted - point.offset };
    while (pools.length && shiftOf(pools.at(-1)) > shiftOf(pool)) {
      const before = pools.pop();
      pool = { points: [...before.points, ...pool.points], total: before.total + pool.total };
    }
    pools.push(pool);
  }
  for (const pool of pools) for (const point of pool.points) point.x = point.offset + shiftOf(pool);
}

const shiftOf = (pool) => pool.total / pool.points.length;
