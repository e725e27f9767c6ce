"""Sums of partials in assembly. They add in F32, and round once at the end."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import (
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    routine_cycles,
    shares,
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.declaration import Priority
from tilewright.kernels.partials import SumPartials
from tilewright.numerics import DType
from tilewright.target import Memory, load_target

ITEM_BYTES = 16


class AssembledSumPartials(Assembled, SumPartials):
    rounds_each_addition = False

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.replace_published()
        self.change_operand("first", region1=Priority.FAST, overread=WORKERS * ITEM_BYTES)
        self.change_operand("others", region1=Priority.FAST, alignment=ITEM_BYTES)

    def source(self) -> str:
        return assembly_text("partials.s", F32=self.dtype is DType.F32)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size, partials = self.sizes(calls).values()
        wide, partial_bytes = self._loads_wide(calls, load_target().memory), size * self.dtype.bytes
        routine = self.routine_offsets("narrow", "wide")[wide.astype(int)]
        items = shares(partial_bytes // ITEM_BYTES)
        return "sum", "first", "others", items, partials - 2, partial_bytes, routine

    def _loads_wide(self, calls: Calls, memory: Memory) -> Bools:
        return self.allows_wide_loads(calls, memory, "first") & self.allows_wide_loads(
            calls, memory, "others"
        )

    def price(self, size: Ints, partials: Ints, wide: Bools | bool = True) -> Ints:
        items, loads = ceil_div(size * self.dtype.bytes, WORKERS * ITEM_BYTES), np.where(wide, 1, 2)
        slots = np.where(items > 0, 17 + 2 * loads + items * (partials * loads + 4), 7)
        return call_cycles(6, slots) + 1 + routine_cycles(6)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.price(**self.sizes(calls), wide=self._loads_wide(calls, memory))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "has fewer than two partials", calls["partials"] < 2


KERNELS = [AssembledSumPartials(dtype) for dtype in (DType.F16, DType.F32)]
