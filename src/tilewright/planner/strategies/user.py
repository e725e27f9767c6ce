"""Users' own kernels, which take whole words of each operand, or whole rows."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.arrays import round_up
from tilewright.graph import ops
from tilewright.layout import Cut, View
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import whole_rows
from tilewright.planner.resharding import fetch
from tilewright.planner.strategies.elementwise import Call, ways_to_call
from tilewright.planner.strategies.rows import beside_rows


def user_kernel(op: ops.Custom, request: Request) -> Iterator[Builder]:
    if op.kernel.by_rows:
        return _on_rows(op, request)
    call = Call(op.kernel, request.node.operands, None, op.kernel.keeps_zeros)
    return ways_to_call(call, request, op.kernel.lanes)


def _on_rows(op: ops.Custom, request: Request) -> Iterator[Builder]:
    """The kernel pads the rows of its result too, and a view leaves that out."""
    operands, builder = request.node.operands, request.builder()
    layout = whole_rows(operands[0], request.start.tiles)
    tensors = [fetch(builder, x, layout) for x in operands[: op.whole_operands]]
    tensors += beside_rows(builder, operands[op.whole_operands :], layout)
    rows, pitch = layout.rows.size, round_up(op.width, op.kernel.lanes)
    kernel = op.kernel.for_rows(op.columns, op.width)
    (padded,) = builder.compute(kernel, tensors, [replace(layout, columns=Cut(pitch))])
    builder.define(
        request.node.results[0], padded, View.strided([rows, op.width], [pitch, 1], 0, rows * pitch)
    )
    yield builder


STRATEGIES = {ops.Custom: user_kernel}
