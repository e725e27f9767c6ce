"""Norms and softmax, whose kernels take rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.graph import Node, Value, ops
from tilewright.kernels.norm import MOMENTS, NORM, NORM_APPLY, NORM_MOMENTS
from tilewright.kernels.softmax import SOFTMAX, TERMS_SCALE
from tilewright.layout import Cut, Layout, Order, View
from tilewright.numerics import DType
from tilewright.planner.draft import Draft
from tilewright.planner.forms import equal_parts, row_parts, whole_rows
from tilewright.planner.plan import Tensor


def beside_rows(
    draft: Draft, parameters: Sequence[Value], layout: Layout, through: View | None = None
) -> list[Tensor]:
    """One row of each, cut as the rows of `layout` are, on all its tiles."""
    beside = Layout(
        layout.dtype, columns=layout.columns, owners=layout.rows.parts, owner_stride=layout.rows.tile_stride
    )
    return [draft.fetch(parameter, beside, through) for parameter in parameters]


def norm(node: Node, op: ops.Norm, start: Draft) -> Iterator[Draft]:
    """Whole rows; or parts of rows, which keep more tiles busy and need less of the scales and biases."""
    x, *parameters = node.operands
    possible = equal_parts(x, start.tiles) if x.dtype is DType.F16 else [1]
    for parts in [n for n in possible if n <= 8 or n == possible[-1] or n == start.fixed.parts]:
        draft, layout = start.fork(node.origin, parts=parts), row_parts(x, start.tiles, parts)
        source, rest = draft.fetch(x, layout), beside_rows(draft, parameters, layout)
        if parts > 1:
            own = Layout(DType.F32, batch=Cut(parts, parts, 1, 1), rows=layout.rows, columns=Cut(MOMENTS))
            (moments,) = draft.compute(NORM_MOMENTS[op.centred], [source], [own])
            gathered = draft.tensor(replace(own, batch=Cut(parts), owners=parts))
            rest.insert(0, draft.move(moments, View.identity(own.size), gathered))
        kernel = NORM_APPLY[op.centred] if parts > 1 else NORM[op.centred, x.dtype]
        draft.define(node.results[0], draft.compute(kernel, [source, *rest], [layout], op.epsilon)[0])
        yield draft


def softmax(node: Node, op: ops.Softmax, start: Draft) -> Iterator[Draft]:
    """Rows dealt out evenly, or each matrix's by themselves. The terms may come out in FP8."""
    (x,), terms = node.operands, node.results[0]
    even = whole_rows(x, start.tiles, Order(SOFTMAX[x.dtype].panel))
    layouts, height = [even], even.rows.largest
    rows = x.shape[-2] if len(x.shape) > 2 else 1
    matrices, parts = even.rows.size // rows, -(-rows // height)
    if rows % height and matrices * parts <= start.tiles:
        layouts.append(
            replace(even, batch=Cut(matrices, matrices, 1, parts), rows=Cut(rows, parts, height, 1))
        )
    for dtype in [x.dtype, DType.FP8][: 1 + (start.rounded.get(terms) == (TERMS_SCALE,))]:
        for layout in layouts:
            draft, kernel = (
                start.fork(node.origin, precision=str(dtype), tiles=len(layout.pieces)),
                SOFTMAX[dtype],
            )
            results = [
                replace(layout, dtype=dtype, order=Order(kernel.panel)),
                Layout(DType.F32, batch=layout.batch, rows=layout.rows),
            ]
            tensors = draft.compute(kernel, [draft.fetch(x, layout)], results, op.scale)
            for result, tensor in zip(node.results, tensors, strict=True):
                draft.define(result, tensor)
            yield draft


STRATEGIES = {ops.Norm: norm, ops.Softmax: softmax}
