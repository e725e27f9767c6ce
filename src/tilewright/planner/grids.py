"""Grids of tiles for a matrix product, and a formula over the kernels' prices that ranks them all.

A grid cuts batch × rows × inner × columns, and each tile multiplies one block. Its left operand is
replicated across the columns, and its right across the rows. If the inner axis is cut, the tiles that
share an output block each add up a slice of it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, ceil_div, ranks
from tilewright.graph import Node
from tilewright.kernels.matmul import MATMUL, PANEL_COLUMNS, MatMul
from tilewright.kernels.partials import SUM_PARTIALS
from tilewright.layout import Cut, Layout, Order
from tilewright.numerics import DType
from tilewright.planner.costs import RECEIVE_BYTES, CostModel
from tilewright.planner.limits import OVER_LIMIT_PENALTY, Limits

ONWARD_CYCLES = 2
"""Roughly what each element of a tile's result costs in the steps that follow."""


class Grid(NamedTuple):
    """Sizes, or the number of parts that each is cut into."""

    batch: int
    rows: int
    inner: int
    columns: int


class Product(NamedTuple):
    """A product as its kernel sees it."""

    kernel: MatMul
    sizes: Grid
    layers: tuple[int, int]  # how many layers each operand has if it is weights, and otherwise 0

    @staticmethod
    def of(node: Node, dtype: DType, layers: tuple[int, int]) -> "Product":
        left, right = node.operands
        batch, (inner, columns) = math.prod(right.shape[:-2]), right.shape[-2:]
        return Product(MATMUL[dtype], Grid(batch, left.size // (batch * inner), inner, columns), layers)

    @property
    def transposed(self) -> "Product":
        batch, rows, inner, columns = self.sizes
        return Product(self.kernel, Grid(batch, columns, inner, rows), (self.layers[1], self.layers[0]))

    @property
    def grains(self) -> Grid:
        """What each size is cut in multiples of."""
        return Grid(1, 1, self.kernel.depth, PANEL_COLUMNS)

    @property
    def units(self) -> Grid:
        """Each size, in grains."""
        return Grid(*map(ceil_div, self.sizes, self.grains))

    def block(self, grid: Grid) -> Grid:
        """The most that a tile has of each size, with padding."""
        return Grid(
            *(
                ceil_div(n, parts) * grain
                for n, parts, grain in zip(self.units, grid, self.grains, strict=True)
            )
        )

    @lru_cache(maxsize=4096)  # noqa: B019 (a product is a small value)
    def layouts(self, grid: Grid) -> tuple[Layout, Layout, Layout]:
        """The layouts of the left operand, the right operand and the partial sums."""
        kernel = self.kernel
        sizes = self.sizes
        row_stride = grid.inner * grid.columns
        batch = Cut(sizes.batch, grid.batch, 1, grid.rows * row_stride)
        rows = Cut(sizes.rows, grid.rows, 1, row_stride)
        inner = Cut(sizes.inner, grid.inner, kernel.depth, grid.columns)
        columns = Cut(sizes.columns, grid.columns, PANEL_COLUMNS, 1)
        partials = Cut(grid.inner, grid.inner, 1, grid.columns)
        panels = Order(kernel.depth, PANEL_COLUMNS)
        return (
            Layout(kernel.dtype, Cut(1), batch, rows, inner, Order(kernel.depth), grid.columns),
            Layout(kernel.dtype, Cut(1), batch, columns, inner, panels, grid.rows, row_stride),
            Layout(kernel.result, partials, batch, rows, columns, Order(PANEL_COLUMNS)),
        )


class Candidate(NamedTuple):
    """A grid, with what the formula expects of it."""

    score: float
    over_limit: float  # the bytes by which it exceeds the room on a tile
    grid: Grid
    replicated: bool  # whether its weights rest where it runs
    cycles: float = 0  # the part of its score that the product's own steps take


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


class _Forecasts(NamedTuple):
    """A column for each grid. Row 0 is with the weights resting compact, and row 1 with them replicated."""

    grids: Ints
    cycles: Array
    onward: Array  # cycles that the size of its result adds to later steps
    code: Array
    working: Array  # bytes at the product's peak
    replicas: Array  # bytes of each layer of weights beyond one even copy


@lru_cache(maxsize=256)
def _forecasts(product: Product, costs: CostModel) -> _Forecasts:
    kernel, target = product.kernel, costs.target
    grids = _all_grids(product.units, target.tiles)
    _, row_parts, partials, column_parts = grids
    items, rows, inner, columns = (
        ceil_div(np.array(product.units)[:, None], grids) * np.array(product.grains)[:, None]
    )
    *operands, output = (items * size for size in kernel.operand_bytes(rows, inner, columns))

    result = ceil_div(output // kernel.result.bytes, partials)
    summing = target.barrier + costs.exchange(output * (partials - 1) / partials)
    summing += items * costs.call(
        SUM_PARTIALS[kernel.result], size=ceil_div(result, items), partials=partials
    )
    multiplying = items * costs.call(kernel, rows=rows, inner=inner, columns=columns)
    both_rows = np.zeros((2, grids.shape[1]))
    cycles = both_rows + multiplying + np.where(partials > 1, summing, 0)
    code = both_rows + items * (target.memory.code_per_step + 2 * RECEIVE_BYTES * partials)
    working = both_rows + output
    replicas = both_rows.copy()

    compact = np.array([[True], [False]])
    lengths = product.sizes.rows, product.sizes.columns
    for size, copies, layers, length in zip(
        operands, (column_parts, row_parts), product.layers, lengths, strict=True
    ):
        multicast = (copies > 1) & compact if layers else copies > 1
        cycles += np.where(multicast, costs.transfer(size), 0)
        code += np.where(multicast, RECEIVE_BYTES * items * copies, 0)
        if layers:
            working += np.where(multicast, size, 0)
            even = product.sizes.batch * length * product.sizes.inner * kernel.dtype.bytes / target.tiles
            replicas += np.where(compact, size / copies, size) - even
        else:  # it is first brought into its compact layout; if it is FP8, as F16 that is then cast
            working += size
            packed = size / copies * (3 if kernel.dtype is DType.FP8 else 1)
            cycles += np.where(multicast, target.barrier + costs.exchange(packed), costs.transfer(packed))
    working = np.where(partials > 1, np.maximum(working, 2 * output), working)
    return _Forecasts(grids, cycles, ONWARD_CYCLES * result, code, working, replicas)


@lru_cache(maxsize=4096)
def rank_grids(product: Product, room: int, allowance: int, costs: CostModel, count: int) -> list[Candidate]:
    """The best few, best first. A tile has `room`, of which replicas may take an `allowance` a layer."""
    grids, cycles, onward, code, working, replicas = _forecasts(product, costs)
    byte_price = costs.byte_price
    over_limit = np.maximum(working + max(product.layers) * replicas - room, 0)
    score = cycles + onward + byte_price * code + OVER_LIMIT_PENALTY * over_limit
    score[0] += byte_price * replicas[0]
    score[1, (replicas[1] > allowance) | (replicas[1] == replicas[0])] = np.inf
    flat, count = score.reshape(-1), min(count, score.size)
    best = np.flatnonzero(flat <= np.partition(flat, count - 1)[count - 1])
    rows, columns = np.divmod(best[np.argsort(flat[best], kind="stable")][:count], score.shape[1])
    return [
        Candidate(score[row, i], over_limit[row, i], Grid(*grids[:, i].tolist()), bool(row), cycles[row, i])
        for row, i in zip(rows, columns, strict=True)
        if score[row, i] < np.inf
    ]


def forecast(product: Product, room: int, allowance: int, limits: Limits) -> Candidate:
    """The best grid in either orientation."""
    return min(
        rank_grids(oriented, room, allowance, limits.costs, 1)[0]
        for oriented in (product, product.transposed)
    )
