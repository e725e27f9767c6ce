"""The strategies for norms and softmax, which work on each row of a tensor by itself.

A *row* is the last axis. Each way shards the rows over tiles, fetches the operand into that layout, and runs
a kernel there. A norm may also cut each row across several tiles. The softmax kernel needs whole rows, so a
few long ones are rewritten before planning (`graph/passes/long_softmax.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.arrays import ceil_div
from tilewright.graph import Value, ops
from tilewright.kernels import Evidence, Kernel
from tilewright.kernels.elementwise import elementwise
from tilewright.kernels.norm import MOMENTS, NORM, NORM_APPLY, NORM_MOMENTS
from tilewright.kernels.softmax import SOFTMAX, TERMS_SCALE
from tilewright.layout import Cut, Layout, Order, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import equal_parts, placements, row_parts, whole_rows
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Tensor
from tilewright.planner.resharding import fetch

FEW_PARTS = 8
"""A norm tries each way to cut a row into up to this many parts, and beyond that only the most parts."""

LEAST_TILES_PER_ROW = 8
"""A softmax is rewritten as reductions and elementwise steps only if each row can have this many tiles."""

REWRITTEN_SOFTMAX_CYCLES = 9000
"""About how long the rewritten softmax then takes."""

UNTIMED_MARGIN = 0.08
"""The published softmax was timed only with an F16 result, so the FP8 form must also be this much faster."""


def beside_rows(
    builder: Builder, parameters: Sequence[Value], layout: Layout, through: View | None = None
) -> list[Tensor]:
    """Fetch vectors with an element for each column, such as a norm's scale, to the tiles of `layout`.

    Each tile gets a copy of the elements for the columns that it holds. `through` is a view to take of each
    vector first.
    """
    rows = layout.rows
    beside = Layout(layout.dtype, columns=layout.columns, owners=rows.parts, owner_stride=rows.tile_stride)
    beside = replace(beside, first_tile=layout.first_tile)
    return [fetch(builder, parameter, beside, through) for parameter in parameters]


def norm(op: ops.Norm, request: Request) -> Iterator[Builder]:
    """Normalise whole rows, or rows that are cut into parts.

    Parts keep more tiles busy, and each tile then needs only its part of the scale and the bias. Each tile
    finds the moments (mean and variance) of its own part, and the tiles of a row exchange them.
    """
    x, *parameters = request.node.operands
    for layout in _norm_layouts(x, request):
        parts = layout.columns.parts
        builder = request.builder(parts=parts)
        source = fetch(builder, x, layout)
        vectors = beside_rows(builder, parameters, layout)
        kernel: Kernel
        if parts > 1:
            kernel = NORM_APPLY[op.centred]
            operands = [source, _all_gather_moments(builder, op, source, layout), *vectors]
        else:
            kernel = NORM[op.centred, x.dtype]
            operands = [source, *vectors]
        (normalised,) = builder.compute(kernel, operands, [layout], scalar=op.epsilon)
        builder.define(request.node.results[0], normalised)
        yield builder


def _norm_layouts(x: Value, request: Request) -> Iterator[Layout]:
    """The layouts to try for a norm. Only F16 has kernels for parts of rows."""
    tiles = request.start.tiles
    possible = equal_parts(x, tiles) if x.dtype is DType.F16 else [1]
    for parts in possible:
        if parts <= FEW_PARTS or parts in (possible[-1], request.fixed.parts):
            yield from placements(row_parts(x, tiles, parts), tiles)


def _all_gather_moments(builder: Builder, op: ops.Norm, source: Tensor, layout: Layout) -> Tensor:
    """Find the moments of each part of a row, and give all of them to every tile that has a part of it."""
    parts = layout.columns.parts
    # The moments have the shape [part, row, moment], so the batch axis counts the parts.
    local = replace(layout, dtype=DType.F32, batch=Cut(parts, parts, tile_stride=1), columns=Cut(MOMENTS))
    (moments,) = builder.compute(NORM_MOMENTS[op.centred], [source], [local])
    replicated = builder.tensor(replace(local, batch=Cut(parts), owners=parts))
    return builder.move(moments, View.identity(local.size), replicated)


def softmax(op: ops.Softmax, request: Request) -> Iterator[Builder]:
    """Compute, on whole rows, the *terms* exp(x - max x) and each row's sum of them.

    Dividing by the sums is a separate operation. The terms may come out in FP8 if only an FP8 product uses
    them.
    """
    (x,) = request.node.operands
    terms, sums = request.node.results
    dtypes = [x.dtype]
    if request.start.scope.fp8_scales.get(terms) == (TERMS_SCALE,):
        dtypes.append(DType.FP8)
    for dtype in dtypes:
        kernel = SOFTMAX[dtype]
        for layout in _softmax_layouts(x, request.start.tiles):
            builder = request.builder(precision=str(dtype), tiles=len(layout.pieces))
            terms_layout = replace(layout, dtype=dtype, order=Order(kernel.panel))
            sums_layout = Layout(
                DType.F32, batch=layout.batch, rows=layout.rows, first_tile=layout.first_tile
            )
            source = fetch(builder, x, layout)
            # Some kernels cannot take every scale, and then a multiplication comes first.
            factor, scale = builder.limits.library.select(kernel).split_scale(op.scale)
            if factor != 1:
                (source,) = builder.compute(elementwise("mul", x.dtype, 1), [source], [layout], factor)
            before = builder.score_bound
            tensors = builder.compute(kernel, [source], [terms_layout, sums_layout], scalar=scale)
            if dtype is DType.FP8 and builder.limits.library.select(kernel).evidence is Evidence.DERIVED:
                builder.charge(UNTIMED_MARGIN * (builder.score_bound - before))
            builder.define(terms, tensors[0])
            builder.define(sums, tensors[1])
            yield builder


def has_long_rows(x: Value, limits: Limits) -> bool:
    """Whether the softmax of `x` is faster as reductions, which share a row among tiles, than as a kernel."""
    columns = x.shape[-1]
    if x.size // columns * LEAST_TILES_PER_ROW > limits.target.tiles:
        return False
    return limits.costs.one_call(SOFTMAX[x.dtype], rows=1, columns=columns) > REWRITTEN_SOFTMAX_CYCLES


def _softmax_layouts(x: Value, tiles: int) -> Iterator[Layout]:
    """The layouts to try for a softmax.

    The rows are spread evenly. If that gives some tile rows of two matrices (two attention heads, say), and
    there are enough tiles, a further layout gives each matrix tiles of its own.
    """
    even = whole_rows(x, tiles, Order(SOFTMAX[x.dtype].panel))
    yield from placements(even, tiles)
    rows_per_matrix = x.shape[-2] if len(x.shape) > 2 else 1
    rows_per_tile = even.rows.largest
    matrices = even.rows.size // rows_per_matrix
    tiles_per_matrix = ceil_div(rows_per_matrix, rows_per_tile)
    if rows_per_matrix % rows_per_tile and matrices * tiles_per_matrix <= tiles:
        yield replace(
            even,
            batch=Cut(matrices, matrices, tile_stride=tiles_per_matrix),
            rows=Cut(rows_per_matrix, tiles_per_matrix, unit=rows_per_tile, tile_stride=1),
        )


STRATEGIES = {ops.Norm: norm, ops.Softmax: softmax}
