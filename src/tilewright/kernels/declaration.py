"""What a kernel declares. This is the only description of it, and every part of the compiler reads it:

    parameters, operands     the planner makes calls from them
    the operands' rules      the placer meets them, and the checker verifies them
    price                    the planner, the timeline and the checker
    run                      the simulator
    assembly (optional)      the emulator and the tiles' images; see `assembled.py`

`transpose.py` is a short example.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tilewright.arrays import Array, Bools, Bytes, Ints, ceil_div
from tilewright.kernels.calls import CALL, Access, Calls, Pieces, Reader, column
from tilewright.numerics import DType
from tilewright.target import Memory, Target

ALIGNMENT = 8
"""Bytes, for the operands of every kernel but a product and a general rearrangement."""

Cycles = TypeVar("Cycles", float, Array)
Sizes = Mapping[str, Ints]
"""A kernel's parameters by name, each with an entry for every call."""
Length = str | int | Callable[[Sizes], Ints]
"""The name of a parameter, a fixed number, or a function of the parameters."""


class Evidence(StrEnum):
    """Where a price comes from."""

    MEASURED = "measured"  # timed on a C600 and published by osmarks/ipu-stack
    VENDOR = "vendor"  # the cycle estimators in Graphcore's PopLibs
    DERIVED = "derived"  # put together from those two
    EMULATED = "emulated"  # counted by the emulator, on machine code


class Priority(IntEnum):
    """How much a constraint matters. The placer gives up the lowest first, and never one that it `MUST`."""

    NONE = 0
    NICE = 1
    FAST = 2
    MUST = 3


class Apart(NamedTuple):
    """An operand should share no SRAM element with the `other`, nor any aligned block of `block` bytes."""

    other: str
    priority: Priority
    block: int = 1


@dataclass(frozen=True)
class Operand:
    """An array that a kernel reads or writes, and the rules for its address.

    It is stored row by row, unless it has a `panel`: then it is stored in panels of that many columns,
    each of them row by row, and with a `band`, in bands of that many rows. Both are padded with zeros.
    An operand that is written overlaps no other, unless it says that it may or must share its bytes.
    """

    name: str
    dtype: DType | None  # None for plain bytes
    shape: tuple[Length, ...] | None  # None if only the kernel's own `accesses` can describe it
    writes: bool = False
    panel: Length = 0
    band: int = 0
    alignment: int = ALIGNMENT
    region1: Priority = Priority.NONE  # how much it matters that it lies in region 1
    overread: int = 0  # bytes after its end that the kernel loads and ignores
    apart: tuple[Apart, ...] = ()
    may_share: tuple[str, ...] = ()  # operands that may be the very same bytes
    holds_addresses: bool = False  # a constant that the checker reads, so the same in every iteration
    must_share: str | None = None  # an operand that is changed in place

    def bytes(self, sizes: Sizes) -> Ints:
        """Its size in each call, with padding."""
        assert self.shape is not None, f"{self.name} has no regular shape"
        lengths = [_length(length, sizes) for length in self.shape]
        if self.panel:
            panel = np.maximum(_length(self.panel, sizes), 1)
            lengths[-1] = ceil_div(lengths[-1], panel) * panel
        if self.band:
            lengths[-2] = ceil_div(lengths[-2], self.band) * self.band
        return np.asarray(math.prod(lengths) * (1 if self.dtype is None else self.dtype.bytes))


def _length(length: Length, sizes: Sizes) -> Ints:
    if isinstance(length, str):
        return sizes[length]
    return length(sizes) if callable(length) else np.asarray(length)


def named(*columns: str, **renamed: str) -> Mapping[str, str]:
    """Parameters that have the names of their columns, and others with the column that holds each."""
    return {name: name for name in columns} | renamed


class Kernel(ABC):
    """A function that one tile runs on its own memory."""

    name: str
    evidence: Evidence
    parameters: Mapping[str, str]
    operands: tuple[Operand, ...]  # those that it writes come last
    only_moves: bool = False  # whether it copies or fills, and computes nothing

    @abstractmethod
    def price(self, *sizes: Any, **by_name: Any) -> Ints:
        """The cycles of calls with these parameters, with the operands where the kernel likes them."""

    @abstractmethod
    def run(self, memory: Bytes, calls: Calls) -> int:
        """Run the calls on `memory[tile, address]`, and return how many values were clipped."""

    # Calls

    def calls(self, *operands: Pieces) -> Calls:
        """The calls that cover what each tile holds, with addresses that count from each piece's start.

        By default there is one on each tile, whose first operand is its whole piece or its rows.
        """
        shape, piece = self.operands[0].shape or (), operands[0]
        lengths = [piece.size] if len(shape) == 1 else [piece.rows, piece.columns]
        return self.table(piece.tile, (), **dict(zip(map(str, shape), lengths, strict=True)))

    def table(self, tile: Ints, addresses: Sequence[Ints | int] = (), **sizes: Array | float) -> Calls:
        """Calls with these parameters, and perhaps a `scalar`."""
        calls = np.zeros(len(tile), CALL)
        calls["tile"] = tile
        for slot, address in enumerate(addresses):
            calls["address"][:, slot] = address
        for name, values in sizes.items():
            calls[name if name == "scalar" else self.parameters[name]] = values
        return calls

    def sizes(self, calls: Calls) -> Sizes:
        """The parameters of some calls."""
        return {name: column(calls, stored) for name, stored in self.parameters.items()}

    def records(self, calls: Calls) -> Array:
        """A view of the calls whose fields have the parameters' own names, for compiled code."""
        return calls.view(self._record)

    @cached_property
    def _record(self) -> np.dtype[Any]:
        own_names = {stored: name for name, stored in self.parameters.items()}
        return np.dtype([(own_names.get(name, name), CALL[name]) for name in CALL.names or ()])

    def slot(self, operand: str) -> int:
        """The position of an operand among a call's addresses."""
        return [x.name for x in self.operands].index(operand)

    # What the checker verifies

    def accesses(self, calls: Calls, image: Reader) -> Sequence[Access]:
        """Every byte that the calls use or change. By default, all of each operand."""
        sizes = self.sizes(calls)
        return [Access(slot, x.writes, x.bytes(sizes)) for slot, x in enumerate(self.operands)]

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        """The kernel's rules for its parameters and its scalar, each with the calls that break it."""
        yield from ()

    @property
    def needs_fp8(self) -> bool:
        return any(operand.dtype is DType.FP8 for operand in self.operands)

    # Prices

    def cycles(self, calls: Calls) -> Ints:
        """The price of each call, with its operands where the kernel likes them."""
        return self.price(**self.sizes(calls))

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        """The price of each call at its addresses."""
        return self.cycles(calls)

    @property
    def listed_as(self) -> str:
        """The name by which a target changes its price."""
        return self.name

    def on(self, target: Target, cycles: Cycles) -> Cycles:
        """Its price on the target, from its `cycles` on a C600. Calls take whole cycles."""
        factor = target.factor(self.listed_as)
        return cycles if factor == 1 else -(-cycles * round(10_000 * factor) // 10_000)

    def evidence_on(self, target: Target) -> Evidence:
        return self.evidence if target.factor(self.listed_as) == 1 else Evidence.DERIVED

    def labels(self, calls: Calls, memory: Memory) -> list[str]:
        """The name that each call has in the price list."""
        return [self.name] * len(calls)

    # Machine code

    @property
    def routine(self) -> "Kernel":
        """The kernel whose code a call runs: itself, unless it only wraps another."""
        return self

    @property
    def code_bytes(self) -> int:
        """The size of its machine code, or 0 if it has none."""
        return 0

    # Everything else

    def replaced(self, replacements: Mapping[str, "Kernel"]) -> Self:
        """The kernel that does this one's job in a library that has these replacements."""
        found = replacements.get(self.name, self)
        assert isinstance(found, type(self)), f"{found} must be a subclass of the kernel that it replaces"
        return found

    def explain_clipping(self, memory: Bytes, calls: Calls) -> str:
        """After `run` has counted some values: what it did to them, with `{count}` for their number."""
        return "clipped {count} values that were too large for their type"

    def __repr__(self) -> str:
        return self.name
