"""Gathers and updates. Nothing can be routed by data, so the positions go to every part of the table.

A table is cut mainly by columns. Where it is also cut by rows, each tile looks up what it has and
leaves zeros elsewhere, and the parts are added as a product's partial sums are.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.arrays import Ints, ceil_div, round_up
from tilewright.graph import Value, ops
from tilewright.kernels.indexing import LOOK_UP, POSITION_BYTES, UPDATE_ROWS, WRITE_ROWS
from tilewright.kernels.partials import SUM_PARTIALS
from tilewright.layout import Cut, Layout, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.constants import Constant, resident_weights
from tilewright.planner.costs import RECEIVE_BYTES
from tilewright.planner.host_reads import padded_width, read_rows, row_layouts
from tilewright.planner.layouts import table_home
from tilewright.planner.limits import OVER_LIMIT_PENALTY
from tilewright.planner.plan import UNSCALED, Tensor
from tilewright.planner.resharding import fetch
from tilewright.planner.residents import place_weights
from tilewright.planner.strategies.products import add_partials

UNIT = 8
"""Columns and positions are cut in eights, which keeps rows whole words and suits `sum_partials`."""


def gather(op: ops.Gather, request: Request) -> Iterator[Builder]:
    """Cut the positions into groups, each of which has the whole table, cut by rows and columns."""
    yield from gather_from_host(request)
    for groups, rows, columns in _gather_grids(request):
        yield look_up(request, groups, rows, columns)


def look_up(request: Request, groups: int, rows: Cut, columns: Cut) -> Builder:
    """Look each of some groups of positions up in a copy of the table that has these cuts."""
    (table, positions), (result,) = request.node.operands, request.node.results
    width = table.shape[1]
    count = positions.size
    dtype = table.dtype
    builder = request.builder()
    row_parts = rows.parts
    column_parts = columns.parts
    per_group = row_parts * column_parts
    has_odd_parts = width % UNIT or (column_parts > 1 and columns.unit % UNIT)
    padded = round_up(count, UNIT) if row_parts > 1 and has_odd_parts else count
    asked = Cut(padded, groups, UNIT, per_group)
    padding = View.pad((count,), [(0, padded - count)])
    indices = fetch(builder, positions, Layout(DType.I32, columns=asked, owners=per_group), padding)
    parts = fetch(
        builder, table, Layout(dtype, rows=rows, columns=columns, owners=groups, owner_stride=per_group)
    )
    output = Layout(dtype, Cut(row_parts, row_parts, 1, column_parts), rows=asked, columns=columns)
    (found,) = builder.compute(LOOK_UP[dtype], [parts, indices], [output])
    builder.define(result, add_partials(builder, found), View.strided([result.size], [1], 0, padded * width))
    return builder


def gather_from_host(request: Request) -> Iterator[Builder]:
    """If the table stays on the host, read only the rows that are asked for."""
    table, positions = request.node.operands
    (result,) = request.node.results
    start = request.start
    source, view = start.find(table)
    if not (isinstance(source, Constant) and source.weights.on_host) or view.fill:
        return
    height, width = table.shape
    count = positions.size
    dtype = table.dtype
    pitch = padded_width(width, dtype)
    padded = view.then(View.pad(table.shape, [(0, 0), (0, pitch - width)]))
    whole = Layout(dtype, rows=Cut(height), columns=Cut(pitch))
    for layout in row_layouts(count, pitch, dtype, start.limits.target):
        builder = request.builder()
        indices = fetch(
            builder, positions, Layout(DType.I32, columns=layout.rows, owners=layout.columns.parts)
        )
        on_host = place_weights(builder, start.constants.as_table(source), padded, UNSCALED, whole)
        rows = read_rows(builder, on_host, indices, layout)
        builder.define(result, rows, View.strided([count, width], [pitch, 1], 0, layout.size))
        yield builder


def _gather_grids(request: Request) -> Iterator[tuple[int, Cut, Cut]]:
    """Numbers of groups, with cuts of the table's rows and columns: the best few, and where it is.

    A table that has a home is not moved for the sake of fewer rows than one tile has.
    """
    (table, positions), start = request.node.operands, request.start
    (height, width), home = table.shape, _home_of(table, request)
    if not home or positions.size >= home.rows.largest:
        for groups, row_parts, column_parts in _rank_grids(request)[: 2 + start.limits.effort].tolist():
            yield groups, Cut(height, row_parts, 1, column_parts), Cut(width, column_parts, UNIT, 1)
    if home:
        yield 1, home.rows, home.columns


def _home_of(table: Value, request: Request) -> Layout | None:
    """The layout of a table that lies where it can be updated in place."""
    source, view = request.start.find(table)
    homes = [table_home(table, request.start.tiles, looked_up) for looked_up in (False, True)]
    return (
        source.layout if isinstance(source, Tensor) and view.is_identity and source.layout in homes else None
    )


def _rank_grids(request: Request) -> Ints:
    """Ways to cut the positions, the table's rows and its columns, the most promising first."""
    (table, positions), start = request.node.operands, request.start
    costs, dtype = start.limits.costs, table.dtype
    units = ceil_div(positions.size, UNIT), table.shape[0], ceil_div(table.shape[1], UNIT)
    grids = np.array(
        [
            (groups, rows, columns)
            for columns in part_counts(units[2], start.tiles)
            for rows in part_counts(units[1], start.tiles // columns)
            for groups in part_counts(units[0], start.tiles // columns // rows)
        ]
    )
    groups, row_parts, _ = grids.T
    asked, rows, columns = ceil_div(np.array(units), grids).T
    asked = np.minimum(asked * UNIT, positions.size)
    columns = np.minimum(columns * UNIT, table.shape[1])

    # Bytes on a tile.
    held, found = rows * columns * dtype.bytes, asked * columns * dtype.bytes
    is_weights = resident_weights(start.find(table).source) is not None
    fetched = np.where(groups > 1, held, 0) if is_weights else held
    resting = held / groups if is_weights else np.zeros(len(grids))
    received = asked * POSITION_BYTES + fetched
    working = received + np.where(row_parts > 1, 2 * found, found)

    cycles = costs.call(LOOK_UP[dtype], positions=asked, columns=columns, rows=rows)
    cycles = cycles + costs.transfer(received + found)
    summing = costs.call(SUM_PARTIALS[dtype], size=ceil_div(asked * columns, row_parts), partials=row_parts)
    cycles += np.where(row_parts > 1, costs.target.barrier + costs.exchange(found) + summing, 0)
    kept = resting + RECEIVE_BYTES * (groups + 2 * row_parts)
    # Weights that rest unevenly crowd out everything else on their tiles, whatever a byte's price.
    crowding = np.maximum(resting - 1.25 * resting.min() - 1024, 0)
    over_limit = np.maximum(working - start.room, 0)
    scores = cycles + start.limits.byte_price * kept + crowding + OVER_LIMIT_PENALTY * over_limit
    return grids[np.argsort(scores, kind="stable")]


def part_counts(units: int, most: int) -> list[int]:
    """Ever fewer parts, from as many as there can be down to one."""
    counts = [min(units, most)]
    while counts[-1] > 1:
        counts.append(counts[-1] * 2 // 3)
    return counts


def update(op: ops.Update, request: Request) -> Iterator[Builder]:
    """Write into the table itself if nothing needs it afterwards, and otherwise into a copy of it.

    Each part of the table gets all the positions, and its own columns of all the windows.
    """
    table, positions, windows = request.node.operands
    dtype = request.node.results[0].dtype
    for layout in _table_layouts(table, op.in_place, request):
        builder = request.builder()
        row_parts = layout.rows.parts
        column_parts = layout.columns.parts
        everywhere = Layout(DType.I32, columns=Cut(positions.size), owners=row_parts * column_parts)
        written = Cut(windows.size // table.shape[1])
        by_columns = replace(layout, rows=written, owners=row_parts, owner_stride=column_parts)
        target = fetch(builder, table, layout)
        others = [fetch(builder, positions, everywhere), fetch(builder, windows, by_columns)]
        separate = all(x.storage is not target.storage for x in others)
        if op.in_place and separate and builder.can_overwrite(target, request.last_uses):
            updated = builder.compute_in_place(UPDATE_ROWS[dtype], [target, *others])
        else:
            (updated,) = builder.compute(WRITE_ROWS[dtype], [target, *others], [layout])
        builder.define(request.node.results[0], updated)
        yield builder


def _table_layouts(table: Value, in_place: bool, request: Request) -> Iterator[Layout]:
    """A table that is in its home stays there. Any other is cut by columns, and perhaps by rows too."""
    (height, width), tiles = table.shape, request.start.tiles
    if in_place and (home := _home_of(table, request)):
        yield home
        return
    widest = min(ceil_div(width, UNIT), tiles)
    for column_parts in dict.fromkeys([widest, ceil_div(widest, 8)]):
        for row_parts in dict.fromkeys([1, min(tiles // column_parts, ceil_div(height, UNIT))]):
            rows = Cut(height, row_parts, 1, column_parts)
            yield Layout(table.dtype, rows=rows, columns=Cut(width, column_parts, UNIT, 1))


STRATEGIES = {ops.Gather: gather, ops.Update: update}
