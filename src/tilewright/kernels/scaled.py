"""FP8 kernels whose scale differs from one iteration of a loop to the next.

Such a call has one more operand, whose address advances: its `scalar`, as an F32 word in tile memory.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tilewright.arrays import Bools, Bytes, Ints
from tilewright.kernels.calls import Access, Calls, Reader
from tilewright.kernels.declaration import Kernel, Operand
from tilewright.numerics import DType
from tilewright.target import WORD, Memory

SUFFIX = "_scaled_from_memory"

LOAD_CYCLES = 14
"""The supervisor sets the word's address and loads it, and waits six cycles for the result of each."""


class ScaledFromMemory(Kernel):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.name = kernel.name + SUFFIX
        self.evidence = kernel.evidence
        self.parameters = kernel.parameters
        self.operands = (*kernel.operands, Operand("scale", DType.F32, (1,), alignment=WORD))
        self.scale_slot = len(kernel.operands)

    @property
    def listed_as(self) -> str:
        return self.kernel.listed_as

    @property
    def routine(self) -> Kernel:
        return self.kernel

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return [*self.kernel.accesses(calls, image), Access(self.scale_slot, False, WORD)]

    def price(self, **sizes: Ints) -> Ints:
        return self.kernel.price(**sizes) + LOAD_CYCLES

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.kernel.placed_cycles(calls, memory) + LOAD_CYCLES

    def labels(self, calls: Calls, memory: Memory) -> list[str]:
        return self.kernel.labels(calls, memory)

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        return self.kernel.breaches(calls)

    def run(self, memory: Bytes, calls: Calls) -> int:
        addresses = calls["address"][:, [self.scale_slot]] + np.arange(WORD)
        return self.kernel.run(memory, with_scalars(calls, memory[calls["tile"][:, None], addresses]))


def with_scalars(calls: Calls, words: Bytes) -> Calls:
    """The calls, with the F32 words that they load as their scalars."""
    calls = calls.copy()
    calls["scalar"] = np.ascontiguousarray(words).reshape(-1).view(np.float32)
    return calls


@cache
def scaled_from_memory(kernel: Kernel) -> ScaledFromMemory:
    return ScaledFromMemory(kernel)
