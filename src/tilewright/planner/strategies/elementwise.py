"""Functions of each element."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.graph import Node, Value, ops
from tilewright.graph.constants import uniform
from tilewright.kernels.elementwise import Stepwise, conversion, elementwise, immediates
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


class Call(NamedTuple):
    """How a node would run by itself."""

    kernel: Stepwise
    operands: tuple[Value, ...]  # those that are in memory
    scalar: float | None
    keeps_padding: bool  # whether zeros give zero


def call_for(node: Node) -> Call:
    op, position, scalar = node.op, None, None
    if isinstance(op, ops.Map):
        for i in immediates(op.function):
            if (number := _immediate(node.operands[i])) is not None:
                position, scalar = i, number
        kernel: Stepwise = elementwise(op.function, node.operands[-1].dtype, position)
    else:
        kernel = conversion(node.operands[0].dtype, node.results[0].dtype)
    zeros = [
        np.array(scalar if i == position else 0).astype(x.dtype.wide) for i, x in enumerate(node.operands)
    ]
    operands = tuple(operand for i, operand in enumerate(node.operands) if i != position)
    return Call(kernel, operands, scalar, bool(op.evaluate(*zeros)[0] == 0))


def element_by_element(node: Node, op: ops.Map | ops.Cast, start: Draft) -> Iterator[Draft]:
    return ways_to_call(call_for(node), node, start)


def ways_to_call(call: Call, node: Node, start: Draft) -> Iterator[Draft]:
    """For the result of `node`: where one of the operands already is, or spread evenly."""
    (result,) = node.results
    choices = [
        (replace(source.layout, dtype=result.dtype), view)
        for source, view in map(start.find, call.operands)
        if isinstance(source, Tensor) and view.permutes and _unbroken(source.layout)
        if call.keeps_padding or not source.layout.padded
    ]
    choices += [(start.spread(result, least), View.identity(result.size)) for least in STRETCHES]
    for layout, view in dict.fromkeys(choices):
        draft = start.fork(node.origin)
        tensors = [draft.fetch(x, replace(layout, dtype=x.dtype), view.inverse) for x in call.operands]
        draft.define(result, draft.compute(call.kernel, tensors, [layout], call.scalar or 0)[0], view)
        yield draft


STRATEGIES = {ops.Map: element_by_element, ops.Cast: element_by_element}
