"""Functions of each element."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.graph import Node, Value, ops
from tilewright.graph.constants import uniform
from tilewright.kernels.elementwise import conversion, elementwise, immediates
from tilewright.layout import Layout, View
from tilewright.numerics import decode, encode
from tilewright.planner.draft import Draft
from tilewright.planner.forms import STRETCHES, is_dense
from tilewright.planner.plan import Tensor


def _immediate(value: Value) -> float | None:
    """The number that every element of a constant is, as the chip would hold it, if a call can."""
    if (number := uniform(value)) is None:
        return None
    code, clipped = encode(np.array(number), value.dtype)
    held = float(decode(code, value.dtype))
    return None if clipped or held != float(np.float32(held)) else held  # a clipped weight is warned of


def _unbroken(layout: Layout) -> bool:
    """Whether a piece would have no slack between its planes in any type."""
    return is_dense(layout) and (layout.batch.largest == 1 or bool(layout.order.panel))


def element_by_element(node: Node, op: ops.Map | ops.Cast, start: Draft) -> Iterator[Draft]:
    """Where one of the operands already is, or spread evenly."""
    (result,), operands = node.results, node.operands
    position, scalar = None, 0.0
    if isinstance(op, ops.Cast):
        kernel = conversion(operands[0].dtype, op.dtype)
    else:
        for i in immediates(op.function):
            if (number := _immediate(operands[i])) is not None:
                position, scalar = i, number
        kernel = elementwise(op.function, operands[-1].dtype, position)
    padding = [np.array(scalar if i == position else 0).astype(x.dtype.wide) for i, x in enumerate(operands)]
    keeps_padding = op.evaluate(*padding)[0] == 0
    operands = tuple(operand for i, operand in enumerate(operands) if i != position)

    choices = [
        (replace(source.layout, dtype=result.dtype), view)
        for source, view in map(start.find, operands)
        if isinstance(source, Tensor) and view.permutes and _unbroken(source.layout)
        if keeps_padding or not source.layout.padded
    ]
    choices += [(start.spread(result, least), View.identity(result.size)) for least in STRETCHES]
    for layout, view in dict.fromkeys(choices):
        draft = start.fork(node.origin)
        tensors = [draft.fetch(x, replace(layout, dtype=x.dtype), view.inverse) for x in operands]
        draft.define(result, draft.compute(kernel, tensors, [layout], scalar)[0], view)
        yield draft


STRATEGIES = {ops.Map: element_by_element, ops.Cast: element_by_element}
