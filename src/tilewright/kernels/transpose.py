"""The transposition of F16 `blocks` of `rows` × `columns` that lie end to end."""

import math
from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.numerics import DType
from tilewright.numerics.memory import view_as


class Transpose(Kernel):
    name = "transpose_f16"
    evidence = Evidence.VENDOR
    parameters = named("rows", "columns", blocks="size")
    operands = (
        Operand("source", DType.F16, ("blocks", "rows", "columns")),
        Operand("result", DType.F16, ("blocks", "columns", "rows"), writes=True),
    )

    def calls(self, *operands: Pieces) -> Calls:
        """Each row of the source is a square block."""
        source = operands[0]
        side = math.isqrt(source.shape[-1])
        return self.table(source.tile, blocks=source.rows, rows=side, columns=side)

    def price(self, blocks: Ints, rows: Ints, columns: Ints) -> Ints:
        return 250 + 6 * (29 + ceil_div(blocks, 6) * (18 + rows * (columns + 4) // 4))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has a side that 4 does not divide", (calls["rows"] | calls["columns"]) % 4 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        _transpose(memory, self.records(calls))
        return 0


@jit
def _transpose(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        halves, size = view_as(memory[call.tile], np.uint16), call.rows * call.columns
        for block in range(call.blocks):
            start, at = call.address[0] // 2 + block * size, call.address[1] // 2 + block * size
            for r in range(call.rows):
                for c in range(call.columns):
                    halves[at + c * call.rows + r] = halves[start + r * call.columns + c]


TRANSPOSE = Transpose()
KERNELS = [TRANSPOSE]
