"""Reductions along rows."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints, ceil_div
from tilewright.kernels.batched import overflows, read, write
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.kernels.functions import FUNCTIONS, REDUCTIONS, reducing_ufunc
from tilewright.numerics import VALUE_TYPES, DType, decode, encode


class Reduce(Kernel):
    """Reduces each of `rows` contiguous rows of `columns`. Floats go by F32, times `scalar`."""

    parameters = named("rows", "columns")

    def __init__(self, function: str, dtype: DType) -> None:
        self.function, self.dtype = function, dtype
        self.name = f"reduce_{function}_{dtype}"
        self.evidence = Evidence.VENDOR if function == "sum" and dtype.is_float else Evidence.DERIVED
        self.operands = (
            Operand("source", dtype, ("rows", "columns")),
            Operand("result", dtype, ("rows",), writes=True),
        )

    def price(self, rows: Ints, columns: Ints) -> Ints:
        lanes = 4 if (self.function, self.dtype) == ("sum", DType.F16) else 2  # the rest cost as F32
        waves = np.maximum(ceil_div(rows, 6), 1)
        return 250 + 6 * (17 + waves * (12 + ceil_div(columns, lanes)))

    def cycles(self, calls: Calls) -> Ints:
        """Applying a scale takes each worker one more slot for each of its rows."""
        scaled = (calls["scalar"] != 1) & self.dtype.is_float
        return super().cycles(calls) + np.where(scaled, 6 * ceil_div(column(calls, "rows"), 6), 0)

    def run(self, memory: Bytes, calls: Calls) -> int:
        rows, columns = column(calls, "rows"), column(calls, "columns")
        values = decode(read(memory, calls, 0, rows * columns, self.dtype), self.dtype)
        starts = np.cumsum(columns.repeat(rows)) - columns.repeat(rows)
        combine = reducing_ufunc(self.function)
        with np.errstate(all="ignore"):
            results = combine.reduceat(values, starts, dtype=values.dtype)
            if self.dtype.is_float:
                results *= calls["scalar"].repeat(rows)
            codes, clipped = encode(results, self.dtype)
            if self.dtype is DType.I32:
                clipped = overflows(combine.reduceat(values, starts, dtype=np.float64))
        write(memory, calls, 1, rows, codes)
        return clipped

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has rows of no columns", calls["columns"] < 1


REDUCE = {
    (reduction, dtype): Reduce(reduction, dtype)
    for reduction, function in REDUCTIONS.items()
    for dtype in VALUE_TYPES
    if dtype.kind in FUNCTIONS[function].kinds
}
KERNELS = list(REDUCE.values())
