"""Views, which cost nothing until something fetches them, and concatenation."""

from collections.abc import Iterator

from tilewright.graph import Node, ops
from tilewright.layout import View
from tilewright.planner.draft import Draft, Held
from tilewright.planner.forms import STRETCHES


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


STRATEGIES = {ops.Reindex: reindex, ops.Concat: concat}
