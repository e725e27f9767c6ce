"""The terms of a softmax over `rows` whole rows of `columns`: exp(s x - max s x), where s is `scalar`.

The division by each row's F32 sum is a later step. F16 rows are in a product's left order, whose
padding takes no part and becomes zero; F32 rows are row-major. FP8 terms are in the left order of
FP8, at the scale `TERMS_SCALE`.
"""

import math

import numpy as np

from tilewright.arrays import Bytes, Floats, Ints, ceil_div, round_up
from tilewright.jit import jit
from tilewright.kernels.calls import Calls
from tilewright.kernels.cast import PANEL as FP8_PANEL
from tilewright.kernels.cast import in_fp8_panels
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.numerics import DType
from tilewright.numerics.formats import F32, FP8, load, store
from tilewright.numerics.lanes import from_bits, widest_vectors

PANEL = 16
TERMS_SCALE = -7
"""Terms are at most 1, so this is the scale that keeps the most of the small ones in FP8."""


class Softmax(Kernel):
    parameters = named("rows", "columns")

    def __init__(self, result: DType) -> None:
        self.result, self.dtype = result, DType.F32 if result is DType.F32 else DType.F16
        self.panel = {DType.F32: 0, DType.F16: PANEL, DType.FP8: FP8_PANEL}[result]
        self.name = "softmax" if result is DType.F16 else f"softmax_{result}"
        self.evidence = Evidence.MEASURED if result is DType.F16 else Evidence.DERIVED
        self.operands = (
            Operand("source", self.dtype, ("rows", "columns"), panel=0 if result is DType.F32 else PANEL),
            Operand("terms", result, ("rows", "columns"), writes=True, panel=self.panel),
            Operand("sums", DType.F32, ("rows",), writes=True),
        )

    def price(self, rows: Ints, columns: Ints) -> Ints:
        """The faster of two ways: a row for each worker, or long rows shared between workers."""
        whole = 222 + 6 * ceil_div(rows, 6) * (49 + 41 * ceil_div(columns, 16))
        shared = 408 + 6 * ceil_div(rows, 2) * (123 + 41 * ceil_div(round_up(columns, 64), 48))
        shared += 126 * ceil_div(rows, 6)
        whole *= np.where(rows == 1, 100, np.where(columns < 128, 117, 129))
        shared *= np.where(rows == 1, 100, 117)
        hundredths = np.where(columns < 128, whole, np.minimum(whole, shared))
        casting = ceil_div(rows * columns, 2) if self.result is DType.FP8 else 0
        return ceil_div(hundredths, 100) * (3 if self.dtype is DType.F32 else 1) + casting

    def split_scale(self, scale: float) -> tuple[float, float]:
        """A factor to multiply the source by first, and then a scale that the kernel can take."""
        return 1, scale

    def run(self, memory: Bytes, calls: Calls) -> int:
        _softmax(memory, calls, int(self.dtype), int(self.result))
        return 0


_LOG2_E, _LN2_HIGH = np.float32(math.log2(math.e)), np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
_INFINITY = np.float32(np.inf)
_TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in range(8))
_UNDERFLOW = np.float32(-87)


@jit
def _exponentiate(values: Floats) -> None:
    """exp of numbers up to 0, as 2^n exp(r) with a small r. Unlike the C library's, it vectorises."""
    widest_vectors()
    for i in range(len(values)):
        x = values[i]
        whole = np.rint((x if x > _UNDERFLOW else _UNDERFLOW) * _LOG2_E)
        rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
        # Horner's rule, written out: a loop within this one would stop it from being vectorised.
        series = ((_TAYLOR[7] * rest + _TAYLOR[6]) * rest + _TAYLOR[5]) * rest + _TAYLOR[4]
        series = (((series * rest + _TAYLOR[3]) * rest + _TAYLOR[2]) * rest + _TAYLOR[1]) * rest + _TAYLOR[0]
        values[i] = np.float32(0) if x < _UNDERFLOW else series * from_bits((np.int32(whole) + 127) << 23)


@jit
def fill_padding(values: Floats, rows: int, width: int, used: int, filler: np.float32) -> None:
    """Fill the last panel's columns from `used` on."""
    for start in range(len(values) - rows * width, len(values), width):
        for i in range(start + used, start + width):
            values[i] = filler


@jit
def subtract_largest(values: Floats, lanes: Floats, width: int) -> None:
    """Subtract each row's largest value. `lanes` is scratch space, as large as a panel.

    It works on a whole panel at a time, since loops over sixteen columns are too short to vectorise.
    """
    widest_vectors()
    for i in range(len(lanes)):
        lanes[i] = -_INFINITY
    for start in range(0, len(values), len(lanes)):
        panel = values[start:]
        for i in range(len(lanes)):
            lanes[i] = np.maximum(lanes[i], panel[i])
    for start in range(0, len(lanes), width):
        row, largest = lanes[start:], lanes[start]
        for i in range(width):
            if row[i] > largest or row[i] != row[i]:
                largest = row[i]
        for i in range(width):
            row[i] = largest
    for start in range(0, len(values), len(lanes)):
        panel = values[start:]
        for i in range(len(lanes)):
            panel[i] -= lanes[i]


@jit
def sum_rows(sums: Floats, values: Floats, lanes: Floats, width: int) -> None:
    """Add up each row: first the panels into `lanes`, and then the columns."""
    widest_vectors()
    for i in range(len(lanes)):
        lanes[i] = 0
    for start in range(0, len(values), len(lanes)):
        panel = values[start:]
        for i in range(len(lanes)):
            lanes[i] += panel[i]
    for r in range(len(sums)):
        sums[r] = 0
        for i in range(r * width, (r + 1) * width):
            sums[r] += lanes[i]


@jit
def _softmax(memory: Bytes, calls: Calls, dtype: int, result: int) -> None:
    widest_vectors()
    for call in calls:
        tile, rows, columns = memory[call.tile], call.rows, call.columns
        width = columns if dtype == F32 else PANEL
        panels = -(-columns // width)
        values, sums = np.empty(panels * rows * width, np.float32), np.empty(rows, np.float32)
        load(values, tile, call.address[0], dtype)
        for i in range(len(values)):
            values[i] *= call.scalar
        lanes = np.empty(rows * width, np.float32)
        used = columns - (panels - 1) * width
        fill_padding(values, rows, width, used, -_INFINITY)
        subtract_largest(values, lanes, width)
        _exponentiate(values)
        fill_padding(values, rows, width, used, np.float32(0))
        sum_rows(sums, values, lanes, width)
        if result == FP8:
            values = in_fp8_panels(values, rows, columns, PANEL, 2.0**-TERMS_SCALE)
        store(values, tile, call.address[1], result)
        store(sums, tile, call.address[2], F32)


SOFTMAX = {dtype: Softmax(dtype) for dtype in (DType.F16, DType.F32, DType.FP8)}
KERNELS = list(SOFTMAX.values())
