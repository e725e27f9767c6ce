"""The strategy for reductions along the last axis.

A tile can reduce whole rows. Where there are too few rows to keep the tiles busy, each row may also be cut
into parts. Here one row is summed in two parts:

    tile 0:  a b c d   ->   a+b+c+d   ->   both partial results   ->   their sum
    tile 1:  e f g h   ->   e+f+g+h   ->   (sent to tile 0)
"""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.graph import ops
from tilewright.kernels.reductions import REDUCE
from tilewright.layout import Cut, View
from tilewright.planner.builder import Builder, Request
from tilewright.planner.layouts import ROW_GRAIN, whole_rows
from tilewright.planner.resharding import fetch

SHORTEST_PART = 128
"""The fewest elements in a part of a row. A shorter part saves less than gathering its result costs."""

TOO_MANY_PARTS, FEWER_PARTS = 512, 192
"""One tile receives every part's result, and each receive takes time and room in its exchange row. A row as
long as a large vocabulary is therefore cut into fewer, longer parts."""


def reduce(op: ops.Reduce, request: Request) -> Iterator[Builder]:
    """Reduce whole rows at once or, if that leaves tiles idle, parts of rows and then their results."""
    (x,) = request.node.operands
    (result,) = request.node.results
    tiles = request.start.tiles
    kernel = REDUCE[op.function, x.dtype]
    whole = whole_rows(x, tiles)
    busy_tiles = whole.rows.parts
    columns = whole.columns.size
    most_parts = min(tiles // busy_tiles, columns // SHORTEST_PART)
    if most_parts > TOO_MANY_PARTS:
        most_parts = FEWER_PARTS
    for parts in [1, most_parts] if most_parts > 1 else [1]:
        builder = request.builder()
        # The parts of a row are `busy_tiles` apart, so the first is on the tile that `whole` gives the row.
        in_parts = replace(whole, columns=Cut(columns, parts, unit=ROW_GRAIN, tile_stride=busy_tiles))
        partial_results = replace(whole, columns=Cut(parts, parts, tile_stride=busy_tiles))
        source = fetch(builder, x, in_parts)
        (reduced,) = builder.compute(kernel, [source], [partial_results], scalar=op.scale)
        if parts > 1:
            gathered = builder.tensor(replace(whole, columns=Cut(parts)))
            builder.move(reduced, View.identity(partial_results.size), gathered)
            # The first stage has already applied the scale.
            (reduced,) = builder.compute(kernel, [gathered], [replace(whole, columns=Cut(1))], scalar=1)
        builder.define(result, reduced)
        yield builder


STRATEGIES = {ops.Reduce: reduce}
