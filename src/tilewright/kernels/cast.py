"""F16 to FP8, `size` elements in unchanged order. `scalar` is 2 to the minus scale.

Addresses: source, result.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.native import Bools, Bytes, Ints, ceil_div, native
from tilewright.numerics import SCALE_LIMIT
from tilewright.numerics.formats import F16, FP8, load, store
from tilewright.target import Memory

BLOCK = 32768
"""The cast runs at full speed if no aligned block of this many bytes holds some of both buffers."""


class CastFp8(Kernel):
    name = "cast_fp8"
    evidence = Evidence.MEASURED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        size = column(calls, "size")
        return contiguous([2 * size], [size])

    def cycles(self, calls: Calls) -> Ints:
        return 714 + ceil_div(column(calls, "size"), 4)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        size, source, result = column(calls, "size"), calls["address"][:, 0], calls["address"][:, 1]
        before = (source + 2 * size - 1) // BLOCK < result // BLOCK
        after = (result + size - 1) // BLOCK < source // BLOCK
        return np.where(before | after, self.cycles(calls), 714 + ceil_div(size, 2))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        scales = 2.0 ** np.arange(-SCALE_LIMIT, SCALE_LIMIT + 1)
        yield "has a scale out of range", ~np.isin(calls["scalar"], scales)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _cast(memory, calls)


@native
def _cast(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        values = np.empty(call.size, np.float32)
        load(values, memory[call.tile], call.address[0], F16)
        for i in range(call.size):
            values[i] *= call.scalar
        clipped += store(values, memory[call.tile], call.address[1], FP8)
    return clipped


CAST_FP8 = CastFp8()
KERNELS = [CAST_FP8]
