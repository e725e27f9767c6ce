"""The sum of a product's `partials` arrays of `size` elements, rounded after each addition."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div, ranks
from tilewright.jit import jit, leaf
from tilewright.kernels.batched import overflows, read, write
from tilewright.kernels.calls import Calls, Pieces, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand, Sizes, named
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.numerics.formats import F32, clip_f16, load, store, width
from tilewright.numerics.lanes import from_f16, to_f16, widest_vectors
from tilewright.numerics.memory import view_as


def _other_partials(sizes: Sizes) -> Ints:
    return sizes["partials"] - 1


class SumPartials(Kernel):
    parameters = named("size", "partials")
    rounds_each_addition = True
    addends = 0  # further operands, between `others` and `sum`, that are added too

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = "sum_partials" if dtype is DType.F16 else f"sum_partials_{dtype}"
        self.evidence = Evidence.MEASURED if dtype is DType.F16 else Evidence.DERIVED
        self.operands = (
            Operand("first", dtype, ("size",)),
            Operand("others", dtype, (_other_partials, "size")),
            Operand("sum", dtype, ("size",), writes=True),
        )

    def calls(self, *operands: Pieces) -> Calls:
        """A call for each batch item. The tile's own partial sum is read where the product left it."""
        own, *_, summed = operands
        piece, item = np.repeat(np.arange(len(summed.tile)), summed.items), ranks(summed.items)
        size, partials = summed.length[piece], own.shape[0]
        starts = [item * own.pitch[piece] + summed.start[piece], item * size * (partials - 1)]
        starts += [item * size] * (self.addends + 1)
        addresses = [start * self.dtype.bytes for start in starts]
        return self.table(summed.tile[piece], addresses, size=size, partials=partials)

    def price(self, size: Ints, partials: Ints) -> Ints:
        return (288 + 6 * ceil_div(size, 48) * (9 + 2 * partials)) * (1 if self.dtype is DType.F16 else 2)

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has a size that 8 does not divide", calls["size"] % 8 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        if self.dtype.is_float:
            return _sum_partials(memory, calls, int(self.dtype), self.rounds_each_addition, self.addends)
        overflowed = 0
        for call in np.split(calls, len(calls)):
            size = column(call, "size")
            first = read(memory, call, 0, size, self.dtype)
            others = read(memory, call, 1, size * (call["partials"] - 1), self.dtype)
            exact = first + others.reshape(-1, *size).sum(0, np.int64)
            write(memory, call, 2, size, exact.astype(first.dtype))
            overflowed += overflows(exact)
        return overflowed


@leaf
def _add(total: Floats, tile: Bytes, address: int, dtype: int, rounds: bool) -> int:
    """Add a stored array, and perhaps round the sums to its format. Returns how many were clipped."""
    widest_vectors()
    stored, clipped = tile[address : address + len(total) * width(dtype)], np.int32(0)
    if dtype == F32:
        singles = view_as(stored, np.float32)
        for i in range(len(total)):
            total[i] += singles[i]
    elif not rounds:
        halves = view_as(stored, np.uint16)
        for i in range(len(total)):
            total[i] += from_f16(halves[i])
    else:
        halves = view_as(stored, np.uint16)
        for i in range(len(total)):
            value, is_clipped = clip_f16(total[i] + from_f16(halves[i]))
            total[i] = from_f16(to_f16(value))
            clipped = np.int32(clipped + is_clipped)
    return int(clipped)


@jit
def _sum_partials(memory: Bytes, calls: Calls, dtype: int, rounds: bool, addends: int) -> int:
    clipped = 0
    for call in calls:
        tile, total = memory[call.tile], np.empty(call.size, np.float32)
        load(total, tile, call.address[0], dtype)
        for other in range(call.partials - 1):
            clipped += _add(total, tile, call.address[1] + other * call.size * width(dtype), dtype, rounds)
        for addend in range(addends):
            clipped += _add(total, tile, call.address[2 + addend], dtype, rounds)
        clipped += store(total, tile, call.address[2 + addends], dtype)
    return clipped


SUM_PARTIALS = {dtype: SumPartials(dtype) for dtype in VALUE_TYPES}
KERNELS = list(SUM_PARTIALS.values())
