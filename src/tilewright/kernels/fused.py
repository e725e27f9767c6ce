"""Several of the vendor's elementwise kernels in one call, which saves 200 cycles for each call saved.

Each stage after the first takes the result so far as one of its operands, and rounds as it would alone.
A kernel's name spells it out, so that a saved program needs nothing else:

    elementwise_sigmoid_f16+elementwise_mul_f16@1        x1 × sigmoid(x0)

Its operands are each stage's other operands in turn, and then the result.
The stages share the call's `scalar`. The same chain in assembly has `asm_` before the whole name.
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Self

from tilewright.arrays import Array, Ints
from tilewright.kernels.assembled import PREFIX
from tilewright.kernels.calls import SLOTS, Calls
from tilewright.kernels.declaration import Evidence, Kernel
from tilewright.kernels.elementwise import SAVED_BY_FUSING, Add, Stage, Stepwise
from tilewright.kernels.elementwise_asm import Chained

LISTED_AS = "elementwise_fused"
MOST_STAGES = 8


class Fused(Stepwise):
    def __init__(self, stages: Sequence[Stage]) -> None:
        operands = [x for kernel, takes in stages for i, x in enumerate(kernel.types) if i != takes]
        super().__init__("+".join(map(str, stages)), operands, stages[-1].kernel.result, ())
        self.stages, self.evidence = stages, Evidence.DERIVED

    @property
    def listed_as(self) -> str:
        return LISTED_AS

    def price(self, size: Ints) -> Ints:
        first, *others = (stage.kernel.price(size) for stage in self.stages)
        return sum((price - SAVED_BY_FUSING for price in others), first)

    def compute(self, stored: list[Array], calls: Calls) -> tuple[Array, int]:
        rest, result, clipped = iter(stored), stored[0], 0
        for kernel, takes in self.stages:
            operands = [result if i == takes else next(rest) for i in range(len(kernel.types))]
            result, count = kernel.compute(operands, calls)
            clipped += count
        return result, clipped

    def replaced(self, replacements: Mapping[str, Kernel]) -> Self:
        """A library that has every stage in assembly has the chain in assembly too."""
        if not all(isinstance(replacements.get(stage.kernel.name), Chained) for stage in self.stages):
            return self
        found = _assembled(tuple(self.stages))
        assert isinstance(found, type(self))
        return found


class AsmFused(Chained, Fused):
    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__(stages)
        self.use_template(stages)

    @property
    def listed_as(self) -> str:
        return PREFIX + LISTED_AS


_assembled = cache(AsmFused)


def may_fuse(kernel: Kernel) -> bool:
    """The F16 addition is the vendor's too. It keeps its measured price, which is the higher."""
    return isinstance(kernel, Stepwise) and (kernel.evidence is Evidence.VENDOR or isinstance(kernel, Add))


@lru_cache(maxsize=1024)
def fused(stages: tuple[Stage, ...]) -> Fused | None:
    """The kernel, if the chip's rules allow it and a call has enough addresses."""
    if not 2 <= len(stages) <= MOST_STAGES or stages[0].takes is not None:
        return None
    for (earlier, _), (later, takes) in pairwise(stages):
        if takes is None or later.types[takes : takes + 1] != [earlier.result]:
            return None
    kernel = Fused(stages)
    return kernel if len(kernel.types) < SLOTS and all(may_fuse(x.kernel) for x in stages) else None


def parse(name: str, kernels: Mapping[str, Kernel]) -> Fused | None:
    """The fused kernel that a name spells out, if there is one."""
    if name.startswith(PREFIX):
        published = parse(name.removeprefix(PREFIX), kernels)
        assembled = {x.removeprefix(PREFIX): kernels[x] for x in kernels if x.startswith(PREFIX)}
        return published.replaced(assembled) if published else None
    stages = []
    for part in name.split("+"):
        own, _, takes = part.partition("@")
        kernel = kernels.get(own)
        if not isinstance(kernel, Stepwise):
            return None
        stages.append(Stage(kernel, int(takes) if takes.isdecimal() else None))
    return fused(tuple(stages))
