"""FP8 kernels whose scale differs from one iteration of a loop to the next.

Such a call finds its `scalar` as an F32 word in tile memory, at its last address, which advances.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints
from tilewright.kernels import cast
from tilewright.kernels.bias_gelu import BIAS_GELU
from tilewright.kernels.contract import SLOTS, Access, Calls, Kernel, Reader, column
from tilewright.kernels.matmul import MatMul
from tilewright.numerics import DType
from tilewright.target import WORD, Memory

SCALE_SLOT = SLOTS - 1


class ScaledFromMemory(Kernel):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.name = kernel, f"{kernel.name}_scaled_from_memory"
        self.evidence, self.alignment = kernel.evidence, kernel.alignment

    @property
    def listed_as(self) -> str:
        return self.kernel.name

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return [*self.kernel.accesses(calls, image), Access(SCALE_SLOT, False, WORD)]

    def cycles(self, calls: Calls) -> Ints:
        return self.kernel.cycles(calls)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.kernel.placed_cycles(calls, memory)

    def labels(self, calls: Calls, memory: Memory) -> list[str]:
        return self.kernel.labels(calls, memory)

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        return self.kernel.breaches(calls, memory)

    def in_iteration(self, calls: Calls, image: Reader, iteration: int) -> Calls:
        """The calls with the scalars that they will find, for a checker to judge."""
        address = column(calls, "address")[:, SCALE_SLOT] + iteration * column(calls, "stride")[:, SCALE_SLOT]
        return _with_scalars(calls, image(column(calls, "tile"), address, np.full(len(calls), WORD)))

    def run(self, memory: Bytes, calls: Calls) -> int:
        words = memory[calls["tile"][:, None], calls["address"][:, [SCALE_SLOT]] + np.arange(WORD)]
        return self.kernel.run(memory, _with_scalars(calls, words))


def _with_scalars(calls: Calls, words: Bytes) -> Calls:
    calls = calls.copy()
    calls["scalar"] = np.ascontiguousarray(words).reshape(-1).view(np.float32)
    return calls


_TAKING_A_SCALE = [MatMul(DType.FP8), *cast.KERNELS, BIAS_GELU[DType.FP8]]
SCALED = {kernel.name: ScaledFromMemory(kernel) for kernel in _TAKING_A_SCALE}
KERNELS = list(SCALED.values())
