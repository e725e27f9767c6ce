"""Copies, fills and patches in assembly. Each price counts the slots of its `.s` file."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    MOST_REPEATS,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    long_repeat_slots,
    routine_cycles,
    shares,
    tail_cycles,
)
from tilewright.kernels.calls import Calls
from tilewright.kernels.copies import LONG_WORD, Copy, Fill, Patch, StridedCopy
from tilewright.target import WORD, Memory, load_target


class AssembledCopy(Assembled, Copy):
    """It asks nothing of the placer, and runs twice as fast where its operands happen to be apart."""

    FEWEST_PACED = 7 * WORKERS
    """Words. With fewer, setting up the paced loop costs more than it saves."""

    def __init__(self) -> None:
        self.replace_published()

    def source(self) -> str:
        return assembly_text("copy.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size, paced = self.sizes(calls)["size"], self._is_paced(calls, load_target().memory)
        routine = self.routine_offsets("plain", "paced")[paced.astype(int)]
        return "target", "source", shares(size // LONG_WORD), size, routine

    def _is_paced(self, calls: Calls, memory: Memory) -> Bools:
        is_long = self.sizes(calls)["size"] >= self.FEWEST_PACED * LONG_WORD
        return is_long & self.in_different_elements(calls, memory, "source", "target")

    def price(self, size: Ints, paced: Bools | bool = False) -> Ints:
        words = ceil_div(size // LONG_WORD, WORKERS)
        slots = np.where(paced, 16 + long_repeat_slots(words - 1, 1), 9 + long_repeat_slots(words, 2))
        return call_cycles(3, slots) + routine_cycles(3) + 4 + tail_cycles(size % LONG_WORD)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        return self.price(**self.sizes(calls), paced=self._is_paced(calls, memory))


class AssembledStridedCopy(Assembled, StridedCopy):
    def __init__(self) -> None:
        self.replace_published()

    def source(self) -> str:
        return assembly_text("strided_copy.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        sizes = self.sizes(calls)
        along, across = self._slots(sizes["runs"], sizes["words"])
        routine = self.routine_offsets("along", "across")[(across < along).astype(int)]
        counts = shares(sizes["runs"]), sizes["words"]
        return "target", "source", *counts, sizes["target_step"], sizes["source_step"], routine

    def _slots(self, runs: Ints, words: Ints) -> tuple[Ints, Ints]:
        """Those of each routine. One whose inner loop would be too long is never the cheaper."""
        share, never = ceil_div(runs, WORKERS), np.iinfo(np.int32).max
        along = np.where(words > MOST_REPEATS, never, 18 + share * (2 * words + 5))
        across = np.where(share > MOST_REPEATS, never, 20 + words * (2 * share + 4))
        return along, across

    def price(self, runs: Ints, words: Ints, **steps: Ints) -> Ints:
        backwards = sum(step < 0 for step in steps.values())
        slots = np.minimum(*self._slots(runs, words))
        return call_cycles(6, slots) + 1 + routine_cycles(6) + LONG_ARGUMENT_CYCLES * backwards

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        runs, words, _, target_step = self.sizes(calls).values()
        yield "has empty runs", words < 1
        yield "writes runs that overlap", (runs > 1) & (abs(target_step) < words * LONG_WORD)


class AssembledFill(Assembled, Fill):
    def __init__(self) -> None:
        self.replace_published()

    def source(self) -> str:
        return assembly_text("fill.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size, pattern = self.sizes(calls)["size"], self.patterns(calls).view("<u4")[:, 0].astype(np.int64)
        return "target", pattern, shares(size // LONG_WORD), size

    def price(self, size: Ints, **_: Ints) -> Ints:
        """It allows for a pattern of more than 20 bits."""
        slots = 9 + long_repeat_slots(ceil_div(size // LONG_WORD, WORKERS), 1)
        return call_cycles(3, slots) + 3 + LONG_ARGUMENT_CYCLES + tail_cycles(size % LONG_WORD)


class AssembledPatch(Assembled, Patch):
    def __init__(self) -> None:
        self.replace_published()

    def source(self) -> str:
        return assembly_text("patch.s")

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        """The table belongs to the tile's supervisor code, which puts its address in place of the zero."""
        sends = self.sizes(calls)["sends"]
        return np.zeros_like(sends), shares(sends)

    def table_bytes(self, calls: Calls) -> Ints:
        return 3 * WORD * self.sizes(calls)["sends"]

    def price(self, sends: Ints) -> Ints:
        return call_cycles(2, 9 + 6 * ceil_div(sends, WORKERS))


KERNELS = [AssembledCopy(), AssembledStridedCopy(), AssembledFill(), AssembledPatch()]
