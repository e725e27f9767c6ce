"""Functions of each element."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tilewright.graph import Node, Value, ops
from tilewright.graph.constants import uniform
from tilewright.kernels import Kernel
from tilewright.kernels.elementwise import Stepwise, conversion, elementwise, immediates
from tilewright.layout import Layout, View
from tilewright.numerics import DType, decode, encode
from tilewright.planner.builder import Builder, Request
from tilewright.planner.choices import OPEN, Choice
from tilewright.planner.layouts import SHORTEST_SLICES, is_dense, placements, spread
from tilewright.planner.plan import Tensor
from tilewright.planner.resharding import fetch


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


Callee = TypeVar("Callee", bound=Kernel, covariant=True)


class Call(NamedTuple, Generic[Callee]):
    """How a node would run by itself."""

    kernel: Callee
    operands: tuple[Value, ...]  # those that are in memory
    scalar: float | None
    keeps_padding: bool  # whether zeros give zero
    has_plain_sums: bool = False


def call_for(node: Node) -> Call[Stepwise]:
    """The kernel for a map or a cast. A constant whose elements are all equal becomes its scalar."""
    op = node.op
    position = None
    scalar = None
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
    return Call(kernel, operands, scalar, bool(op.evaluate(*zeros)[0] == 0), has_plain_sums([node]))


def has_plain_sums(nodes: Sequence[Node]) -> bool:
    """Whether some of the nodes add or subtract, and none of those applies a mask."""
    sums = [x.op for x in nodes if isinstance(x.op, ops.Map) and x.op.function in ("add", "sub")]
    return bool(sums) and not any(op.masks for op in sums)


def element_by_element(op: ops.Map | ops.Cast, request: Request) -> Iterator[Builder]:
    if op == ops.Cast(DType.FP8):
        return _round_to_fp8(request)
    return ways_to_call(call_for(request.node), request)


def _round_to_fp8(request: Request) -> Iterator[Builder]:
    """Fetching a value into an FP8 layout rounds it on the way."""
    (x,) = request.node.operands
    (result,) = request.node.results
    builder = request.builder()
    builder.define(result, fetch(builder, x, spread(result, request.start.tiles)))
    yield builder


def ways_to_call(call: Call[Kernel], request: Request, grain: int = 1) -> Iterator[Builder]:
    """Compute the result where one of the operands already is, or spread evenly.

    The kernel takes a multiple of `grain` elements, which divides their number and the grain of a spread.
    """
    (result,), start = request.node.results, request.start
    forms = [
        (source.layout.with_dtype(result.dtype), view)
        for source, view in map(start.find, call.operands)
        if isinstance(source, Tensor) and view.permutes and _unbroken(source.layout)
        if call.keeps_padding or not source.layout.padded
        if grain == 1 or not (source.layout.piece_sizes % grain).any()
    ]
    even = [
        x for least in SHORTEST_SLICES for x in placements(spread(result, start.tiles, least), start.tiles)
    ]
    forms += [(layout, View.identity(result.size)) for layout in even]
    for layout, view in dict.fromkeys(forms):
        builder = request.builder()
        tensors = [fetch(builder, x, layout.with_dtype(x.dtype), view.inverse) for x in call.operands]
        (computed,) = builder.compute(call.kernel, tensors, [layout], call.scalar or 0, call.has_plain_sums)
        builder.define(result, computed, view)
        yield builder


def ownership(request: Request, operands: Sequence[Value], builder: Builder) -> Choice:
    """Describe, for a plan file, which tiles own the result that a builder has computed."""
    result, start = request.node.results[0], request.start
    tensor = builder.find(result).source
    if not isinstance(tensor, Tensor):
        return OPEN
    layout, sources = tensor.layout, [start.find(x).source for x in operands]
    with_operand = layout in [x.layout.with_dtype(layout.dtype) for x in sources if isinstance(x, Tensor)]
    even = layout in [Layout.spread(result.size, layout.dtype, start.tiles, n) for n in SHORTEST_SLICES]
    return Choice(owners="operand" if with_operand and not even else "spread", tiles=len(layout.pieces))


STRATEGIES = {ops.Map: element_by_element, ops.Cast: element_by_element}
