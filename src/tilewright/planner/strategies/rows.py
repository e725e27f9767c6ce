"""Norms and softmax, whose kernels take whole rows."""

from collections.abc import Iterator

from tilewright.graph import Node, ops
from tilewright.kernels.norm import NORM
from tilewright.kernels.softmax import PANEL, SOFTMAX
from tilewright.layout import ROW_MAJOR, Layout, Order
from tilewright.numerics import DType
from tilewright.planner.draft import Draft
from tilewright.planner.forms import whole_rows


def norm(node: Node, op: ops.Norm, start: Draft) -> Iterator[Draft]:
    draft, (x, *parameters) = start.fork(node.origin), node.operands
    layout = whole_rows(x, draft.tiles)
    beside = Layout(x.dtype, columns=layout.columns, holders=layout.rows.parts)
    operands = [draft.fetch(x, layout), *(draft.fetch(parameter, beside) for parameter in parameters)]
    (tensor,) = draft.compute(NORM[op.centred, x.dtype], operands, [layout], op.epsilon)
    draft.define(node.results[0], tensor)
    yield draft


def softmax(node: Node, op: ops.Softmax, start: Draft) -> Iterator[Draft]:
    draft, (x,) = start.fork(node.origin), node.operands
    layout = whole_rows(x, draft.tiles, Order(PANEL) if x.dtype is DType.F16 else ROW_MAJOR)
    sums = Layout(DType.F32, rows=layout.rows)
    tensors = draft.compute(SOFTMAX[x.dtype], [draft.fetch(x, layout)], [layout, sums], op.scale)
    for result, tensor in zip(node.results, tensors, strict=True):
        draft.define(result, tensor)
    yield draft


STRATEGIES = {ops.Norm: norm, ops.Softmax: softmax}
