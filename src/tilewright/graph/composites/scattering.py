"""Combining values at positions, in the ways that frameworks spell it. All come down to `Graph.scatter`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.blank import is_blank
from tilewright.graph.builder import Graph, sources_of
from tilewright.graph.composites.arrays import cumulative, floor_divide, full, iota
from tilewright.graph.composites.indexing import flat_positions
from tilewright.graph.constants import neutral, uniform
from tilewright.graph.ir import Value
from tilewright.graph.ops import require

MOST_COMPARISONS = 2**17
"""Up to this many, comparing each item with each segment's start takes fewer steps than a running sum."""


class Rows(NamedTuple):
    """Any scatter as one of rows: `updates` [m, ...] go to `positions` [m] of a `table` [n, ...]."""

    table: Value
    positions: Value
    updates: Value
    order: Sequence[int]  # the axes of the original, as the table has them
    shape: Sequence[int]  # of the original

    @staticmethod
    def of(g: Graph, x: Value, axes: Sequence[int], flat: Value, values: Value) -> "Rows":
        """`flat` counts in row-major order along some `axes`. `values` has its shape, then the other axes."""
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        height, rest = math.prod(x.shape[axis] for axis in axes), tuple(x.shape[axis] for axis in others)
        table = g.reshape(g.transpose(x, [*axes, *others]), (height, *rest))
        updates = g.reshape(g.broadcast(values, flat.shape + rest), (flat.size, *rest))
        return Rows(table, g.reshape(flat, (flat.size,)), updates, [*axes, *others], x.shape)

    def restored(self, g: Graph, table: Value) -> Value:
        """A new table in the shape of the original."""
        unflattened = g.reshape(table, [self.shape[axis] for axis in self.order])
        return g.transpose(unflattened, np.argsort(self.order).tolist())


def rows_at(g: Graph, x: Value, positions: Sequence[Value], values: Value) -> Rows:
    """The rows of `x[positions]`, as NumPy has it: the positions stand for the leading axes."""
    flat = flat_positions(g, x.shape[: len(positions)], positions)
    return Rows.of(g, x, range(len(positions)), flat, values)


def rows_along(g: Graph, x: Value, positions: Value, values: Value, axis: int, wraps: bool) -> Rows:
    """As `torch.scatter` and ONNX's ScatterElements: each element has a position of its own along `axis`.

    Models usually broadcast one position over a whole row, and a row costs far less than its elements
    would. Negative positions count from the end if it `wraps`.
    """
    rank = len(x.shape)
    require(
        len(positions.shape) == rank and -rank <= axis < rank, f"cannot index {x.type} with {positions.type}"
    )
    axis %= rank
    spanned = [a for a in _repeated_axes(g, positions) if a != axis and positions.shape[a] == x.shape[a]]
    indexed = [a for a in range(rank) if a not in spanned]
    for a in spanned:
        positions = g.slice(positions, a, 0, 1)
    positions = g.reshape(positions, [positions.shape[a] for a in indexed])
    each = [positions if a == axis else iota(g, positions.shape, i) for i, a in enumerate(indexed)]
    flat = flat_positions(g, [x.shape[a] for a in indexed], each, wraps)
    return Rows.of(g, x, indexed, flat, g.transpose(values, indexed + spanned))


def _repeated_axes(g: Graph, x: Value) -> list[int]:
    """The axes along which a value is known not to change."""
    if not x.size or is_blank(x.data):
        return []
    elements = sources_of(g, x) if x.data is None else x.data
    return [a for a in range(len(x.shape)) if (elements == elements.take([0], a)).all()]


def count_at(g: Graph, positions: Value, size: int, quietly: bool = False) -> Value:
    """How often each of `size` places occurs in a vector of positions."""
    ones = full(g, positions.shape, 1, "i32")
    return g.scatter("sum", full(g, (size,), 0, "i32"), positions, ones, drop_quietly=quietly)


def reduce_rows(
    g: Graph, reduction: str, rows: Rows, include_self: bool = True, quietly: bool = False
) -> Value:
    """The original with the sum, prod, mean, max or min of what goes to each place.

    Without `include_self`, a place's own value counts only if nothing goes to it.
    """
    table, positions, updates = _as_broadcast(g, rows.table), rows.positions, rows.updates
    function, dtype = "sum" if reduction == "mean" else reduction, str(table.dtype)
    is_neutral = uniform(table) == neutral(function, table.dtype)
    if (include_self or is_neutral) and reduction != "mean":
        return rows.restored(g, g.scatter(function, table, positions, updates, drop_quietly=quietly))
    start = table if include_self else full(g, table.shape, neutral(function, table.dtype), dtype)
    result = g.scatter(function, start, positions, updates, drop_quietly=quietly)
    counts = by_row(g, count_at(g, positions, table.shape[0], quietly=True), table)
    if reduction == "mean":
        terms = g.cast(g.map("add", counts, 1) if include_self else g.map("max", counts, 1), dtype)
        result = g.map("div", result, terms) if table.dtype.is_float else floor_divide(g, result, terms)
    if not (include_self or is_neutral):
        result = g.map("select", g.map("gt", counts, 0), result, table)
    return rows.restored(g, result)


def _as_broadcast(g: Graph, table: Value) -> Value:
    """A constant of one number, as from `torch.zeros`, in a form that the chip fills and need not store."""
    if table.data is None or is_blank(table.data) or not table.size:
        return table
    bits = table.data.view(f"u{table.data.itemsize}")
    if (bits != bits.flat[0]).any():
        return table
    return full(g, table.shape, table.data.flat[0], str(table.dtype))


def add_at(g: Graph, x: Value, positions: Sequence[Value], values: Value) -> Value:
    """A copy of `x` after `numpy.add.at(x, positions, values)`."""
    return reduce_rows(g, "sum", rows_at(g, x, positions, values))


def replace_rows(g: Graph, rows: Rows) -> Value:
    """The original with the last update to each place written in. Those that miss it are dropped quietly."""
    table, positions, updates, *_ = rows
    serials = g.constant(np.arange(1, positions.size + 1), "iota", "i32")
    last = g.scatter("max", full(g, table.shape[:1], 0, "i32"), positions, serials, drop_quietly=True)
    written = g.gather(updates, g.map("max", g.map("sub", last, 1), 0))
    return rows.restored(g, g.map("select", by_row(g, g.map("gt", last, 0), table), written, table))


def by_row(g: Graph, vector: Value, table: Value) -> Value:
    """A number for each row, in a shape that broadcasts over the table."""
    return g.reshape(vector, vector.shape + (1,) * (len(table.shape) - 1))


def segment_numbers(g: Graph, starts: Value, length: int) -> Value:
    """For each of `length` items, the last segment that starts no later than it, or -1 if there is none."""
    if starts.size * length <= MOST_COMPARISONS:
        has_begun = g.map("le", starts, iota(g, (length, 1), 0))
        return g.map("sub", g.reduce("sum", g.cast(has_begun, "i32")), 1)
    beginning = count_at(g, g.map("max", starts, 0), length, quietly=True)
    return g.map("sub", cumulative(g, "sum", beginning, 0), 1)
