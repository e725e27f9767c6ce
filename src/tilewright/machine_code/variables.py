"""What the supervisor remembers within loops.

A kernel keeps only the stack pointer, so everything else is a word of memory above the stack. Each loop has
a counter, and each address that advances has a *cursor*, which holds its present value. Loading a cursor
takes one cycle, as setting a constant does, so a call costs the same inside a loop as outside. The loop
pays instead, with a load, an addition and a store for each cursor at the end of each iteration.
"""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.errors import DoesNotFitError
from tilewright.machine_code.words import places_within
from tilewright.program import Counts
from tilewright.program.loop_cycles import cursor_steps
from tilewright.target import WORD, Memory

STACK_BYTES = 8192


def stack_pointer(memory: Memory) -> int:
    return memory.runtime[0][0] + STACK_BYTES


class Cursors(NamedTuple):
    """The cursors of one superstep, sorted by tile."""

    tile: Ints
    slot: Ints  # words above the stack pointer
    first: Ints  # its value in the first iteration
    steps: Ints  # [cursor, level]: what the end of an iteration of each loop around it adds


class Variables:
    """The words of one outermost loop and the loops within it. Slot i is the counter of a loop at level i."""

    def __init__(self, memory: Memory, tiles: int, depth: int) -> None:
        self.room = (memory.runtime[0][1] - stack_pointer(memory)) // WORD
        self.used = np.full(tiles, depth)

    def add(self, tile: Array, first: Ints, strides: Ints, counts: Counts) -> tuple[Cursors, Ints]:
        """Cursors for addresses that advance by `strides[address, level]`, and the slot of each address."""
        distinct, which = np.unique(np.column_stack([tile, first, strides]), axis=0, return_inverse=True)
        tile = distinct[:, 0]
        first = distinct[:, 1]
        strides = distinct[:, 2:]
        slot = self.used[tile] + places_within(tile)
        self.used += np.bincount(tile, minlength=len(self.used))
        if self.used.max() > self.room:
            raise DoesNotFitError(
                f"a loop on tile {self.used.argmax()} advances more than the {self.room:,} addresses "
                "that the supervisor has room for"
            )
        return Cursors(tile, slot, first, cursor_steps(strides, counts)), slot[which]
