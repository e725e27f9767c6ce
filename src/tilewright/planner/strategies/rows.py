"""Norms and softmax, whose kernels take rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.arrays import ceil_div
from tilewright.graph import Value, ops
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
"""A norm tries each way to cut a row into up to this many parts, and then only the finest."""

LEAST_TILES_A_ROW, WRITTEN_OUT_CYCLES = 8, 9000
"""With this many tiles for each row, a softmax that is written out takes about this long."""


def beside_rows(
    builder: Builder, parameters: Sequence[Value], layout: Layout, through: View | None = None
) -> list[Tensor]:
    """Fetch vectors to all tiles of `layout`, each cut as its rows are."""
    rows = layout.rows
    beside = Layout(layout.dtype, columns=layout.columns, owners=rows.parts, owner_stride=rows.tile_stride)
    beside = replace(beside, first_tile=layout.first_tile)
    return [fetch(builder, parameter, beside, through) for parameter in parameters]


def norm(op: ops.Norm, request: Request) -> Iterator[Builder]:
    """Normalise whole rows, or parts of rows, which keep more tiles busy and need less of the scales.

    With parts, each tile finds the moments of its own, and the tiles of a row exchange them.
    """
    (x, *parameters), tiles = request.node.operands, request.start.tiles
    possible = equal_parts(x, tiles) if x.dtype is DType.F16 else [1]
    counts = [n for n in possible if n <= FEW_PARTS or n in (possible[-1], request.fixed.parts)]
    for layout in [layout for n in counts for layout in placements(row_parts(x, tiles, n), tiles)]:
        parts = layout.columns.parts
        builder = request.builder(parts=parts)
        source = fetch(builder, x, layout)
        others = beside_rows(builder, parameters, layout)
        if parts > 1:
            own = replace(layout, dtype=DType.F32, batch=Cut(parts, parts, 1, 1), columns=Cut(MOMENTS))
            (moments,) = builder.compute(NORM_MOMENTS[op.centred], [source], [own])
            gathered = builder.tensor(replace(own, batch=Cut(parts), owners=parts))
            others.insert(0, builder.move(moments, View.identity(own.size), gathered))
        kernel = NORM_APPLY[op.centred] if parts > 1 else NORM[op.centred, x.dtype]
        (normalised,) = builder.compute(kernel, [source, *others], [layout], op.epsilon)
        builder.define(request.node.results[0], normalised)
        yield builder


def softmax(op: ops.Softmax, request: Request) -> Iterator[Builder]:
    """Take whole rows. The terms may come out in FP8 if only an FP8 product uses them."""
    (x,), (terms, sums) = request.node.operands, request.node.results
    dtypes = [x.dtype]
    if request.start.scope.fp8_scales.get(terms) == (TERMS_SCALE,):
        dtypes.append(DType.FP8)
    for dtype in dtypes:
        kernel = SOFTMAX[dtype]
        for layout in _softmax_layouts(x, request.start.tiles):
            builder = request.builder(precision=str(dtype), tiles=len(layout.pieces))
            results = [
                replace(layout, dtype=dtype, order=Order(kernel.panel)),
                Layout(DType.F32, batch=layout.batch, rows=layout.rows, first_tile=layout.first_tile),
            ]
            source = fetch(builder, x, layout)
            factor, scale = builder.limits.library.select(kernel).split_scale(op.scale)
            if factor != 1:
                (source,) = builder.compute(elementwise("mul", x.dtype, 1), [source], [layout], factor)
            tensors = builder.compute(kernel, [source], results, scale)
            builder.define(terms, tensors[0])
            builder.define(sums, tensors[1])
            yield builder


def has_long_rows(x: Value, limits: Limits) -> bool:
    """Whether a softmax is faster written out, with each row shared by several tiles, than in its kernel."""
    columns = x.shape[-1]
    if x.size // columns * LEAST_TILES_A_ROW > limits.target.tiles:
        return False
    return limits.costs.one_call(SOFTMAX[x.dtype], rows=1, columns=columns) > WRITTEN_OUT_CYCLES


def _softmax_layouts(x: Value, tiles: int) -> Iterator[Layout]:
    """The rows spread evenly; and, if there are tiles enough, so that no tile has rows of two matrices."""
    even = whole_rows(x, tiles, Order(SOFTMAX[x.dtype].panel))
    yield from placements(even, tiles)
    rows, height = x.shape[-2] if len(x.shape) > 2 else 1, even.rows.largest
    matrices, parts = even.rows.size // rows, ceil_div(rows, height)
    if rows % height and matrices * parts <= tiles:
        yield replace(even, batch=Cut(matrices, matrices, 1, parts), rows=Cut(rows, parts, height, 1))


STRATEGIES = {ops.Norm: norm, ops.Softmax: softmax}
