"""What every kernel declares: the bytes that a call touches, its price, and its code.

Calls come in tables with a row for each call. A kernel reads the columns that its price names, and
finds its operands, results last, at `address`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints
from tilewright.target import Memory, Target

SLOTS = 6
ALIGNMENT = 8
"""Bytes, for the operands of every kernel but a product and a general rearrangement."""

CALL = np.dtype(
    [
        ("tile", np.int32),
        ("rows", np.int32),
        ("inner", np.int32),
        ("columns", np.int32),
        ("size", np.int32),  # elements; bytes for `copy` and `fill`
        ("partials", np.int32),
        ("scalar", np.float32),  # a factor, an epsilon or an immediate operand
        ("steps", np.int32, 2),  # bytes from one run to the next in a strided copy's source and target
        ("address", np.int32, SLOTS),
        ("stride", np.int32, SLOTS),  # bytes that each address advances in each iteration of a loop
        ("cycles", np.int32),
    ]
)
Calls = Array
Cycles = TypeVar("Cycles", float, Array)

Reader = Callable[[Ints, Ints, Ints], Bytes]
"""Takes tiles, addresses and sizes, and gives those bytes of the program's image, end to end."""


class Evidence(StrEnum):
    """Where a price comes from."""

    MEASURED = "measured"  # timed on a C600 and published by osmarks/ipu-stack
    VENDOR = "vendor"  # the cycle estimators in Graphcore's PopLibs
    DERIVED = "derived"  # put together from those two


@dataclass(frozen=True)
class Access:
    """Bytes that calls read or write through one address: `run` bytes at each point of `loops`."""

    slot: int
    writes: bool
    run: Ints | int
    loops: tuple[tuple[Ints, Ints], ...] = ()  # at most two of (count, stride in bytes)
    offset: Ints | int = 0
    call: Ints | None = None  # whose each entry is, unless there is one for each call


class Kernel(ABC):
    name: str
    evidence: Evidence
    alignment: int = ALIGNMENT

    @abstractmethod
    def accesses(self, calls: Calls, image: Reader) -> Sequence[Access]:
        """Every byte that the calls touch."""

    @abstractmethod
    def cycles(self, calls: Calls) -> Ints:
        """The price of each call, with its operands where the kernel likes them."""

    @abstractmethod
    def run(self, memory: Bytes, calls: Calls) -> int:
        """Run the calls on `memory[tile, address]`, and return how many values were clipped."""

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        """The price of each call at its addresses."""
        return self.cycles(calls)

    @property
    def listed_as(self) -> str:
        """The name by which a target changes its price."""
        return self.name

    @property
    def needs_fp8(self) -> bool:
        return "fp8" in self.name

    def on(self, target: Target, cycles: Cycles) -> Cycles:
        """Its price on the target, from its `cycles` on a C600. Calls take whole cycles."""
        factor = target.factor(self.listed_as)
        return cycles if factor == 1 else -(-cycles * round(10_000 * factor) // 10_000)

    def evidence_on(self, target: Target) -> Evidence:
        return self.evidence if target.factor(self.listed_as) == 1 else Evidence.DERIVED

    def labels(self, calls: Calls, memory: Memory) -> list[str]:
        """The name that each call has in the price list."""
        return [self.name] * len(calls)

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        """The kernel's own rules, each with the calls that break it."""
        yield from ()

    def __repr__(self) -> str:
        return self.name


def column(calls: Calls, name: str) -> Ints:
    """A column in integers that products of sizes cannot overflow."""
    return calls[name].astype(np.int64)


def contiguous(reads: Sequence[Ints], writes: Sequence[Ints]) -> list[Access]:
    """The accesses of a kernel that reads and writes whole operands of these sizes in bytes."""
    return [Access(slot, slot >= len(reads), size) for slot, size in enumerate([*reads, *writes])]
