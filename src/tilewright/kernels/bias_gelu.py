"""The tanh GELU of `rows` row-major rows of `columns` plus a bias.

For an FP8 result, which is row-major too, `scalar` is 2 to the minus scale.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.calls import CALL, Calls, Pieces
from tilewright.kernels.cast import bad_scales
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.kernels.elementwise import elementwise
from tilewright.numerics import DType, decode
from tilewright.numerics.formats import F16, load, store, width
from tilewright.numerics.memory import view_as

GROUP = 4
"""Divides the columns."""


class BiasGelu(Kernel):
    evidence = Evidence.MEASURED
    parameters = named("rows", "columns")

    def __init__(self, result: DType) -> None:
        self.result = result
        self.name = "bias_gelu_fp8" if result is DType.FP8 else "bias_gelu"
        self.operands = (
            Operand("source", DType.F16, ("rows", "columns")),
            Operand("bias", DType.F16, ("columns",)),
            Operand("result", result, ("rows", "columns"), writes=True),
        )

    def calls(self, *operands: Pieces) -> Calls:
        """A bias as large as the source makes each piece one long row."""
        source, bias, _ = operands
        if source.shape == bias.shape:
            return self.table(source.tile, rows=1, columns=source.size)
        return super().calls(*operands)

    def price(self, rows: Ints, columns: Ints) -> Ints:
        if self.result is DType.FP8:
            return 330 + rows * (198 + 1104 * ceil_div(columns, 192))
        return 222 + rows * (228 + 90 * ceil_div(columns, 24))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield f"has columns that {GROUP} does not divide", calls["columns"] % GROUP != 0
        yield "has a scale out of range", bad_scales(calls, self.result)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return bias_gelu(memory, calls, _gelu_of_every_f16(), np.inf, int(self.result))


@cache
def _gelu_of_every_f16() -> Floats:
    """As the `gelu` kernel gives it, so that fusing changes no result."""
    memory, call = np.arange(2**16, dtype=np.uint16).view(np.uint8)[None], np.zeros(1, CALL)
    call["size"] = 2**16
    elementwise("gelu_tanh", DType.F16).run(memory, call)
    return decode(memory[0].view(np.uint16), DType.F16)


@jit
def bias_gelu(memory: Bytes, calls: Calls, gelu: Floats, largest: float, result: int) -> int:
    """Run the calls with a table of the GELU of every F16. It clips the finite sums above `largest`."""
    clipped = 0
    for call in calls:
        tile, columns = memory[call.tile], call.columns
        row, bias, sums = (
            np.empty(columns, np.float32),
            np.empty(columns, np.float32),
            np.empty(columns, np.uint16),
        )
        load(bias, tile, call.address[1], F16)
        for first in range(0, call.rows * columns, columns):
            load(row, tile, call.address[0] + first * width(F16), F16)
            for c in range(columns):
                row[c] += bias[c]
            clipped += store(row, view_as(sums, np.uint8), 0, F16)
            for c in range(columns):
                clipped += largest < row[c] < np.inf
                row[c] = gelu[sums[c]] * call.scalar
            clipped += store(row, tile, call.address[2] + first * width(result), result)
    return clipped


BIAS_GELU = {result: BiasGelu(result) for result in (DType.F16, DType.FP8)}
KERNELS = list(BIAS_GELU.values())
