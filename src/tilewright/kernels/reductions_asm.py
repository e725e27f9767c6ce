"""Reductions in assembly. See `row_blocks.s`, and then `reductions.s` or `integer_reductions.s`."""

from collections.abc import Mapping, Sequence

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

_FLOAT_IDENTITIES = {"sum": 0, "max": -np.inf, "min": np.inf}
_INTEGER_IDENTITIES = {"sum": 0, "prod": 1, "max": -(2**31), "min": 2**31 - 1}
_BOOLEAN_IDENTITIES = {"max": False, "min": True}
_IDENTITIES: dict[DType, Mapping[str, float]] = {
    DType.F16: _FLOAT_IDENTITIES,
    DType.F32: _FLOAT_IDENTITIES,
    DType.I32: _INTEGER_IDENTITIES,
    DType.BOOL: _BOOLEAN_IDENTITIES,
}
_SLOTS = {DType.F16: (24, 1, 1), DType.F32: (16, 1, 1), DType.I32: (5, 2, 0), DType.BOOL: (27, 2, 2)}
"""For a row, for each of its words, and for each of its single elements."""


class AsmReduce(Assembled, Reduce):
    def __init__(self, function: str, dtype: DType) -> None:
        super().__init__(function, dtype)
        self.replace_published()
        self._word = 8 if dtype.is_float else 4
        if function == "sum" and dtype.is_float:
            self.tolerance = 1e-3 if dtype is DType.F16 else 1e-5  # the terms are added in another order

    def source(self) -> str:
        dtype, fold = self.dtype, REDUCTIONS[self.function]
        if dtype is DType.BOOL:
            fold = "or" if fold == "max" else "and"
        text = assembly_text(
            "teams.s",
            "row_blocks.s",
            "reductions.s" if dtype.is_float else "integer_reductions.s",
            SIZE_SHIFT=dtype.bytes.bit_length() - 1,
            WORD_SHIFT=self._word.bit_length() - 1,
            HALVES=dtype is DType.F16,
            BOOLEANS=dtype is DType.BOOL,
            SUMS=self.function == "sum",
            IDENTITY=np.full(4, _IDENTITIES[dtype][self.function], dtype.numpy).view(np.uint32)[0],
        )
        return f"#define FOLD {fold}\n{text}"

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        rows = column(calls, "rows")
        return ["result", "source", SCALAR, rows, self._block(rows), *self._cut(column(calls, "columns"))]

    def _block(self, rows: Ints) -> Ints:
        return round_up(ceil_div(rows, WORKERS), 4 // self.dtype.bytes)

    def _cut(self, columns: Ints) -> tuple[Ints, Ints]:
        """The whole words that a row has wherever it starts, and its other elements."""
        lanes = self._word // self.dtype.bytes
        words = np.where(columns % lanes == 0, columns, np.maximum(columns - (lanes - 1), 0)) // lanes
        return words, columns - lanes * words

    def price(self, rows: Ints, columns: Ints) -> Ints:
        words, singles = self._cut(columns)
        fixed, word, single = _SLOTS[self.dtype]
        if (self.function, self.dtype) == ("sum", DType.F16):
            fixed, single = fixed + 1, 2
        row = fixed + long_repeat_slots(words, word) + singles * single
        return call_cycles(7, 21 + np.minimum(self._block(rows), rows) * row) + LONG_ARGUMENT_CYCLES

    def cycles(self, calls: Calls) -> Ints:
        """The code for floats always applies the scale."""
        return self.price(**self.sizes(calls))


KERNELS = [AsmReduce(function, dtype) for dtype, functions in _IDENTITIES.items() for function in functions]
