"""Kernels that have machine code.

One that replaces a published kernel is a subclass of it, with `Assembled` first among its bases. It keeps
the parameters, the operands' orders and the meaning, and declares its own price, its own rules for
addresses, and its code. `run` stays the fast way to simulate it, and tests hold the two together.

A call sets m2 and up to the kernel's `arguments`, and calls the label `entry`, with the return address in
m10 and a stack in m11. Its price counts from setting the first argument until the return.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from importlib import resources

import numpy as np

from tilewright.arrays import Ints
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel

ENTRY = "entry"
PREFIX = "asm_"
MOST_ARGUMENTS = 8
"""They are passed in m2 to m9."""

SCALAR = "scalar"
Argument = str | Ints
"""An operand's name, for its address; `SCALAR`, for the bits of the call's F32 scalar; or a number for
each call, which the compiler works out from the parameters."""


class Assembled(Kernel):
    """A kernel that is written in the tile's assembly language, and priced by the emulator."""

    replaces: str | None = None  # the name of the published kernel whose job it does

    def replace_published(self) -> None:
        """Take over the job of the published kernel that the other base class has just declared."""
        self.replaces = self.name
        self.name = PREFIX + self.name
        self.evidence = Evidence.EMULATED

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

    @cached_property
    def code_bytes(self) -> int:
        """The size of its machine code."""
        return 0


def assembly_text(*files: str, **symbols: int) -> str:
    """Assembly files from this package, one after another, after a definition of each symbol."""
    definitions = [f".set {name}, {int(value)}\n" for name, value in symbols.items()]
    texts = [resources.files(__package__).joinpath(name).read_text("utf-8") for name in files]
    return "".join(definitions + texts)
