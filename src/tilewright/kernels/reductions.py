"""Sums of a product's partial results, and reductions along rows. Addresses: source, result."""

from collections.abc import Iterator

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.native import Bools, Bytes, Ints, ceil_div, native
from tilewright.numerics import DType
from tilewright.numerics.formats import load, store, width
from tilewright.target import Memory

REDUCTIONS = ("sum", "max", "min")
SUM, MAX, MIN = range(len(REDUCTIONS))


class SumPartials(Kernel):
    """Adds `partials` arrays of `size` elements that lie end to end, rounding after each addition."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = "sum_partials" if dtype is DType.F16 else "sum_partials_f32"
        self.evidence = Evidence.MEASURED if dtype is DType.F16 else Evidence.DERIVED

    def price(self, size: Ints, partials: Ints) -> Ints:
        return (288 + 6 * ceil_div(size, 48) * (9 + 2 * partials)) * (1 if self.dtype is DType.F16 else 2)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        size = column(calls, "size") * self.dtype.bytes
        return contiguous([size * column(calls, "partials")], [size])

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "size"), column(calls, "partials"))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield "has a size that 8 does not divide", calls["size"] % 8 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _sum_partials(memory, calls, int(self.dtype))


class Reduce(Kernel):
    """Reduces each of `rows` contiguous rows of `columns` in F32, and multiplies by `scalar`."""

    def __init__(self, function: str, dtype: DType) -> None:
        self.function, self.dtype = function, dtype
        self.name = f"reduce_{function}_{dtype}"
        self.evidence = Evidence.VENDOR if function == "sum" else Evidence.DERIVED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        result = column(calls, "rows") * self.dtype.bytes
        return contiguous([result * column(calls, "columns")], [result])

    def cycles(self, calls: Calls) -> Ints:
        lanes = 4 if (self.function, self.dtype) == ("sum", DType.F16) else 2  # a maximum costs as F32
        waves = np.maximum(ceil_div(column(calls, "rows"), 6), 1)
        return 250 + 6 * (17 + waves * (12 + ceil_div(column(calls, "columns"), lanes)))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _reduce(memory, calls, REDUCTIONS.index(self.function), int(self.dtype))


@native
def _sum_partials(memory: Bytes, calls: Calls, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile, size = memory[call.tile], call.size * width(dtype)
        total, term = np.empty(call.size, np.float32), np.empty(call.size, np.float32)
        for partial in range(call.partials):
            load(term, tile, call.address[0] + partial * size, dtype)
            if partial:
                load(total, tile, call.address[1], dtype)
                for i in range(call.size):
                    term[i] += total[i]
            clipped += store(term, tile, call.address[1], dtype)
    return clipped


@native
def _reduce(memory: Bytes, calls: Calls, function: int, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile = memory[call.tile]
        row, results = np.empty(call.columns, np.float32), np.empty(call.rows, np.float32)
        for r in range(call.rows):
            load(row, tile, call.address[0] + r * call.columns * width(dtype), dtype)
            total = row[0]
            for value in row[1:]:
                if function == SUM:
                    total += value
                else:
                    total = np.maximum(total, value) if function == MAX else np.minimum(total, value)
            results[r] = total * call.scalar
        clipped += store(results, tile, call.address[1], dtype)
    return clipped


SUM_PARTIALS = {dtype: SumPartials(dtype) for dtype in (DType.F16, DType.F32)}
REDUCE = {(function, dtype): Reduce(function, dtype) for function in REDUCTIONS for dtype in SUM_PARTIALS}
KERNELS = [*SUM_PARTIALS.values(), *REDUCE.values()]
