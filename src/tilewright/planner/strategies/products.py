"""Matrix products: the best few grids by formula, priced in full with the moves that they need."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import ceil_div
from tilewright.graph import Node, Value, ops
from tilewright.kernels.partials import SUM_PARTIALS
from tilewright.layout import Cut, View
from tilewright.numerics import DType
from tilewright.planner.choices import Impossible
from tilewright.planner.draft import UNSCALED, Draft
from tilewright.planner.grids import Candidate, Grid, Product, rank_grids
from tilewright.planner.plan import Tensor, Weights, factors

GRIDS = (2, 4, 8, 16)
"""By effort, how many are priced in full in each orientation and precision."""
HOPELESS = 1.5
"""A grid whose formula is this many times the best one's, and `SLACK` cycles more, is not."""
SLACK = 2000
STEP = 2048
"""Bytes. Limits are rounded down to this, so that drafts can share a ranking."""


class _Side(NamedTuple):
    """An operand. The kernel takes both with the inner axis last, so either can be its left one."""

    value: Value
    view: View
    scale: ops.Scale


def product(node: Node, op: ops.MatMul, start: Draft) -> Iterator[Draft]:
    left, right = node.operands
    sources = [start.find(x).source for x in node.operands]
    layers = [len(source.layers) if isinstance(source, Weights) else 0 for source in sources]
    refusals = []
    for dtype in _precisions(node, op, start):
        plain = Product.of(node, dtype, (layers[0], layers[1]))
        batch, rows, inner, columns = plain.sizes
        scales = op.scales if op.scales and dtype is DType.FP8 else (UNSCALED, UNSCALED)
        sides = [
            _Side(left, View.identity(left.size), scales[0]),
            _Side(right, _swap(batch, inner, columns), scales[1]),
        ]
        allowance = max((start.allowance(x, dtype) for x in sources if isinstance(x, Weights)), default=0)
        found: list[tuple[bool, Product, Candidate]] = []
        for transposed, way in enumerate((plain, plain.transposed)):
            try:
                if start.fixed.transposed in (None, transposed):
                    found += [(bool(transposed), way, x) for x in _candidates(way, allowance, start)]
            except Impossible as refusal:
                refusals.append(f"{'transposed, ' * transposed}{refusal}")
        for transposed, way, (score, _, grid, replicated) in found:
            if score <= HOPELESS * min(x.score for _, _, x in found) + SLACK:
                items, *block = way.block(grid)
                draft = start.fork(
                    node.origin,
                    precision=str(dtype),
                    transposed=transposed,
                    block=tuple(block),
                    items=items if batch > 1 else None,
                    weights=("compact", "replicated")[replicated] if any(layers) else None,
                )
                result = _multiply(draft, way, grid, sides[:: -1 if transposed else 1], replicated)
                draft.define(node.results[0], result, _swap(batch, columns, rows) if transposed else None)
                yield draft
    if refusals:
        raise Impossible("; ".join(dict.fromkeys(refusals)))


def _precisions(node: Node, op: ops.MatMul, start: Draft) -> list[DType]:
    own, wanted = node.operands[0].dtype, start.fixed.precision
    possible = [DType.FP8, own] if op.scales else [own]
    if wanted and wanted not in map(str, possible):
        raise Impossible(
            f"this product can run only in {' or '.join(map(str, possible))} at this --precision"
        )
    sources = [start.find(x).source for x in node.operands]
    rounded = any(isinstance(x, Tensor) and x.layout.dtype is DType.FP8 for x in sources)
    if wanted:
        return [dtype for dtype in possible if str(dtype) == wanted]
    return possible if op.optional and not rounded else possible[:1]


def _candidates(way: Product, allowance: float, start: Draft) -> list[Candidate]:
    fixed, limits = start.fixed, start.limits
    if fixed.weights and not any(way.layers):
        raise Impossible("neither of this product's operands is weights")
    if fixed.block:
        grid = _grid_of(way, fixed.block, fixed.items, start.tiles)
        roomy = (
            sum(x.largest_piece for x, layers in zip(way.layouts(grid), way.layers, strict=False) if layers)
            <= allowance
        )
        return [
            Candidate(
                0, 0, grid, fixed.weights == "replicated" if fixed.weights else roomy and any(way.layers)
            )
        ]
    if fixed.weights:
        allowance = limits.room if fixed.weights == "replicated" else -STEP
    room, allowed = (int(size // STEP * STEP) for size in (start.room, allowance))
    count = GRIDS[limits.effort]
    ranked = rank_grids(way, room, allowed, limits.byte_price, limits.target, 4096 if fixed.items else count)
    ranked = [x for x in ranked if fixed.items in (None, way.block(x.grid).batch)][:count]
    return [x._replace(replicated=True) for x in ranked] if fixed.weights == "replicated" else ranked


def _grid_of(way: Product, block: tuple[int, int, int], items: int | None, tiles: int) -> Grid:
    """The grid with the fewest tiles whose blocks are no larger."""
    for name, size, whole, grain in zip(Grid._fields[1:], block, way.sizes[1:], way.grains[1:], strict=True):
        if size % grain and size < whole:
            raise Impossible(
                f"a block's {name} must be a multiple of {grain} in {way.kernel.dtype}, not {size}"
            )
    parts = [ceil_div(whole, size) for whole, size in zip(way.sizes[1:], block, strict=True)]
    batch = way.sizes.batch
    grid = Grid(ceil_div(batch, items or ceil_div(batch, max(tiles // math.prod(parts), 1))), *parts)
    if math.prod(grid) > tiles:
        sizes, cuts = ("×".join(map(str, numbers[batch == 1 :])) for numbers in (way.sizes, grid))
        raise Impossible(
            f"that block cuts {sizes} into {cuts} = {math.prod(grid):,} tiles, and there are {tiles:,}"
        )
    return grid


def _multiply(draft: Draft, way: Product, grid: Grid, sides: list[_Side], replicated: bool) -> Tensor:
    *layouts, output = way.layouts(grid)
    order = (1, 0) if way.layers[0] else (0, 1)  # weights last, to share the other's final exchange
    tensors = {
        i: draft.fetch(sides[i].value, layouts[i], sides[i].view, sides[i].scale, replicated) for i in order
    }
    exponents = tuple((np.array(sides[0].scale) + sides[1].scale).tolist())
    (result,) = draft.compute(way.kernel, [tensors[0], tensors[1]], [output], factors(exponents))
    return add_partials(draft, result)


def add_partials(draft: Draft, partials: Tensor) -> Tensor:
    """The sum of a tensor's layers, which are on a tile each, dealt to those tiles."""
    count, _, _, stride = partials.layout.layers
    if count == 1:
        return partials
    summed = replace(partials.layout, layers=Cut(1), owners=count, owner_stride=stride, sharded=True)
    others = draft.gather_partials(partials, replace(summed, layers=Cut(count - 1)))
    return draft.compute(SUM_PARTIALS[summed.dtype], [partials, others], [summed])[0]


def _swap(batch: int, rows: int, columns: int) -> View:
    return View.transpose((batch, rows, columns), (0, 2, 1))


STRATEGIES = {ops.MatMul: product}
