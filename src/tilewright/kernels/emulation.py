"""Running one call of an assembled kernel in the emulator, to check it, price it or profile it."""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bytes
from tilewright.assembly import Tile
from tilewright.kernels.assembled import ENTRY, Assembled
from tilewright.kernels.calls import Calls
from tilewright.target import load_target


class Emulated(NamedTuple):
    cycles: int
    memory: Bytes  # after the call, by address
    tile: Tile  # which has the call's profile, its overflows, and the bytes that it read and wrote


def first_free_address(kernel: Assembled) -> int:
    """Where operands may begin in an emulated call: at the first element above the kernel's code."""
    element = load_target().memory.region0_element
    return -(-kernel.code().end // element) * element


def emulate(kernel: Assembled, call: Calls, memory: Bytes) -> Emulated:
    """Run a table of one call on a copy of a tile's `memory`, which is indexed by address.

    The operands must lie at or above `first_free_address`. Raises `assembly.Fault` if the code breaks a
    rule of the chip.
    """
    start = first_free_address(kernel)
    assert (call["address"][0, : len(kernel.operands)] >= start).all(), "an operand lies among the code"
    tile = Tile(kernel.code())
    tile.write(start, memory[start:])
    cycles = tile.call(ENTRY, *kernel.argument_words(call)[0].tolist())
    after = np.concatenate([memory[:start], tile.read(start, np.uint8, len(memory) - start)])
    return Emulated(cycles, after, tile)
