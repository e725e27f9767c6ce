"""Scatters. Nothing can be routed by data, so a tile is sent positions whether or not it has their rows.

A tile's time depends on its positions and its columns, so the work is shared by cutting those. Each
*group* of positions has a whole table of its own. The first group's starts as the operand, the others' start
neutral, and all are combined at the end as a product's partial sums are:

    positions 2 0 | 2 2      group 0:  t0+b  t1  t2+a      ->   t0+b  t1  t2+a+c+d
    updates   a b | c d      group 1:  0     0   c+d

Cutting the table by rows saves no time in the kernel, but makes each tile's part of it smaller.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import ops
from tilewright.graph.constants import neutral, uniform
from tilewright.kernels.declaration import ALIGNMENT
from tilewright.kernels.indexing import POSITION_BYTES
from tilewright.kernels.scatter import COMBINE_PARTIALS, QUIET, SCATTER
from tilewright.layout import Cut, Layout, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.costs import RECEIVE_BYTES, SEND_BYTES
from tilewright.planner.limits import OVER_LIMIT_PENALTY
from tilewright.planner.plan import Tensor
from tilewright.planner.resharding import fetch, place
from tilewright.planner.strategies.indexing import UNIT, part_counts
from tilewright.planner.strategies.products import add_partials


def scatter(op: ops.Scatter, request: Request) -> Iterator[Builder]:
    table, positions, updates = request.node.operands
    (result,) = request.node.results
    (height, width), dtype = table.shape, table.dtype
    for groups, row_parts, column_parts in _grids(op, request):
        builder, per_group = request.builder(), row_parts * column_parts
        padded = round_up(height, UNIT) if groups > 1 else height
        given = Cut(positions.size, groups, UNIT, per_group)
        columns = Cut(width, column_parts, ALIGNMENT // dtype.bytes, 1)
        rows = Cut(padded, row_parts, UNIT, column_parts)
        by_columns = Layout(dtype, rows=given, columns=columns, owners=row_parts, owner_stride=column_parts)
        others = [
            fetch(builder, updates, by_columns),
            fetch(builder, positions, Layout(DType.I32, columns=given, owners=per_group)),
        ]
        layout = Layout(dtype, Cut(groups, groups, 1, per_group), rows=rows, columns=columns)
        tables = _first_tables(op, request, builder, layout, others[0])
        scalar = QUIET if op.drops_quietly else padded - height
        partials = builder.compute_in_place(SCATTER[op.function, dtype], [tables, *others[::-1]], scalar)
        combined = add_partials(builder, partials, COMBINE_PARTIALS[op.function, dtype])
        builder.define(result, combined, View.strided([result.size], [1], 0, padded * width))
        yield builder


def _first_tables(
    op: ops.Scatter, request: Request, builder: Builder, layout: Layout, updates: Tensor
) -> Tensor:
    """A tensor that the kernel may overwrite, with what each group's table holds at first."""
    table, groups = request.node.operands[0], layout.layers.size
    number, idle = uniform(table), neutral(op.function, table.dtype)
    is_idempotent = op.function in ("max", "min")
    can_fill = number == 0 or (number is not None and table.dtype.is_float)
    if number is not None and can_fill and (groups == 1 or number == idle or is_idempotent):
        return builder.move(
            updates, _only_fill(updates.layout.size, layout.size, number), builder.tensor(layout)
        )

    source, view = place(builder, table)
    if groups == 1:
        is_there = source.layout == layout and view.is_identity and not source.advances
        is_separate = source.storage is not updates.storage
        if is_there and is_separate and builder.can_overwrite(source, request.last_uses):
            return source
        return builder.move(source, view, builder.tensor(layout))
    if view.fills:  # a view has only one number to fill with
        alone = replace(layout, layers=Cut(1), rows=layout.rows._replace(size=table.shape[0]))
        source = builder.move(source, view, builder.tensor(alone))
        view = View.identity(table.size)
    spare = layout.size // groups - table.size
    if table.dtype.is_float or not idle:
        view = view.then(View.pad((table.size,), [(0, layout.size - table.size)], float(idle)))
    else:  # the chip cannot fill with this integer, but a maximum or a minimum may count the table again
        each = View.strided([groups, table.size + spare], [0, 1], 0, table.size + spare)
        view = view.then(View.pad((table.size,), [(0, spare)])).then(each)
    return builder.move(source, view, builder.tensor(layout))


def _only_fill(source_size: int, size: int, number: float) -> View:
    """A view that has `size` times one number, and nothing of its source."""
    padding = View.pad((source_size,), [(size, 0)], number)
    return padding.then(View.strided([size], [1], 0, padding.size))


def _grids(op: ops.Scatter, request: Request) -> list[list[int]]:
    """The most promising numbers of groups, of parts of the table's rows and of parts of its columns."""
    (table, positions, _), start = request.node.operands, request.start
    costs = start.limits.costs
    dtype = table.dtype
    height, width = table.shape
    grains = np.array([UNIT, UNIT, ALIGNMENT // dtype.bytes])
    units = ceil_div(np.array([positions.size, height, width]), grains)
    most_groups = 1 if (op.function, dtype) == ("prod", DType.I32) else units[0]  # nothing fills with 1
    grids = np.array(
        [
            (groups, rows, columns)
            for columns in part_counts(units[2], start.tiles)
            for groups in part_counts(most_groups, start.tiles // columns)
            for rows in part_counts(units[1], start.tiles // columns // groups)
        ]
    )
    groups, _, column_parts = grids.T
    given, rows, columns = np.minimum(ceil_div(units, grids) * grains, [positions.size, height, width]).T

    # Bytes on a tile. A part of a row usually arrives, and leaves, as a transfer of its own.
    held = rows * columns * dtype.bytes
    received = given * (columns * dtype.bytes + POSITION_BYTES)
    fragments = np.where(column_parts > 1, given + rows / groups, 0) + 2 * groups
    working = received + np.where(groups > 1, 2 * held, held)

    cycles = costs.call(SCATTER[op.function, dtype], positions=given, columns=columns)
    cycles = cycles + costs.transfer(received + held, fragments)
    slices = ceil_div(rows * columns, groups)
    combining = costs.call(COMBINE_PARTIALS[op.function, dtype], size=slices, partials=groups)
    cycles += np.where(groups > 1, costs.target.barrier + costs.exchange(held) + combining, 0)
    code = (SEND_BYTES + RECEIVE_BYTES) / 2 * fragments
    scores = (
        cycles + start.limits.byte_price * code + OVER_LIMIT_PENALTY * np.maximum(working - start.room, 0)
    )
    best: list[list[int]] = grids[np.argsort(scores, kind="stable")[: 2 + start.limits.effort]].tolist()
    return best


STRATEGIES = {ops.Scatter: scatter}
