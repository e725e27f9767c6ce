"""The ways to carry out each kind of operation. Each strategy yields a draft for each way."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.graph import Node, Op, Value, ops
from tilewright.kernels.elementwise import elementwise
from tilewright.kernels.norm import NORM
from tilewright.kernels.reductions import REDUCE
from tilewright.kernels.softmax import PANEL, SOFTMAX
from tilewright.layout import ROW_MAJOR, Cut, Layout, Order, View
from tilewright.native import ceil_div
from tilewright.numerics import DType, decode, encode
from tilewright.planner.draft import Draft, Held
from tilewright.planner.plan import Tensor
from tilewright.planner.products import product

STRETCHES = (64, 1024)
"""Elements a tile to try at the least when spreading a value: more tiles, or fewer and longer transfers."""


def reindex(node: Node, op: ops.Reindex, start: Draft) -> Iterator[Draft]:
    draft, (x,) = start.fork(node.origin), node.operands
    source, view = draft.find(x)
    if not view.composes_with(op.view):
        source, view = draft.fetch(x, draft.spread(x)), View.identity(x.size)
    draft.held[node.results[0]] = Held(source, view.then(op.view))
    yield draft


def concat(node: Node, op: ops.Concat, start: Draft) -> Iterator[Draft]:
    (result,) = node.results
    for layout in dict.fromkeys(start.spread(result, least) for least in STRETCHES):
        draft, before = start.fork(node.origin), 0
        joined = draft.tensor(layout)
        for part in node.operands:
            tensor, view = draft.place(part)
            if view.fills:
                tensor, view = draft.fetch(part, draft.spread(part)), View.identity(part.size)
            widths = [(0, 0)] * len(part.shape)
            widths[op.axis] = before, result.shape[op.axis] - before - part.shape[op.axis]
            draft.move(tensor, view.then(View.pad(part.shape, widths)), joined, partial=True)
            before += part.shape[op.axis]
        draft.define(result, joined)
        yield draft


def _immediate(value: Value) -> float | None:
    """The number that every element of a constant is, as the chip would hold it."""
    if value.data is None or any(
        stride for stride, size in zip(value.data.strides, value.shape, strict=True) if size > 1
    ):
        return None
    code, clipped = encode(value.data.flat[0], value.dtype)
    return None if clipped else float(decode(code, value.dtype))  # as a weight, it is warned of


def element_by_element(node: Node, op: ops.Map | ops.Cast, start: Draft) -> Iterator[Draft]:
    """Where one of the operands already is, or spread evenly."""
    (result,), operands = node.results, list(node.operands)
    immediates = [_immediate(operand) for operand in operands] if len(operands) > 1 else []
    position = next((i for i, number in enumerate(immediates) if number is not None), None)
    scalar = 0.0 if position is None else immediates[position] or 0.0
    with np.errstate(all="ignore"):
        keeps_padding = (
            op.evaluate(*(np.array(scalar * 1.0 if i == position else 0.0) for i in range(len(operands))))[0]
            == 0
        )
    kernel = elementwise(op.function if isinstance(op, ops.Map) else "cast", operands[0].dtype, position)
    operands = [operand for i, operand in enumerate(operands) if i != position]

    choices = [
        (source.layout, view)
        for source, view in map(start.find, operands)
        if isinstance(source, Tensor) and view.permutes and is_dense(source.layout)
        if keeps_padding or not source.layout.padded
    ]
    choices += [(start.spread(operands[0], least), View.identity(result.size)) for least in STRETCHES]
    for layout, view in dict.fromkeys(choices):
        draft = start.fork(node.origin)
        tensors = [draft.fetch(operand, layout, view.inverse) for operand in operands]
        (tensor,) = draft.compute(kernel, tensors, [replace(layout, dtype=result.dtype)], scalar)
        draft.define(result, tensor, view)
        yield draft


def is_dense(layout: Layout) -> bool:
    """Whether each element is on one tile, whose piece is one array with no slack."""
    return layout.replicas == 1 and layout.layers.size == 1


def whole_rows(value: Value, tiles: int, order: Order = ROW_MAJOR) -> Layout:
    """The value's rows, with as few on a tile as can be, on as few tiles as that takes."""
    columns = value.shape[-1] if value.shape else 1
    rows = value.size // columns
    parts = ceil_div(rows, ceil_div(rows, tiles))
    return Layout(value.dtype, rows=Cut(rows, parts, 1, 1), columns=Cut(columns), order=order)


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


def reduce(node: Node, op: ops.Reduce, start: Draft) -> Iterator[Draft]:
    """Whole rows at once; or, where that leaves tiles idle, parts of rows and then their results."""
    (x,), kernel = node.operands, REDUCE[op.function, node.operands[0].dtype]
    whole = whole_rows(x, start.tiles)
    rows, columns = whole.rows, whole.columns.size
    for parts in dict.fromkeys([1, max(min(start.tiles // rows.parts, columns // 128), 1)]):
        draft = start.fork(node.origin)
        cut = replace(whole, columns=Cut(columns, parts, 8, rows.parts))
        partial = replace(whole, columns=Cut(parts, parts, 1, rows.parts))
        (result,) = draft.compute(kernel, [draft.fetch(x, cut)], [partial], op.scale)
        if parts > 1:
            gathered = draft.tensor(replace(whole, columns=Cut(parts)))
            draft.move(result, View.identity(partial.size), gathered)
            (result,) = draft.compute(kernel, [gathered], [replace(whole, columns=Cut(1))], 1)
        draft.define(node.results[0], result)
        yield draft


STRATEGIES: dict[type[Op], Callable[[Node, Any, Draft], Iterator[Draft]]] = {
    ops.Reindex: reindex,
    ops.Concat: concat,
    ops.Map: element_by_element,
    ops.Cast: element_by_element,
    ops.Reduce: reduce,
    ops.MatMul: product,
    ops.Norm: norm,
    ops.Softmax: softmax,
}
