"""Strategies for a matrix product: a grid of tiles, in either orientation.

A grid cuts batch × rows × inner × columns, and each tile multiplies one block. Its left operand is
replicated across the columns, and its right across the rows. If the inner axis is cut, the tiles that
share an output block each add up a stretch of it. Every grid is ranked by a formula over the same
prices, and the best few are then priced in full, with the moves from wherever the operands are.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.graph import Node, ops
from tilewright.kernels import KERNELS
from tilewright.kernels.matmul import PANEL_COLUMNS, MatMul
from tilewright.kernels.reductions import SUM_PARTIALS
from tilewright.layout import Cut, Layout, Order, View
from tilewright.native import Ints, ceil_div, ranks
from tilewright.numerics import DType
from tilewright.planner.draft import OVERDRAFT, Draft
from tilewright.planner.estimates import LATENCY, RECEIVE_BYTES
from tilewright.planner.plan import Weights
from tilewright.target import WORD, Target

ONWARD_CYCLES = 2
"""Roughly what each element of a tile's result costs in the steps that follow."""


class Grid(NamedTuple):
    """Sizes, or the number of parts that each is cut into."""

    batch: int
    rows: int
    inner: int
    columns: int


def product(node: Node, op: ops.MatMul, start: Draft) -> Iterator[Draft]:
    left, right = node.operands
    batch, (inner, columns) = math.prod(right.shape[:-2]), right.shape[-2:]
    rows = left.size // (batch * inner)
    kernel = KERNELS[f"matmul_{DType.FP8 if op.scales else left.dtype}"]
    assert isinstance(kernel, MatMul)
    scales = op.scales or (0, 0)
    # The kernel takes both operands with the inner axis last, so either can be its left one.
    sides = [(left, View.identity(left.size), scales[0]), (right, _swap(batch, inner, columns), scales[1])]
    orientations = [
        (sides, Grid(batch, rows, inner, columns), None),
        (sides[::-1], Grid(batch, columns, inner, rows), _swap(batch, columns, rows)),
    ]
    limits = start.limits
    room = (limits.working_bytes - start.live_bytes) // 4096 * 4096
    for operands, sizes, result_view in orientations:
        resident = [isinstance(start.find(value).source, Weights) for value, _, _ in operands]
        grids = _rank_grids(kernel, sizes, (resident[0], resident[1]), room, limits.byte_price, limits.target)
        for grid in grids[: 2 + 3 * limits.effort]:
            draft = start.fork(node.origin)
            *layouts, output = _layouts(kernel, sizes, grid)
            order = (1, 0) if resident[0] else (0, 1)  # weights last, to share the other's final exchange
            tensors = {i: draft.fetch(operands[i][0], layouts[i], *operands[i][1:]) for i in order}
            (result,) = draft.compute(kernel, [tensors[0], tensors[1]], [output], 2.0 ** sum(scales))
            if grid.inner > 1:
                summed = replace(
                    output, layers=Cut(1), holders=grid.inner, holder_stride=grid.columns, dealt=True
                )
                partials = draft.tensor(replace(summed, layers=Cut(grid.inner)))
                draft.move(result, View.identity(output.size), partials)
                (result,) = draft.compute(SUM_PARTIALS[kernel.result], [partials], [summed])
            draft.define(node.results[0], result, result_view)
            yield draft


def _swap(batch: int, rows: int, columns: int) -> View:
    return View.transpose((batch, rows, columns), (0, 2, 1))


def _layouts(kernel: MatMul, sizes: Grid, grid: Grid) -> tuple[Layout, Layout, Layout]:
    """Of the left operand, the right operand and the partial sums."""
    row_stride = grid.inner * grid.columns
    batch = Cut(sizes.batch, grid.batch, 1, grid.rows * row_stride)
    rows = Cut(sizes.rows, grid.rows, 1, row_stride)
    inner = Cut(sizes.inner, grid.inner, kernel.depth, grid.columns)
    columns = Cut(sizes.columns, grid.columns, PANEL_COLUMNS, 1)
    return (
        Layout(kernel.dtype, Cut(1), batch, rows, inner, Order(kernel.depth), grid.columns),
        Layout(
            kernel.dtype,
            Cut(1),
            batch,
            columns,
            inner,
            Order(kernel.depth, PANEL_COLUMNS),
            grid.rows,
            row_stride,
        ),
        Layout(
            kernel.result,
            Cut(grid.inner, grid.inner, 1, grid.columns),
            batch,
            rows,
            columns,
            Order(PANEL_COLUMNS),
        ),
    )


@lru_cache(maxsize=64)
def _all_grids(units: Grid, tiles: int) -> Ints:
    """Every grid that fits, as four rows, in which each cut makes its largest part smaller."""
    grids = np.ones((0, 1), np.int64)
    for count in units:
        parts = np.arange(1, min(count, tiles) + 1)
        parts = parts[np.unique(-ceil_div(count, parts), return_index=True)[1]]
        fitting = np.searchsorted(parts, tiles // grids.prod(axis=0), "right")
        grids = np.vstack([np.repeat(grids, fitting, axis=1), parts[ranks(fitting)]])
    return grids


@lru_cache(maxsize=1024)
def _rank_grids(
    kernel: MatMul, sizes: Grid, resident: tuple[bool, bool], room: int, byte_price: float, target: Target
) -> list[Grid]:
    """The most promising grids, best first. `resident` says which operands are weights."""
    units = Grid(
        sizes.batch, sizes.rows, ceil_div(sizes.inner, kernel.depth), ceil_div(sizes.columns, PANEL_COLUMNS)
    )
    grids = _all_grids(units, target.tiles)
    _, row_parts, partials, column_parts = grids
    items, rows, panels, bands = ceil_div(np.array(units)[:, None], grids)
    block = rows, panels * kernel.depth, bands * PANEL_COLUMNS
    *operands, output = (items * size for size in kernel.sizes(*block))
    exchange = target.barrier + LATENCY

    cycles = items * kernel.price(*block).astype(float)
    kept = items * float(target.memory.code_per_step)
    working = output + output // partials * (partials > 1) * (partials + 1)
    for size, replicas, is_weights in zip(operands, (column_parts, row_parts), resident, strict=True):
        compact = size / replicas
        cycles += (replicas > 1) * size / WORD
        kept += RECEIVE_BYTES * items * replicas
        working += size * (replicas > 1)
        if is_weights:
            kept += compact
        else:
            packed = compact * (3 if kernel.dtype is DType.FP8 else 1)  # as F16, and then cast
            cycles += packed / WORD + exchange * (replicas > 1)
            working += packed.astype(np.int64)
    result = ceil_div(output // kernel.result.bytes, partials)
    summing = output / WORD + exchange + SUM_PARTIALS[kernel.result].price(result, partials)
    cycles += (partials > 1) * summing + ONWARD_CYCLES * result
    kept += 2 * RECEIVE_BYTES * items * partials
    score = cycles + byte_price * kept + OVERDRAFT * np.maximum(working - room, 0)
    return [Grid(*grids[:, i].tolist()) for i in np.argsort(score, kind="stable")[:16]]


STRATEGIES = {ops.MatMul: product}
