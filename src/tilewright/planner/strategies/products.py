"""Matrix products.

A product runs on a grid of tiles (`grids.py`), in FP8 or its operands' own type, and in one of two
orientations, since either operand can be the kernel's left one. A formula ranks all grids for each precision
and orientation. The best few are then priced in full: both operands are fetched, each tile multiplies its
block, and if the inner axis was cut the partial sums are added.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import ceil_div
from tilewright.graph import Value, ops
from tilewright.kernels.partials import SUM_PARTIALS, SumPartials
from tilewright.layout import Cut, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.choices import Choice, Impossible
from tilewright.planner.constants import resident_weights
from tilewright.planner.grids import Candidate, Grid, Product, rank_grids
from tilewright.planner.plan import UNSCALED, Tensor, factors
from tilewright.planner.resharding import fetch
from tilewright.planner.residents import replica_allowance
from tilewright.planner.strategies.cache_products import multiply_where_it_lies

GRIDS = (2, 4, 8, 16)
"""By effort, how many grids are priced in full in each orientation and precision."""
HOPELESS, SLACK = 1.5, 2000
"""A grid is not priced if its formula is this many times the best one's, and this many cycles more."""
MEMORY_STEP = 2048
"""Bytes. Limits are rounded down to a multiple of this, so that partial plans can share a ranking."""


class _Side(NamedTuple):
    """An operand, with the view of it that has the inner axis last, as the kernel takes both."""

    value: Value
    view: View
    scale: ops.Scale


class _Way(NamedTuple):
    """One way to run a product."""

    product: Product
    transposed: bool
    candidate: Candidate

    @property
    def choice(self) -> Choice:
        items, rows, inner, columns = self.product.block(self.candidate.grid)
        weights = "replicated" if self.candidate.replicated else "compact"
        return Choice(
            precision=str(self.product.kernel.dtype),  # type: ignore[arg-type]
            transposed=self.transposed,
            block=(rows, inner, columns),
            items=items if self.product.sizes.batch > 1 else None,
            weights=weights if any(self.product.layers) else None,  # type: ignore[arg-type]
        )


def product(op: ops.MatMul, request: Request) -> Iterator[Builder]:
    if DType.F16 in _precisions(op, request):
        for builder, partials in multiply_where_it_lies(request):
            builder.define(request.node.results[0], add_partials(builder, partials))
            yield builder
    refusals: list[str] = []
    ways = []
    for dtype in _precisions(op, request):
        found = list(_ways(dtype, request, refusals))
        best = min((way.candidate.score for way in found), default=0)
        ways += [way for way in found if way.candidate.score <= HOPELESS * best + SLACK]
    for way in sorted(ways, key=lambda way: way.candidate.score):
        formula = way.candidate.cycles
        if request.screen.admits(request.start, way.choice, formula):
            builder = _multiply(op, request, way)
            request.screen.record(request.start, way.choice, formula, builder.score_bound)
            yield builder
    if refusals:
        raise Impossible("; ".join(dict.fromkeys(refusals)))


def _precisions(op: ops.MatMul, request: Request) -> list[DType]:
    """FP8 if the product has scales; and its operands' own type if it has none, or they are optional."""
    own, wanted = request.node.operands[0].dtype, request.fixed.precision
    possible = [DType.FP8, own] if op.scales else [own]
    if wanted:
        if wanted not in map(str, possible):
            raise Impossible(
                f"this product can run only in {' or '.join(map(str, possible))} at this --precision"
            )
        return [dtype for dtype in possible if str(dtype) == wanted]
    sources = [request.start.find(x).source for x in request.node.operands]
    already_rounded = any(isinstance(x, Tensor) and x.layout.dtype is DType.FP8 for x in sources)
    return possible if op.optional and not already_rounded else possible[:1]


def _ways(dtype: DType, request: Request, refusals: list[str]) -> Iterator[_Way]:
    """The best grids in both orientations. Where the user's choice rules one out, `refusals` gets why."""
    start = request.start
    resident = [resident_weights(start.find(x).source) for x in request.node.operands]
    left, right = (len(x.layers) if x else 0 for x in resident)
    weights = [x for x in resident if x]
    allowance = max((replica_allowance(start.residents, start.limits, x, dtype) for x in weights), default=0)
    plain = Product.of(request.node, dtype, (left, right))
    for transposed, oriented in ((False, plain), (True, plain.transposed)):
        if request.fixed.transposed in (None, transposed):
            try:
                yield from (_Way(oriented, transposed, x) for x in _candidates(oriented, allowance, request))
            except Impossible as refusal:
                refusals.append(f"transposed, {refusal}" if transposed else str(refusal))


def _candidates(oriented: Product, allowance: float, request: Request) -> list[Candidate]:
    """The best grids that agree with the user's choices. Replicas of weights may take `allowance` bytes."""
    fixed, limits = request.fixed, request.start.limits
    if fixed.weights and not any(oriented.layers):
        raise Impossible("neither of this product's operands is weights")
    if fixed.block:
        grid = _grid_of(oriented, fixed.block, fixed.items, request.start.tiles)
        operands = zip(oriented.layouts(grid), oriented.layers, strict=False)
        affordable = 0 < sum(layout.largest_piece for layout, layers in operands if layers) <= allowance
        return [Candidate(0, 0, grid, fixed.weights == "replicated" if fixed.weights else affordable)]
    if fixed.weights:
        allowance = limits.room if fixed.weights == "replicated" else -MEMORY_STEP
    room, allowed = (int(size // MEMORY_STEP * MEMORY_STEP) for size in (request.start.room, allowance))
    count = GRIDS[limits.effort]
    ranked = rank_grids(oriented, room, allowed, limits.costs, 4096 if fixed.items else count)
    if fixed.items:
        ranked = [x for x in ranked if oriented.block(x.grid).batch == fixed.items][:count]
    return [x._replace(replicated=True) for x in ranked] if fixed.weights == "replicated" else ranked


def _grid_of(oriented: Product, block: tuple[int, int, int], items: int | None, tiles: int) -> Grid:
    """The grid with the fewest tiles whose blocks are no larger than the user's."""
    batch, *sizes = oriented.sizes
    for name, size, whole, grain in zip(Grid._fields[1:], block, sizes, oriented.grains[1:], strict=True):
        if size % grain and size < whole:
            raise Impossible(
                f"a block's {name} must be a multiple of {grain} in {oriented.kernel.dtype}, not {size}"
            )
    parts = [ceil_div(whole, size) for whole, size in zip(sizes, block, strict=True)]
    items = items or ceil_div(batch, max(tiles // math.prod(parts), 1))
    grid = Grid(ceil_div(batch, items), *parts)
    if math.prod(grid) > tiles:
        whole_size, cuts = ("×".join(map(str, x if batch > 1 else x[1:])) for x in (oriented.sizes, grid))
        raise Impossible(
            f"that block cuts {whole_size} into {cuts} = {math.prod(grid):,} tiles, and there are {tiles:,}"
        )
    return grid


def _multiply(op: ops.MatMul, request: Request, way: _Way) -> Builder:
    """Fetch the operands, multiply their blocks, and add the partial sums."""
    oriented, transposed, (_, _, grid, replicated, _) = way
    builder = Builder(request.start, request.node.origin, way.choice)
    left, right = request.node.operands
    batch, rows, inner, columns = oriented.sizes
    scales = op.scales if op.scales and oriented.kernel.dtype is DType.FP8 else (UNSCALED, UNSCALED)
    sides = [
        _Side(left, View.identity(left.size), scales[0]),
        _Side(right, _swap(batch, inner, right.shape[-1]), scales[1]),
    ]
    if transposed:
        sides.reverse()
    *layouts, output = oriented.layouts(grid)
    operands = {}
    # Weights are fetched last, so that their multicast shares the other operand's final exchange.
    for i in (1, 0) if oriented.layers[0] else (0, 1):
        operands[i] = fetch(builder, sides[i].value, layouts[i], sides[i].view, sides[i].scale, replicated)
    exponents = tuple((np.array(scales[0]) + scales[1]).tolist())
    (partials,) = builder.compute(oriented.kernel, [operands[0], operands[1]], [output], factors(exponents))
    view = _swap(batch, rows, columns) if transposed else None
    builder.define(request.node.results[0], add_partials(builder, partials), view)
    return builder


def add_partials(builder: Builder, partials: Tensor, kernel: SumPartials | None = None) -> Tensor:
    """The sum of a tensor's layers, which are on a tile each. It is sharded over those tiles.

    Another `kernel` may combine them in another way.
    """
    count, _, _, stride = partials.layout.layers
    if count == 1:
        return partials
    summed = replace(partials.layout, layers=Cut(1), owners=count, owner_stride=stride, sharded=True)
    others = builder.gather_partials(partials, replace(summed, layers=Cut(count - 1)))
    return builder.compute(kernel or SUM_PARTIALS[summed.dtype], [partials, others], [summed])[0]


def _swap(batch: int, rows: int, columns: int) -> View:
    """The view that transposes each of a batch of matrices."""
    return View.transpose((batch, rows, columns), (0, 2, 1))


STRATEGIES = {ops.MatMul: product}
