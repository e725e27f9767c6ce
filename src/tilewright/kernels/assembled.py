"""Kernels that have machine code.

One that replaces a published kernel is a subclass of it, with `Assembled` first among its bases. It keeps
the parameters, the operands' orders and the meaning, and declares its own price, its own rules for
addresses, and its code. `run` stays the fast way to simulate it, and tests hold the two together.

A call sets m2 and up to the kernel's `arguments`, and calls the label `entry`, with the return address in
m10 and a stack in m11. Its price counts from setting the first argument until the return.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import resources
from typing import Any

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div, round_up
from tilewright.assembly import Code, assemble
from tilewright.assembly.code import ORIGIN
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel
from tilewright.target import Memory

ENTRY = "entry"
PREFIX = "asm_"
CODE_ALIGNMENT = 8
"""Bytes. Loops are laid out, and priced, for an origin that is a multiple of this."""

WORKERS = 6
"""They issue in turn, so each slot of a worker takes this many cycles."""
LONG_ARGUMENT_CYCLES = 7
"""The further cycles that it takes to set an argument of more than 20 bits, such as most scalars."""

MOST_REPEATS = 4095
"""The most iterations of one `rpt`."""

SCALAR = "scalar"
Argument = str | Ints
"""An operand's name, for its address; `SCALAR`, for the bits of the call's F32 scalar; or a number for
each call, which the compiler works out from the parameters."""


class Assembled(Kernel):
    """A kernel that is written in the tile's assembly language, and priced by the emulator."""

    replaces: str | None = None  # the name of the published kernel whose job it does
    tolerance: float = 0.0  # how far the code's results may lie from `run`'s, as a share of the largest

    def replace_published(self) -> None:
        """Take over the job of the published kernel that the other base class has just declared."""
        self.replaces = self.name
        self.name = PREFIX + self.name
        self.evidence = Evidence.EMULATED

    def change_operand(self, name: str, **rules: Any) -> None:
        """Give one of the published kernel's operands other rules for its address."""
        self.operands = tuple(replace(x, **rules) if x.name == name else x for x in self.operands)

    @abstractmethod
    def source(self) -> str:
        """Its assembly, which has the label `ENTRY` and works at any origin."""

    @abstractmethod
    def arguments(self, calls: Calls) -> Sequence[Argument]:
        """What each call passes: the result first, then the other operands, then numbers."""

    def argument_words(self, calls: Calls) -> Ints:
        """`[call, argument]`: the 32 bits of each argument."""
        words = []
        for argument in self.arguments(calls):
            if not isinstance(argument, str):
                words.append(np.broadcast_to(argument, len(calls)))
            elif argument == SCALAR:
                words.append(np.ascontiguousarray(calls["scalar"]).view(np.uint32))
            else:
                words.append(column(calls, "address")[:, self.slot(argument)])
        return np.column_stack(words).astype(np.int64) & 0xFFFFFFFF

    def code(self, origin: int = ORIGIN) -> Code:
        """Its machine code, to run at an `origin` that is a multiple of `CODE_ALIGNMENT`."""
        assert origin % CODE_ALIGNMENT == 0
        return self._code if origin == ORIGIN else self._code.at(origin)

    @cached_property
    def _code(self) -> Code:
        return assemble(self.source())

    def __getstate__(self) -> dict[str, object]:
        """Assembled code cannot be pickled, so a copy assembles its own."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Code)}

    @property
    def code_bytes(self) -> int:
        """The size of its machine code, with the padding that keeps the next kernel aligned."""
        return int(round_up(self._code.words.nbytes, CODE_ALIGNMENT))

    def routine_offsets(self, *labels: str) -> Ints:
        """Each label's distance from the first, for the `routine` of `save_arguments`."""
        addresses = np.array([self._code.symbols[label] for label in labels])
        return np.asarray(addresses - addresses[0])

    def allows_wide_loads(self, calls: Calls, memory: Memory, operand: str) -> Bools:
        """Whether an operand is in region 1 and 16-byte aligned, in every iteration of a loop."""
        start, stride = (calls[name][:, self.slot(operand)] for name in ("address", "stride_bits"))
        return np.asarray((start >= memory.region1) & ((start | stride) % 16 == 0))

    def in_different_elements(self, calls: Calls, memory: Memory, first: str, second: str) -> Bools:
        """Whether two operands share no SRAM element, in any iteration of a loop around the call."""
        sizes, apart = self.sizes(calls), np.zeros(len(calls), bool)
        starts, strides = column(calls, "address").T, column(calls, "stride_bits").T
        for lower, upper in ((self.slot(first), self.slot(second)), (self.slot(second), self.slot(first))):
            last = starts[lower] + self.operands[lower].bytes(sizes) + self.operands[lower].overread - 1
            # Addresses only advance, so two operands stay apart if the lower one does not move.
            apart |= (memory.element(last) < memory.element(starts[upper])) & (strides[lower] == 0)
        return apart


def call_cycles(arguments: int, slots: Ints | int) -> Ints:
    """The price of a kernel that saves its arguments, runs the workers once and returns.

    `slots` counts the instructions and bundles of the busiest worker, with its exit. The result is up to
    5 cycles too high, since it supposes that this worker's turn comes last.
    """
    calling, saving, waiting, returning = arguments + 11, arguments + 8, 13, 11
    return np.asarray(calling + saving + WORKERS * slots + waiting + returning)


def routine_cycles(arguments: int) -> int:
    """What `save_arguments` takes to add a `routine`. With few arguments, the start waits for the sum."""
    return 1 if arguments >= 5 else 7


def shares(count: Ints) -> Ints:
    """The argument from which `worker_share` finds each worker's share of `count` items."""
    return np.asarray(8 * (count // WORKERS) + count % WORKERS + 7)


def long_repeat_slots(count: Ints, bundles: Ints | int) -> Ints:
    """The slots of a `long_repeat`."""
    return np.asarray(count * bundles + 4 * np.maximum(ceil_div(count, MOST_REPEATS), 1))


def tail_cycles(count: Ints) -> Ints:
    """What a jump to `copy_tail_and_return` adds, for `count` bytes from 0 to 7."""
    return np.asarray(np.array([0, 85, 85, 85, 38, 94, 94, 94])[count])


def assembly_text(*files: str, **symbols: int) -> str:
    """A definition of each symbol, then `macros.s`, and then these files of this package."""
    definitions = [f".set {name}, {int(value)}\n" for name, value in symbols.items()]
    texts = [resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("macros.s", *files)]
    return "".join(definitions + texts)
