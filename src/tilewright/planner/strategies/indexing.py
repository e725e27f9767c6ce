"""Gathers and updates. Nothing can be routed by data, so the positions go to every part of the table.

A table is cut mainly by columns. Where it is also cut by rows, each tile looks up what it has and
leaves zeros elsewhere, and the parts are added as a product's partial sums are.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Array, Ints, ceil_div, round_up
from tilewright.graph import Node, ops
from tilewright.kernels.indexing import LOOK_UP, POSITION_BYTES, WRITE_ROWS
from tilewright.kernels.partials import SUM_PARTIALS
from tilewright.layout import Cut, Layout, View
from tilewright.numerics import DType
from tilewright.planner.draft import Draft
from tilewright.planner.estimates import LATENCY, RECEIVE_BYTES
from tilewright.planner.limits import OVERDRAFT
from tilewright.planner.plan import Weights
from tilewright.planner.strategies.products import add_partials

UNIT = 8
"""Columns and positions are dealt in eights, which keeps rows whole words and suits `sum_partials`."""


def gather(node: Node, op: ops.Gather, start: Draft) -> Iterator[Draft]:
    (table, positions), (result,) = node.operands, node.results
    (height, width), count, dtype = table.shape, positions.size, table.dtype
    for groups, row_parts, column_parts in _rank_grids(node, start)[: 2 + start.limits.effort].tolist():
        draft, tiles = start.fork(node.origin), row_parts * column_parts
        padded = round_up(count, UNIT) if row_parts > 1 and width % UNIT else count
        asked, columns = Cut(padded, groups, UNIT, tiles), Cut(width, column_parts, UNIT, 1)
        rows = Cut(height, row_parts, 1, column_parts)
        wanted = Layout(DType.I32, columns=asked, owners=tiles)
        indices = draft.fetch(positions, wanted, View.pad((count,), [(0, padded - count)]))
        parts = draft.fetch(
            table, Layout(dtype, rows=rows, columns=columns, owners=groups, owner_stride=tiles)
        )
        output = Layout(dtype, Cut(row_parts, row_parts, 1, column_parts), rows=asked, columns=columns)
        (found,) = draft.compute(LOOK_UP[dtype], [parts, indices], [output])
        draft.define(result, add_partials(draft, found), View.strided([result.size], [1], 0, padded * width))
        yield draft


def _rank_grids(node: Node, draft: Draft) -> Ints:
    """Ways to cut the positions, the table's rows and its columns, the most promising first."""
    table, positions = node.operands
    units = ceil_div(positions.size, UNIT), table.shape[0], ceil_div(table.shape[1], UNIT)
    grids = np.array(
        [
            (groups, rows, columns)
            for columns in _part_counts(units[2], draft.tiles)
            for rows in _part_counts(units[1], draft.tiles // columns)
            for groups in _part_counts(units[0], draft.tiles // columns // rows)
        ]
    )
    groups, row_parts, _ = grids.T
    asked, rows, columns = ceil_div(np.array(units), grids).T
    asked, columns = np.minimum(asked * UNIT, positions.size), np.minimum(columns * UNIT, table.shape[1])
    held, found = rows * columns * table.dtype.bytes, asked * columns * table.dtype.bytes
    resident, limits = isinstance(draft.find(table).source, Weights), draft.limits
    fetched = held * ((groups > 1) | (not resident))

    target, looker, adder = limits.target, LOOK_UP[table.dtype], SUM_PARTIALS[table.dtype]
    cycles: Array = looker.on(target, looker.price(asked, columns))
    cycles = cycles + (asked * POSITION_BYTES + fetched + found) / target.exchange.width
    summing = adder.on(target, adder.price(ceil_div(asked * columns, row_parts), row_parts))
    cycles += (row_parts > 1) * (found / target.exchange.width + target.barrier + LATENCY + summing)
    kept = resident * held / groups + RECEIVE_BYTES * (groups + 2 * row_parts)
    working = asked * POSITION_BYTES + fetched + found * (1 + (row_parts > 1))
    # Weights that rest unevenly crowd out everything else on their tiles, whatever a byte's price.
    crowding = resident * np.maximum(held / groups - 1.25 * (held / groups).min() - 1024, 0)
    overdrawn = np.maximum(working - draft.room, 0)
    return grids[
        np.argsort(cycles + limits.byte_price * kept + crowding + OVERDRAFT * overdrawn, kind="stable")
    ]


def _part_counts(units: int, most: int) -> list[int]:
    """Ever fewer parts, from as many as there can be down to one."""
    counts = [min(units, most)]
    while counts[-1] > 1:
        counts.append(counts[-1] * 2 // 3)
    return counts


def update(node: Node, op: ops.Update, start: Draft) -> Iterator[Draft]:
    """Cut by columns as far as they go, and then by rows, each part of which needs all the new rows."""
    table, positions, windows = node.operands
    (height, width), dtype = table.shape, table.dtype
    widest = min(ceil_div(width, UNIT), start.tiles)
    for column_parts in dict.fromkeys([widest, ceil_div(widest, 8)]):
        for row_parts in dict.fromkeys([1, min(start.tiles // column_parts, ceil_div(height, UNIT))]):
            draft, columns = start.fork(node.origin), Cut(width, column_parts, UNIT, 1)
            layouts = (
                Layout(dtype, rows=Cut(height, row_parts, 1, column_parts), columns=columns),
                Layout(DType.I32, columns=Cut(positions.size), owners=row_parts * column_parts),
                Layout(
                    dtype,
                    rows=Cut(windows.size // width),
                    columns=columns,
                    owners=row_parts,
                    owner_stride=column_parts,
                ),
            )
            operands = [draft.fetch(x, layout) for x, layout in zip(node.operands, layouts, strict=True)]
            draft.define(node.results[0], draft.compute(WRITE_ROWS[dtype], operands, layouts[:1])[0])
            yield draft


STRATEGIES = {ops.Gather: gather, ops.Update: update}
