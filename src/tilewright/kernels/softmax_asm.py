"""The terms of a softmax in assembly, in F16 or FP8. See `softmax.s`.

The code takes the difference from the maximum, its product with the scale, and its exponential, each in
F16, and sums the terms in F32. `run` takes the same steps.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.assembled import MOST_REPEATS, WORKERS, Argument, Assembled, assembly_text
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.cast import in_fp8_panels
from tilewright.kernels.softmax import PANEL, TERMS_SCALE, Softmax, fill_padding, subtract_largest, sum_rows
from tilewright.kernels.teams import Division, RowCosts, divide, plan
from tilewright.numerics import F16_MAX, DType
from tilewright.numerics.formats import F16, F32, FP8, load, round_to_f16, store
from tilewright.numerics.lanes import from_f16, to_f16, widest_vectors

LEAST_SCALE = 2.0**-11
"""With this, a difference from the maximum that saturates still has a term of zero."""


class AsmSoftmax(Assembled, Softmax):
    tolerance = 1e-5  # the sums are taken in another order

    def __init__(self, result: DType) -> None:
        super().__init__(result)
        self.replace_published()

    def source(self) -> str:
        return assembly_text("teams.s", "softmax.s", FP8=self.needs_fp8, TERMS_EXPONENT=-TERMS_SCALE)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        rows, columns = column(calls, "rows"), column(calls, "columns")
        scaled, panels = _is_scaled(calls), ceil_div(columns, PANEL)
        scale = np.where(scaled, calls["scalar"].astype(np.float16).view(np.uint16), 0)
        division = plan(rows, self._divide(rows, columns, scaled).shared)
        last_bytes = 2 * (columns - PANEL * (panels - 1))
        return ["terms", "source", "sums", scale, division, panels - 1, ceil_div(panels, WORKERS), last_bytes]

    def price(self, rows: Ints, columns: Ints, scaled: Bools | bool = True) -> Ints:
        return self._divide(rows, columns, scaled).cycles

    def cycles(self, calls: Calls) -> Ints:
        return self.price(**self.sizes(calls), scaled=_is_scaled(calls))

    def _divide(self, rows: Ints, columns: Ints, scaled: Bools | bool) -> Division:
        panels = ceil_div(columns, PANEL)
        panel = np.where(scaled, 30, 26) + (2 if self.needs_fp8 else 0)
        padding = 6 + 2 * (panels % 2) if self.needs_fp8 else 0
        start = 240 if self.needs_fp8 else 198
        costs = RowCosts(
            call=92,
            shared_start=start,
            shared_row=WORKERS * (ceil_div(panels, WORKERS) * panel + padding + 76),
            solo_start=start + 6,
            solo_wave=WORKERS * (panels * panel + padding + 54),
        )
        return divide(rows, costs, must_share=panels > MOST_REPEATS)

    def split_scale(self, scale: float) -> tuple[float, float]:
        """The factor is a signed power of two. Beyond the limits here, a scale gives the same terms."""
        size = min(max(abs(scale), LEAST_SCALE * 2**-24), 2.0**30)
        exponent = 0
        if size < LEAST_SCALE:
            exponent = math.floor(math.log2(size / LEAST_SCALE))
        elif size > F16_MAX:
            exponent = math.ceil(math.log2(size)) - 15
        return math.copysign(2.0**exponent, scale), size / 2.0**exponent

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has a scale out of range", ~((calls["scalar"] >= LEAST_SCALE) & (calls["scalar"] <= F16_MAX))

    def run(self, memory: Bytes, calls: Calls) -> int:
        _softmax(memory, calls, _exp_of_every_f16(), int(self.result))
        return 0


def _is_scaled(calls: Calls) -> Bools:
    return np.asarray(calls["scalar"] != 1)


@cache
def _exp_of_every_f16() -> Floats:
    with np.errstate(all="ignore"):
        arguments = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)
        return np.exp(arguments).astype(np.float16).astype(np.float32)


@jit
def _softmax(memory: Bytes, calls: Calls, exp: Floats, result: int) -> None:
    widest_vectors()
    for call in calls:
        tile, rows, panels = memory[call.tile], call.rows, -(-call.columns // PANEL)
        values, lanes = np.empty(panels * rows * PANEL, np.float32), np.empty(rows * PANEL, np.float32)
        load(values, tile, call.address[0], F16)
        fill_padding(values, rows, PANEL, call.columns - (panels - 1) * PANEL, np.float32(-np.inf))
        subtract_largest(values, lanes, PANEL)
        round_to_f16(values)
        scale = from_f16(to_f16(call.scalar))
        for i in range(len(values)):
            values[i] = exp[to_f16(values[i] * scale)]
        sums = np.empty(rows, np.float32)
        sum_rows(sums, values, lanes, PANEL)
        if result == FP8:
            values = in_fp8_panels(values, rows, panels * PANEL, PANEL, 2.0**-TERMS_SCALE)
        store(values, tile, call.address[1], result)
        store(sums, tile, call.address[2], F32)


KERNELS = [AsmSoftmax(DType.F16), AsmSoftmax(DType.FP8)]
