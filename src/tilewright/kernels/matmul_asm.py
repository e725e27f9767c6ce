"""Products in F16 and FP8, in assembly. `matmul.s` explains the loops whose slots the price counts."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import SCALAR, WORKERS, Argument, Assembled, assembly_text
from tilewright.kernels.calls import Calls
from tilewright.kernels.matmul import PANEL_COLUMNS, MatMul
from tilewright.numerics import DType
from tilewright.target import Memory

OUTPUT_OVERREAD = 56

START_CYCLES = {DType.F16: 189, DType.FP8: 200}
"""The call, the supervisor's and the workers' setting up, and the return."""
BAND_CYCLES = 6
REGION0_CYCLES = 5

BETWEEN_PANELS = np.array([[42, 42, 42, 45, 45, 51], [78, 78, 78, 78, 78, 84]])
"""The cycles between one panel's slots and the next's: with the right operand in region 1 or region 0,
and with 1 to 6 workers that have the most rows."""


class AssembledMatMul(Assembled, MatMul):
    tolerance = 2e-3  # It adds a panel's products in another order, so a sum may round the other way.

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype)
        self.replace_published()
        self.change_operand("output", overread=OUTPUT_OVERREAD)

    def source(self) -> str:
        return assembly_text("matmul.s", FP8=self.dtype is DType.FP8)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        rows, inner, columns = self.sizes(calls).values()
        counts = ceil_div(inner, self.depth) - 1, ceil_div(columns, PANEL_COLUMNS) - 1
        split = np.where(rows < WORKERS, rows - 1, 8 * (rows // WORKERS) + rows % WORKERS)
        scale = [SCALAR] if self.dtype is DType.FP8 else []
        return "output", "left", "right", *counts, rows, split, *scale

    def price(self, rows: Ints, inner: Ints, columns: Ints, from_region0: Bools | bool = False) -> Ints:
        most_rows, busiest = np.divmod(np.maximum(rows, WORKERS) + WORKERS - 1, WORKERS)
        between = BETWEEN_PANELS[np.asarray(from_region0, int), busiest]
        panel = WORKERS * (4 * most_rows + 12) + between
        # If no worker ends early, the supervisor's jumps are not hidden, but the last panel has none.
        all_busy = busiest == WORKERS - 1
        band = ceil_div(inner, self.depth) * panel + (BAND_CYCLES + all_busy)
        start = START_CYCLES[self.dtype] + REGION0_CYCLES * from_region0 - 7 * all_busy
        return np.asarray(start + ceil_div(columns, PANEL_COLUMNS) * band)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.price(**self.sizes(calls), from_region0=self.loads_slowly(calls, memory))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "has an empty operand", np.min(list(self.sizes(calls).values()), axis=0) < 1


KERNELS = [AssembledMatMul(dtype) for dtype in START_CYCLES]
