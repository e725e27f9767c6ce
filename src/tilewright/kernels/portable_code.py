"""Machine code apart from its source, as a saved program holds it, which can still move to any origin."""

import msgspec
import numpy as np

from tilewright.assembly import Code
from tilewright.assembly.code import ORIGIN
from tilewright.errors import InputError
from tilewright.kernels.assembled import ENTRY

_FIRST_MOVE, _SECOND_MOVE = 0x1008, 0x13570
"""Bytes. The first shows how each word depends on the origin, and the second confirms it."""


class PortableCode(msgspec.Struct, frozen=True):
    """The words for `ORIGIN`, with the entry point first, and the positions of those that hold an address."""

    words: tuple[int, ...]
    addresses: tuple[int, ...]  # in bytes, as `setzi` has them
    jumps: tuple[int, ...]  # in words, as branches have them

    def __post_init__(self) -> None:
        if not self.words or not all(0 <= word < 2**32 for word in self.words):
            raise ValueError("a kernel's machine code is not a list of 32-bit words")
        if not all(0 <= position < len(self.words) for position in (*self.addresses, *self.jumps)):
            raise ValueError("a kernel has an address outside its machine code")

    @staticmethod
    def of(code: Code) -> "PortableCode":
        """Raises InputError if some word depends on the origin in any other way."""
        words, first, second = (
            code.at(ORIGIN + move).words.astype(np.int64) for move in (0, _FIRST_MOVE, _SECOND_MOVE)
        )
        if not len(words) == len(first) == len(second):
            raise InputError("its size depends on where it is placed: align nothing to more than 8 bytes")
        addresses, jumps = first - words == _FIRST_MOVE, first - words == _FIRST_MOVE // 4
        wrong = second != words + addresses * _SECOND_MOVE + jumps * (_SECOND_MOVE // 4)
        if wrong.any():
            line = code.at(ORIGIN).lines[ORIGIN + 4 * int(wrong.argmax())]
            raise InputError(line.explain("the code may be placed anywhere, so only add numbers to a label"))
        return PortableCode(*(tuple(x.tolist()) for x in (words, *map(np.flatnonzero, (addresses, jumps)))))

    def source(self) -> str:
        """Text that assembles to this code at any origin."""
        moves = dict.fromkeys(self.addresses, f" + {ENTRY} - {ORIGIN:#x}")
        moves |= dict.fromkeys(self.jumps, f" + ({ENTRY} - {ORIGIN:#x}) / 4")
        lines = [f".word {word:#010x}{moves.get(i, '')}\n" for i, word in enumerate(self.words)]
        return "".join([f"{ENTRY}:\n", *lines])
