"""Packing the body of a loop into bundles, for kernels whose arithmetic is put together by the compiler.

A bundle is a main instruction (a load, a store or integer arithmetic) and an aux one (floating-point
arithmetic). Both halves read before either writes. Each pipeline keeps its own order here, and an
instruction joins the earliest bundle that gives it the same operands.

    ld64 $a2:3, …                 { ld64 $a2:3, …; fnop }
    f16v4add $a4:5, $a0:1, $a2:3  { ld64 $a0:1, …; f16v4add $a4:5, $a0:1, $a2:3 }
    ld64 $a0:1, …                 { st64 $a4:5, …; fnop }
    st64 $a4:5, …
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.assembly.table import BY_MNEMONIC

_REGISTERS = re.compile(r"\$a(\d)(?::(\d))?")


class _Instruction(NamedTuple):
    text: str
    is_main: bool
    reads: frozenset[int]  # of the a registers
    writes: frozenset[int]


def _read(text: str) -> _Instruction:
    named = [frozenset(range(int(first), int(last or first) + 1)) for first, last in _REGISTERS.findall(text)]
    mnemonic = text.split()[0]
    is_store = mnemonic.startswith("st")
    writes = frozenset() if is_store else named.pop(0)
    return _Instruction(text, is_store or mnemonic.startswith("ld"), frozenset().union(*named), writes)


def bundled(texts: Sequence[str]) -> list[str]:
    """Bundles that do what these loads, stores and aux instructions do, each of which names an a register."""
    placed: list[tuple[int, _Instruction]] = []
    for new in map(_read, texts):
        earliest = 0
        for position, old in placed:
            if old.is_main == new.is_main or old.writes & (new.reads | new.writes):
                earliest = max(earliest, position + 1)
            elif old.reads & new.writes:
                earliest = max(earliest, position)
        placed.append((earliest, new))
    halves = [["nop", "fnop"] for _ in range(max(position for position, _ in placed) + 1)]
    for position, instruction in placed:
        halves[position][0 if instruction.is_main else 1] = instruction.text
    return [f"{{ {main}; {aux} }}" for main, aux in halves]


def slots_of(lines: Sequence[str]) -> int:
    """The most slots that these instructions and bundles take, one after another."""
    total = 0
    for line in lines:
        mnemonic = line.rpartition(";")[2].split()[0]
        total += BY_MNEMONIC[mnemonic][0].slots if mnemonic in BY_MNEMONIC else 1
    return total
