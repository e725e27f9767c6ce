"""Sums, maxima and minima of rows in assembly. See `reductions.s`."""

from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Ints, ceil_div, round_up
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    SCALAR,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    long_repeat_slots,
)
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.functions import REDUCTIONS
from tilewright.kernels.reductions import Reduce
from tilewright.numerics import DType

_IDENTITIES = {"sum": 0, "max": -np.inf, "min": np.inf}


class AsmReduce(Assembled, Reduce):
    def __init__(self, function: str, dtype: DType) -> None:
        super().__init__(function, dtype)
        self.replace_published()
        self.halves = dtype is DType.F16
        if function == "sum":
            self.tolerance = 1e-3 if self.halves else 1e-5  # the terms are added in another order

    def source(self) -> str:
        identity = np.full(2, _IDENTITIES[self.function], self.dtype.numpy).view(np.uint32)[0]
        symbols = {"HALVES": self.halves, "SUMS": self.function == "sum", "IDENTITY": identity}
        text = assembly_text("teams.s", "reductions.s", **symbols)
        return f"#define FOLD {REDUCTIONS[self.function]}\n{text}"

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        rows = column(calls, "rows")
        return ["result", "source", SCALAR, rows, self._block(rows), *self._cut(column(calls, "columns"))]

    def _block(self, rows: Ints) -> Ints:
        return round_up(ceil_div(rows, WORKERS), 2 if self.halves else 1)

    def _cut(self, columns: Ints) -> tuple[Ints, Ints]:
        """The whole words that a row has wherever it starts, and its other elements."""
        lanes = 8 // self.dtype.bytes
        words = np.where(columns % lanes == 0, columns, np.maximum(columns - (lanes - 1), 0)) // lanes
        return words, columns - lanes * words

    def price(self, rows: Ints, columns: Ints) -> Ints:
        words, singles = self._cut(columns)
        sums_halves = self.halves and self.function == "sum"
        finishing = (13 + sums_halves) if self.halves else 5
        row = 11 + long_repeat_slots(words, 1) + singles * (1 + sums_halves) + finishing
        return call_cycles(7, 21 + np.minimum(self._block(rows), rows) * row) + LONG_ARGUMENT_CYCLES

    def cycles(self, calls: Calls) -> Ints:
        """The code always applies the scale."""
        return self.price(**self.sizes(calls))


KERNELS = [AsmReduce(function, dtype) for function in _IDENTITIES for dtype in (DType.F16, DType.F32)]
