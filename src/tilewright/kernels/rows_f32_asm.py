"""Softmax and norms of F32 rows in assembly. See `rows_f32.s`."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.arrays import Ints, ceil_div
from tilewright.kernels.assembled import (
    MOST_REPEATS,
    SCALAR,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    shares,
)
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.norm import Norm
from tilewright.kernels.softmax import Softmax
from tilewright.numerics import DType


class SharedF32Rows(Assembled):
    tolerance = 1e-5  # sums are taken in another order

    def declare(self, softmax: bool, centred: bool, call: int, row: int, loops: Sequence[int]) -> None:
        """It takes so many cycles for a `call` and a `row`, and its `loops` so many slots for an element."""
        self.replace_published()
        self.operands = (replace(self.operands[0], overread=4 * WORKERS), *self.operands[1:])
        self._symbols = {"SOFTMAX": softmax, "CENTRED": centred}
        self._call, self._row, self._loops = call, row, loops

    def source(self) -> str:
        return assembly_text("teams.s", "rows_f32.s", **self._symbols)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        columns = column(calls, "columns")
        result, others = ("terms", ["sums"]) if self._symbols["SOFTMAX"] else ("result", ["scales", "biases"])
        return [result, "source", column(calls, "rows"), columns, shares(columns), SCALAR, *others]

    def price(self, rows: Ints, columns: Ints, **others: Ints) -> Ints:
        elements = ceil_div(columns, WORKERS)
        slots = elements * sum(self._loops) + 4 * len(self._loops) * (ceil_div(elements, MOST_REPEATS) - 1)
        return self._call + rows * (self._row + WORKERS * slots)


class AsmSoftmaxF32(SharedF32Rows, Softmax):
    def __init__(self) -> None:
        super().__init__(DType.F32)
        self.declare(softmax=True, centred=False, call=92, row=300, loops=(2, 6))


class AsmNormF32(SharedF32Rows, Norm):
    def __init__(self, centred: bool) -> None:
        super().__init__(centred, DType.F32)
        if centred:
            self.declare(softmax=False, centred=True, call=98, row=498, loops=(1, 4, 5))
        else:
            self.declare(softmax=False, centred=False, call=98, row=276, loops=(2, 4))


KERNELS = [AsmSoftmaxF32(), AsmNormF32(True), AsmNormF32(False)]
