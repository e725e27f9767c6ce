"""Looking up rows, and writing them in place, in assembly. Each price counts the slots of its `.s` file."""

from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    long_repeat_slots,
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.copies import LONG_WORD
from tilewright.kernels.indexing import LookUp, WriteRows
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.target import WORD


def _unit(row_bytes: Ints, dtype: DType) -> Ints:
    """The bytes that are moved at once."""
    return np.select([row_bytes % LONG_WORD == 0, row_bytes % WORD == 0], [LONG_WORD, WORD], dtype.bytes)


def _moving_slots(units: Ints, unit: Ints) -> Ints:
    return long_repeat_slots(units, np.where(unit < WORD, 11, 2))


def _choosing_slots(unit: Ints) -> Ints:
    """Those of `choose_unit`, and the one more with which the routines for elements begin."""
    return np.select([unit == LONG_WORD, unit == WORD], [3, 5], 6)


class AssembledLookUp(Assembled, LookUp):
    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.replace_published()

    def source(self) -> str:
        return assembly_text("indexing_macros.s", "look_up.s", ELEMENT=self.dtype.bytes)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes = self.sizes(calls)
        table = sizes["rows"], sizes["columns"] * self.dtype.bytes
        return "result", "table", "positions", *table, sizes["positions"], sizes["first_row"]

    def price(self, positions: Ints, columns: Ints, **sizes: Ints) -> Ints:
        row_bytes = columns * self.dtype.bytes
        unit = _unit(row_bytes, self.dtype)
        turns, last_turn = np.divmod(positions, 4 * WORKERS)
        share: Ints = np.where(
            unit < WORD, 4 * turns + np.minimum(last_turn, 4), ceil_div(positions, WORKERS)
        )
        position: Ints = np.where(unit < WORD, 24, 20) + _moving_slots(row_bytes // unit, unit)
        return call_cycles(7, 9 + _choosing_slots(unit) + share * position) + 2 + _first_row_cycles(sizes)


class AssembledWriteInPlace(Assembled, WriteRows):
    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype, in_place=True)
        self.replace_published()

    def source(self) -> str:
        return assembly_text("indexing_macros.s", "write_rows.s", ELEMENT=self.dtype.bytes)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes = self.sizes(calls)
        table = sizes["rows"], sizes["columns"] * self.dtype.bytes
        return (
            "result",
            "positions",
            "windows",
            *table,
            sizes["positions"],
            sizes["window"],
            sizes["first_row"],
        )

    def price(self, rows: Ints, columns: Ints, positions: Ints, window: Ints, **sizes: Ints) -> Ints:
        row_bytes = columns * self.dtype.bytes
        unit = _unit(row_bytes, self.dtype)
        units = ceil_div(np.minimum(window, rows) * row_bytes // unit, np.where(unit < WORD, 1, WORKERS))
        position = np.where(unit < WORD, 36, 42) + _moving_slots(units, unit) + long_repeat_slots(units, 0)
        slots = 10 + _choosing_slots(unit) + positions * position
        return call_cycles(8, slots) + _first_row_cycles(sizes)


def _first_row_cycles(sizes: dict[str, Ints]) -> Ints:
    """A tile's first row may be too long an argument to set in one cycle."""
    return np.where(np.asarray(sizes.get("first_row", 0)) >> 20, LONG_ARGUMENT_CYCLES, 0)


KERNELS = [kernel(dtype) for kernel in (AssembledLookUp, AssembledWriteInPlace) for dtype in VALUE_TYPES]
