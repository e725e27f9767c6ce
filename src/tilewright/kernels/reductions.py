"""Sums of a product's partial results, and reductions along rows. Addresses: source, result."""

from collections.abc import Iterator

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.kernels.functions import FUNCTIONS, REDUCTIONS
from tilewright.kernels.operands import overflows, read, write
from tilewright.native import Bools, Bytes, Ints, ceil_div, native
from tilewright.numerics import VALUE_TYPES, DType, decode, encode
from tilewright.numerics.formats import load, store, width
from tilewright.target import Memory


class SumPartials(Kernel):
    """Adds `partials` arrays of `size` elements that lie end to end, rounding after each addition."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.name = "sum_partials" if dtype is DType.F16 else f"sum_partials_{dtype}"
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
        if self.dtype.is_float:
            return _sum_partials(memory, calls, int(self.dtype))
        for call in np.split(calls, len(calls)):
            size = column(call, "size")
            terms = read(memory, call, 0, size * call["partials"], self.dtype)
            write(memory, call, 1, size, terms.reshape(*call["partials"], *size).sum(0, terms.dtype))
        return 0


class Reduce(Kernel):
    """Reduces each of `rows` contiguous rows of `columns`. Floats go by F32, times `scalar`."""

    def __init__(self, function: str, dtype: DType) -> None:
        self.function, self.dtype = function, dtype
        self.name = f"reduce_{function}_{dtype}"
        self.evidence = Evidence.VENDOR if function == "sum" and dtype.is_float else Evidence.DERIVED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        result = column(calls, "rows") * self.dtype.bytes
        return contiguous([result * column(calls, "columns")], [result])

    def cycles(self, calls: Calls) -> Ints:
        lanes = 4 if (self.function, self.dtype) == ("sum", DType.F16) else 2  # the rest cost as F32
        waves = np.maximum(ceil_div(column(calls, "rows"), 6), 1)
        return 250 + 6 * (17 + waves * (12 + ceil_div(column(calls, "columns"), lanes)))

    def run(self, memory: Bytes, calls: Calls) -> int:
        rows, columns = column(calls, "rows"), column(calls, "columns")
        values = decode(read(memory, calls, 0, rows * columns, self.dtype), self.dtype)
        starts, combine = (
            np.cumsum(columns.repeat(rows)) - columns.repeat(rows),
            FUNCTIONS[REDUCTIONS[self.function]],
        )
        assert isinstance(combine.apply, np.ufunc)
        with np.errstate(all="ignore"):
            results = combine.apply.reduceat(values, starts, dtype=values.dtype)
            if self.dtype.is_float:
                results *= calls["scalar"].repeat(rows)
            codes, clipped = encode(results, self.dtype)
            if self.dtype is DType.I32:
                clipped = overflows(combine.apply.reduceat(values, starts, dtype=np.float64))
        write(memory, calls, 1, rows, codes)
        return clipped

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield "has rows of no columns", calls["columns"] < 1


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


SUM_PARTIALS = {dtype: SumPartials(dtype) for dtype in VALUE_TYPES}
REDUCE = {
    (reduction, dtype): Reduce(reduction, dtype)
    for reduction, function in REDUCTIONS.items()
    for dtype in VALUE_TYPES
    if dtype.kind in FUNCTIONS[function].kinds
}
KERNELS = [*SUM_PARTIALS.values(), *REDUCE.values()]
