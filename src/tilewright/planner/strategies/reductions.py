"""Reductions along the last axis."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.graph import Node, ops
from tilewright.kernels.reductions import REDUCE
from tilewright.layout import Cut, View
from tilewright.planner.draft import Draft
from tilewright.planner.forms import whole_rows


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


STRATEGIES = {ops.Reduce: reduce}
