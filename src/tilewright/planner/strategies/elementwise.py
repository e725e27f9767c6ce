"""Functions of each element."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.graph import Node, Value, ops
from tilewright.kernels.elementwise import elementwise
from tilewright.layout import View
from tilewright.numerics import decode, encode
from tilewright.planner.draft import Draft
from tilewright.planner.forms import STRETCHES, is_dense
from tilewright.planner.plan import Tensor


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


STRATEGIES = {ops.Map: element_by_element, ops.Cast: element_by_element}
