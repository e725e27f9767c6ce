"""Sums of partials in assembly. They add in F32, and round once at the end.

An F16 sum can also take in the one or two additions that follow it, such as a bias and a residual.
"""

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
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.declaration import Operand, Priority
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
        return assembly_text("partials.s", F32=self.dtype is DType.F32, ADDENDS=self.addends)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size, partials = self.sizes(calls).values()
        wide = self._loads_wide(calls, load_target().memory)
        routine = self.routine_offsets("narrow", "wide")[wide.astype(int)]
        sources = [operand.name for operand in self.operands if not operand.writes]
        return "sum", *sources, size * self.dtype.bytes // ITEM_BYTES, partials - 2, routine

    def _loads_wide(self, calls: Calls, memory: Memory) -> Bools:
        return self.allows_wide_loads(calls, memory, "first") & self.allows_wide_loads(
            calls, memory, "others"
        )

    def price(self, size: Ints, partials: Ints, wide: Bools | bool = True) -> Ints:
        items, loads = ceil_div(size * self.dtype.bytes, WORKERS * ITEM_BYTES), np.where(wide, 1, 2)
        item = partials * loads + 2 * self.addends + 4
        slots = np.where(items > 0, 18 + 2 * loads + self.addends + items * item, 9)
        return call_cycles(5 + self.addends, slots) + 1 + routine_cycles(5 + self.addends)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.price(**self.sizes(calls), wide=self._loads_wide(calls, memory))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "has fewer than two partials", calls["partials"] < 2


class SumAndAdd(AssembledSumPartials):
    """It replaces no published kernel. `planner/summing.py` puts it in place of a sum and its additions."""

    def __init__(self, addends: int) -> None:
        super().__init__(DType.F16)
        self.name += "+add" * addends
        self.replaces = None
        self.addends = addends
        *partials, result = self.operands
        self.operands = (*partials, *(Operand(f"x{i}", DType.F16, ("size",)) for i in range(addends)), result)


SUMS = {dtype: AssembledSumPartials(dtype) for dtype in (DType.F16, DType.F32)}
SUM_AND_ADD = {addends: SumAndAdd(addends) for addends in (1, 2)}
KERNELS = [*SUMS.values(), *SUM_AND_ADD.values()]
