"""Views, which cost nothing until something fetches them, and concatenation."""

from collections.abc import Iterator

from tilewright.graph import ops
from tilewright.layout import View
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import SHORTEST_SLICES, spread
from tilewright.planner.partial import Binding
from tilewright.planner.resharding import fetch, place


def reindex(op: ops.Reindex, request: Request) -> Iterator[Builder]:
    """The result is another view of the operand's source. Two fill values need a move between them."""
    builder, (x,) = request.builder(), request.node.operands
    source, view = builder.find(x)
    if not view.composes_with(op.view):
        source = fetch(builder, x, spread(x, request.start.tiles))
        view = View.identity(x.size)
    builder.define_view(request.node.results[0], Binding(source, view.then(op.view)))
    yield builder


def concat(op: ops.Concat, request: Request) -> Iterator[Builder]:
    """Spread the result evenly. Each part is padded to the result's shape, and moved without its padding."""
    (result,), tiles = request.node.results, request.start.tiles
    for layout in dict.fromkeys(spread(result, tiles, least) for least in SHORTEST_SLICES):
        builder, before = request.builder(), 0
        joined = builder.tensor(layout)
        for part in request.node.operands:
            tensor, view = place(builder, part)
            if view.fills:  # its own fill must be written, so it is carried out first
                tensor = fetch(builder, part, spread(part, tiles))
                view = View.identity(part.size)
            widths = [(0, 0)] * len(part.shape)
            widths[op.axis] = before, result.shape[op.axis] - before - part.shape[op.axis]
            builder.move(tensor, view.then(View.pad(part.shape, widths)), joined, partial=True)
            before += part.shape[op.axis]
        builder.define(result, joined)
        yield builder


STRATEGIES = {ops.Reindex: reindex, ops.Concat: concat}
