"""Transposes `size` F16 blocks of `rows` × `columns` that lie end to end. Addresses: source, result."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.target import Memory


class Transpose(Kernel):
    name = "transpose_f16"
    evidence = Evidence.VENDOR

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        size = 2 * column(calls, "size") * calls["rows"] * calls["columns"]
        return contiguous([size], [size])

    def cycles(self, calls: Calls) -> Ints:
        block = 18 + column(calls, "rows") * (calls["columns"] + 4) // 4
        return 250 + 6 * (29 + ceil_div(column(calls, "size"), 6) * block)

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield "has a side that 4 does not divide", (calls["rows"] | calls["columns"]) % 4 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        _transpose(memory, calls)
        return 0


@jit
def _transpose(memory: Bytes, calls: Calls) -> None:
    for call in calls:
        halves, size = memory[call.tile].view(np.uint16), call.rows * call.columns
        for block in range(call.size):
            start, at = call.address[0] // 2 + block * size, call.address[1] // 2 + block * size
            for r in range(call.rows):
                for c in range(call.columns):
                    halves[at + c * call.rows + r] = halves[start + r * call.columns + c]


TRANSPOSE = Transpose()
KERNELS = [TRANSPOSE]
