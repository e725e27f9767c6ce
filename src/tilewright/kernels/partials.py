"""The sum of a product's `partials` arrays of `size` elements, rounded after each addition.

All but the first lie end to end. Addresses: the first, the others, the result.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.kernels.operands import read, write
from tilewright.native import Bools, Bytes, Ints, ceil_div, native
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.numerics.formats import load, store, width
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
        for call in np.split(calls, len(calls)):
            size = column(call, "size")
            first = read(memory, call, 0, size, self.dtype)
            others = read(memory, call, 1, size * (call["partials"] - 1), self.dtype)
            write(memory, call, 2, size, first + others.reshape(-1, *size).sum(0, first.dtype))
        return 0


@native
def _sum_partials(memory: Bytes, calls: Calls, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile, size = memory[call.tile], call.size * width(dtype)
        total, term = np.empty(call.size, np.float32), np.empty(call.size, np.float32)
        for other in range(call.partials - 1):
            load(total, tile, call.address[2 if other else 0], dtype)
            load(term, tile, call.address[1] + other * size, dtype)
            for i in range(len(term)):
                term[i] += total[i]
            clipped += store(term, tile, call.address[2], dtype)
    return clipped


SUM_PARTIALS = {dtype: SumPartials(dtype) for dtype in VALUE_TYPES}
KERNELS = list(SUM_PARTIALS.values())
