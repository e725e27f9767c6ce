"""Several of the vendor's elementwise kernels in one call, which saves 200 cycles for each call saved.

Each stage after the first takes the result so far as one of its operands, and rounds as it would alone.
A kernel's name spells it out, so that a saved program needs nothing else:

    elementwise_sigmoid_f16+elementwise_mul_f16@1        x1 × sigmoid(x0)

Addresses: each stage's other operands in turn, then the result. The stages share the call's `scalar`.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tilewright.arrays import Array, Ints
from tilewright.kernels.contract import SLOTS, Calls, Evidence, Kernel
from tilewright.kernels.elementwise import SAVED_BY_FUSING, Add, Stepwise

LISTED_AS = "elementwise_fused"
MOST_STAGES = 8


class Stage(NamedTuple):
    kernel: Stepwise
    takes: int | None  # which of its operands in memory is the result so far

    def __str__(self) -> str:
        return self.kernel.name + f"@{self.takes}" * (self.takes is not None)


class Fused(Stepwise):
    def __init__(self, stages: Sequence[Stage]) -> None:
        operands = [x for kernel, takes in stages for i, x in enumerate(kernel.operands) if i != takes]
        super().__init__("+".join(map(str, stages)), operands, stages[-1].kernel.result, ())
        self.stages, self.evidence = stages, Evidence.DERIVED

    @property
    def listed_as(self) -> str:
        return LISTED_AS

    def cycles(self, calls: Calls) -> Ints:
        first, *others = (stage.kernel.cycles(calls) for stage in self.stages)
        return sum((price - SAVED_BY_FUSING for price in others), first)

    def compute(self, stored: list[Array], calls: Calls) -> tuple[Array, int]:
        rest, result, clipped = iter(stored), stored[0], 0
        for kernel, takes in self.stages:
            operands = [result if i == takes else next(rest) for i in range(len(kernel.operands))]
            result, count = kernel.compute(operands, calls)
            clipped += count
        return result, clipped


def may_fuse(kernel: Kernel) -> bool:
    """The F16 addition is the vendor's too. It keeps its measured price, which is the higher."""
    return isinstance(kernel, Stepwise) and (kernel.evidence is Evidence.VENDOR or isinstance(kernel, Add))


@lru_cache(maxsize=1024)
def fused(stages: tuple[Stage, ...]) -> Fused | None:
    """The kernel, if the chip's rules allow it and a call has enough addresses."""
    if not 2 <= len(stages) <= MOST_STAGES or stages[0].takes is not None:
        return None
    for (earlier, _), (later, takes) in pairwise(stages):
        if takes is None or later.operands[takes : takes + 1] != [earlier.result]:
            return None
    kernel = Fused(stages)
    return kernel if len(kernel.operands) < SLOTS and all(may_fuse(x.kernel) for x in stages) else None
