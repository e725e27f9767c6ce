"""Reductions along the last axis."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.graph import ops
from tilewright.kernels.reductions import REDUCE
from tilewright.layout import Cut, View
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import ROW_GRAIN, whole_rows
from tilewright.planner.resharding import fetch

SHORTEST_PART = 128
"""Elements. Reducing a shorter part of a row saves less than gathering its result costs."""


def reduce(op: ops.Reduce, request: Request) -> Iterator[Builder]:
    """Reduce whole rows at once or, if that leaves tiles idle, parts of rows and then their results."""
    (x,), (result,), tiles = request.node.operands, request.node.results, request.start.tiles
    kernel = REDUCE[op.function, x.dtype]
    whole = whole_rows(x, tiles)
    busy_tiles, columns = whole.rows.parts, whole.columns.size
    most_parts = max(min(tiles // busy_tiles, columns // SHORTEST_PART), 1)
    for parts in dict.fromkeys([1, most_parts]):
        builder = request.builder()
        in_parts = replace(whole, columns=Cut(columns, parts, ROW_GRAIN, busy_tiles))
        one_from_each = replace(whole, columns=Cut(parts, parts, 1, busy_tiles))
        (reduced,) = builder.compute(kernel, [fetch(builder, x, in_parts)], [one_from_each], op.scale)
        if parts > 1:
            gathered = builder.tensor(replace(whole, columns=Cut(parts)))
            builder.move(reduced, View.identity(one_from_each.size), gathered)
            (reduced,) = builder.compute(kernel, [gathered], [replace(whole, columns=Cut(1))], 1)
        builder.define(result, reduced)
        yield builder


STRATEGIES = {ops.Reduce: reduce}
