"""Sorting and top-k, built from sorts of rows that are short enough for one tile.

Both are stable: of equal keys, the one that came first stays first. Padding has the key that comes last and
a position beyond the row, so it stays behind every real element.
"""

import math
from collections.abc import Callable

import numpy as np

from tilewright.arrays import round_up
from tilewright.graph import ops
from tilewright.graph.builder import Graph, apply
from tilewright.graph.composites.arrays import full, iota, move_axis
from tilewright.graph.ir import Value
from tilewright.graph.ops import require
from tilewright.kernels.sorting import Ordering
from tilewright.numerics import DType

LONGEST_ROW = 512
"""The most elements that one tile sorts as one row."""

BLOCK = 128
"""A longer row is sorted in blocks of this many elements, which then merge in pairs."""

GREATEST_NAN = float(np.uint32(0x7FFFFFFF).view(np.float32))
LEAST_NAN = -GREATEST_NAN
"""The two ends of IEEE's total order, in which NaNs go by their sign and then by their payload."""

Pairs = tuple[Value, Value]
"""Keys, and the position that each had in its row."""


def sort(g: Graph, x: Value, axis: int, ordering: Ordering) -> Pairs:
    """The elements in order along an axis, and where each was."""
    return top_k(g, x, x.shape[axis] if x.shape else 1, axis, ordering)


def top_k(g: Graph, x: Value, k: int, axis: int, ordering: Ordering) -> Pairs:
    """The first `k` elements that `sort` would give, and where each was."""
    rows = move_axis(g, x, axis, -1) if x.shape else g.reshape(x, (1,))
    *others, length = rows.shape
    require(0 <= k <= length, f"cannot take the top {k} of {length} elements")
    keys = g.reshape(g.cast(rows, "i32") if x.dtype is DType.BOOL else rows, (math.prod(others), length))
    pairs = keys, iota(g, keys.shape, 1)
    if not keys.dtype.is_float:
        ordering &= ~Ordering.TOTAL
    if keys.size and k and length > 1:
        pairs = _RowSorter(g, ordering, length).first(pairs, k)
    keys, positions = (g.reshape(g.slice(part, 1, 0, k), (*others, k)) for part in pairs)
    keys = g.cast(keys, str(x.dtype))
    if not x.shape:
        return g.reshape(keys, ()), g.reshape(positions, ())
    return move_axis(g, keys, -1, axis), move_axis(g, positions, -1, axis)


def _each(pairs: Pairs, function: Callable[[Value], Value]) -> Pairs:
    return function(pairs[0]), function(pairs[1])


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class _RowSorter:
    """Sorts the rows of matrices of pairs, whose positions are all less than `length`."""

    def __init__(self, g: Graph, ordering: Ordering, length: int) -> None:
        self.g, self.ordering, self.length = g, ordering, length

    def first(self, pairs: Pairs, k: int) -> Pairs:
        """Sorted rows that begin with the first `k` pairs of each row, and may lack later ones.

        For a small `k` it is a tournament: each round cuts the rows into parts, sorts each part, and keeps
        only its first `k`.
        """
        g, part = self.g, max(4 * _power_of_two(k), 32)
        while part <= LONGEST_ROW and pairs[0].shape[1] > part:
            parts = self._sorted(self._in_blocks(pairs, part, round_up(pairs[0].shape[1], part)))
            pairs = _each(parts, lambda x: g.reshape(g.slice(x, 2, 0, k), (x.shape[0], -1)))
        return self._sorted(pairs) if pairs[0].shape[1] <= LONGEST_ROW else self._by_merging(pairs)

    def _by_merging(self, pairs: Pairs) -> Pairs:
        """A bitonic network over sorted blocks, in which comparing two blocks is merging them."""
        rows, width = pairs[0].shape[0], _power_of_two(pairs[0].shape[1])
        blocks = self._sorted(self._in_blocks(pairs, BLOCK, width))
        for run in (1 << n for n in range((width // BLOCK).bit_length() - 1)):
            blocks = self._with_odd_runs_reversed(blocks, run)
            for step in range(run.bit_length()):
                blocks = self._merged(blocks, run >> step)
        return _each(blocks, lambda x: self.g.reshape(x, (rows, width)))

    def _with_odd_runs_reversed(self, blocks: Pairs, run: int) -> Pairs:
        """Reverse the order of the blocks in every second run, so that two runs are one bitonic sequence."""

        def reversed_in(x: Value) -> Value:
            g, runs = self.g, self.g.reshape(x, (-1, 2, run, BLOCK))
            return g.concat([g.slice(runs, 1, 0, 1), g.slice(g.slice(runs, 1, 1, 2), 2, step=-1)], 1)

        return _each(blocks, reversed_in) if run > 1 else blocks

    def _merged(self, blocks: Pairs, distance: int) -> Pairs:
        """Of each two blocks that are `distance` apart, the first gets the earlier half of their pairs."""
        g, swap = self.g, (0, 2, 1, 3)
        together = _each(blocks, lambda x: g.transpose(g.reshape(x, (-1, 2, distance, BLOCK)), swap))
        merged = self._sorted(_each(together, lambda x: g.reshape(x, (-1, 2 * BLOCK))), merges=True)
        return _each(merged, lambda x: g.transpose(g.reshape(x, (-1, distance, 2, BLOCK)), swap))

    def _in_blocks(self, pairs: Pairs, block: int, width: int) -> Pairs:
        """The rows padded to `width`, as [rows, blocks, block]."""
        g, (rows, columns) = self.g, pairs[0].shape

        def padded(x: Value, fill: float) -> Value:
            padding = full(g, (rows, width - columns), fill, str(x.dtype))
            return g.reshape(g.concat([x, padding], 1), (rows, -1, block))

        return padded(pairs[0], self._last_key(pairs[0].dtype)), padded(pairs[1], self.length)

    def _last_key(self, dtype: DType) -> float:
        """A key that no other key comes after."""
        if Ordering.DESCENDING not in self.ordering:
            return GREATEST_NAN if dtype.is_float else 2**31 - 1
        if Ordering.TOTAL in self.ordering:
            return LEAST_NAN
        return -math.inf if dtype.is_float else -(2**31)

    def _sorted(self, pairs: Pairs, merges: bool = False) -> Pairs:
        keys, positions = apply(self.g, ops.Sort(self.ordering, merges), pairs)
        return keys, positions
