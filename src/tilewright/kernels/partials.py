"""The sum of a product's `partials` arrays of `size` elements, rounded after each addition.

All but the first lie end to end. Addresses: the first, the others, the result.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit, leaf
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.kernels.operands import overflows, read, write
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.numerics.formats import F32, clip_f16, load, store, width
from tilewright.numerics.lanes import from_f16, to_f16, widest_vectors
from tilewright.target import Memory


class SumPartials(Kernel):
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = "sum_partials" if dtype is DType.F16 else f"sum_partials_{dtype}"
        self.evidence = Evidence.MEASURED if dtype is DType.F16 else Evidence.DERIVED

    def price(self, size: Ints, partials: Ints) -> Ints:
        return (288 + 6 * ceil_div(size, 48) * (9 + 2 * partials)) * (1 if self.dtype is DType.F16 else 2)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        size = column(calls, "size") * self.dtype.bytes
        return contiguous([size, size * (column(calls, "partials") - 1)], [size])

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "size"), column(calls, "partials"))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield "has a size that 8 does not divide", calls["size"] % 8 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        if self.dtype.is_float:
            return _sum_partials(memory, calls, int(self.dtype))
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
def _add(total: Floats, tile: Bytes, address: int, dtype: int) -> int:
    """Add a stored array, and round the sums to its format. Returns how many were clipped."""
    widest_vectors()
    stored, clipped = tile[address : address + len(total) * width(dtype)], np.int32(0)
    if dtype == F32:
        singles = stored.view(np.float32)
        for i in range(len(total)):
            total[i] += singles[i]
    else:
        halves = stored.view(np.uint16)
        for i in range(len(total)):
            value, is_clipped = clip_f16(total[i] + from_f16(halves[i]))
            total[i] = from_f16(to_f16(value))
            clipped = np.int32(clipped + is_clipped)
    return int(clipped)


@jit
def _sum_partials(memory: Bytes, calls: Calls, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile, total = memory[call.tile], np.empty(call.size, np.float32)
        load(total, tile, call.address[0], dtype)
        for other in range(call.partials - 1):
            clipped += _add(total, tile, call.address[1] + other * call.size * width(dtype), dtype)
        store(total, tile, call.address[2], dtype)
    return clipped


SUM_PARTIALS = {dtype: SumPartials(dtype) for dtype in VALUE_TYPES}
KERNELS = list(SUM_PARTIALS.values())
