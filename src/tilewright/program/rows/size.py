"""How long rows would be on a chip that the IPU21's instructions cannot describe.

It counts what the encoder would emit, as if every field were wide enough and no two events collided:
a word for each control, send and wait, and one more for each part of a message that is too long for one.
"""

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.program.phase import Phase, Rows
from tilewright.program.rows.instructions import SEND_MOST
from tilewright.target import WORD, Target

ENDING = 2
"""Words: the last wait, and the return."""


def sized(phase: Phase, target: Target) -> Rows:
    """Rows with lengths, and no words."""
    cycles, start = phase.durations(target), phase.start.astype(np.int64)
    waits = np.where(_abuts(phase.src_tile, start, start, cycles), 0, 1)
    sends = waits + np.where(cycles > SEND_MOST, 2, 1)
    switch = start[phase.transfer] + phase.switch_delays(target)
    size = WORD * phase.words[phase.transfer]
    neutral = np.where(_abuts(phase.dst_tile, switch, switch, cycles[phase.transfer]), 0, 1)
    pointer = np.where(_abuts(phase.dst_tile, switch, phase.dst_addr, size), 0, 1)
    words = np.bincount(phase.src_tile, sends, target.tiles)
    words += np.bincount(phase.dst_tile, 1 + neutral + pointer, target.tiles)
    tile = np.flatnonzero(words).astype(np.int32)
    return Rows(tile, np.zeros_like(tile), words[tile].astype(np.int32) + ENDING, np.zeros(0, np.uint32))


def _abuts(tile: Array, time: Ints, begin: Array, length: Array) -> Bools:
    """Which spans begin where their tile's previous one ended."""
    order, found = np.lexsort((time, tile)), np.zeros(len(tile), bool)
    found[order[1:]] = (np.diff(tile[order]) == 0) & (np.diff(begin[order]) == length[order[:-1]])
    return found
