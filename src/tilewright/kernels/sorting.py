"""Sorting rows of keys, each with a 32-bit value, by a bitonic network, whose time is fixed."""

from collections.abc import Iterator
from enum import IntFlag
from functools import lru_cache

import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints, ceil_div
from tilewright.kernels.batched import read, write
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.numerics import DType, decode

CALL_CYCLES = 250
"""The part of a stage's price that is the call, which several stages pay once."""


class Ordering(IntFlag):
    """By default keys ascend, -0 equals 0, and NaN is the greatest. Equal keys go by ascending value."""

    DESCENDING = 1
    TOTAL = 2  # IEEE's total order of floats, in which -0 is below 0 and a NaN goes by its sign


def ranks(keys: Array, values: Array, ordering: Ordering) -> Ints:
    """For each pair, one integer that is less for a pair that comes earlier."""
    if keys.dtype.kind == "f":
        keys = keys.astype(np.float32)
        if Ordering.TOTAL not in ordering:
            keys = np.where(np.isnan(keys), np.float32(np.nan), keys + np.float32(0))
        bits = keys.view(np.int32)
        keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    keys = ~keys if Ordering.DESCENDING in ordering else keys
    return (keys.astype(np.int64) << 32) + values.astype(np.int64) + 2**31


def stages(columns: int, merges: bool) -> Iterator[tuple[int, bool]]:
    """Each stage's distance, and whether it pairs the two halves of a block as mirror images."""
    halves = [1 << n for n in range((columns - 1).bit_length())]
    for half in halves[-1:] if merges else halves:
        yield from ((half >> step, step == 0) for step in range(half.bit_length()))


class Sort(Kernel):
    """Sorts each row. One that `merges` has only the last stages, which merge two sorted halves.

    A row that is not a power of two long takes as long as the next that is.
    """

    evidence = Evidence.DERIVED
    parameters = named("rows", "columns")

    def __init__(self, dtype: DType, ordering: Ordering, merges: bool) -> None:
        self.dtype, self.ordering, self.merges = dtype, ordering, merges
        words = ["merge" if merges else "sort", *(str(flag.name).lower() for flag in ordering), str(dtype)]
        self.name, shape = "_".join(words), ("rows", "columns")
        self.operands = (
            Operand("keys", dtype, shape),
            Operand("values", DType.I32, shape),
            Operand("sorted_keys", dtype, shape, writes=True),
            Operand("sorted_values", DType.I32, shape, writes=True),
        )

    def price(self, rows: Ints, columns: Ints) -> Ints:
        prices: Ints = np.vectorize(_price, otypes=[np.int64])(rows, columns, self.merges)
        return prices

    def run(self, memory: Bytes, calls: Calls) -> int:
        for columns in np.unique(calls["columns"]).tolist():
            alike = calls[calls["columns"] == columns]
            sizes = column(alike, "rows") * columns
            keys = read(memory, alike, 0, sizes, self.dtype).reshape(-1, columns)
            values = read(memory, alike, 1, sizes, DType.I32).reshape(-1, columns)
            places = _through_network(ranks(decode(keys, self.dtype), values, self.ordering), self.merges)
            for slot, array in ((2, keys), (3, values)):
                write(memory, alike, slot, sizes, np.take_along_axis(array, places, 1).reshape(-1))
        return 0

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has rows of fewer than two columns", calls["columns"] < 2


@lru_cache(maxsize=256)
def _price(rows: int, columns: int, merges: bool) -> int:
    """The vendor's price of each stage, with ties broken by value."""
    pairs_each = ceil_div(int(rows) << (int(columns) - 1).bit_length(), 12)
    distances = [distance for distance, _ in stages(int(columns), merges)]
    each = (611 + 150 * pairs_each + 144 * ceil_div(pairs_each, distance) for distance in distances)
    return CALL_CYCLES + sum(cycles - CALL_CYCLES for cycles in each)


def _through_network(ranked: Ints, merges: bool) -> Ints:
    """Where in its row each pair of the result was. A comparison with a place beyond the row is left out."""
    own = np.arange(ranked.shape[1])
    places = np.broadcast_to(own, ranked.shape).copy()
    for distance, mirrored in stages(len(own), merges):
        other = own ^ (2 * distance - 1 if mirrored else distance)
        other = np.where(other < len(own), other, own)
        swaps = np.where(own < other, ranked > ranked[:, other], ranked < ranked[:, other])
        ranked, places = (np.where(swaps, x[:, other], x) for x in (ranked, places))
    return places


SORT = {
    (dtype, Ordering(flags), merges): Sort(dtype, Ordering(flags), merges)
    for dtype in (DType.F16, DType.F32, DType.I32)
    for flags in range(4 if dtype.is_float else 2)
    for merges in (False, True)
}
KERNELS = list(SORT.values())
