"""Where on each tile there is room for a phase's scratch."""

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.exchange.staging import SCRATCH_ALIGNMENT
from tilewright.jit import leaf
from tilewright.program import Counts, Phase
from tilewright.target import WORD, Target

Ranges = Ints
"""Rows of a tile, a first address and an end."""


def ranges(tile: Array, start: Array | int, stop: Array | int) -> Ranges:
    return np.column_stack(np.broadcast_arrays(tile, start, stop)).astype(np.int64)


def reserved(target: Target, code_end: Ints) -> Ranges:
    memory, tiles = target.memory, np.arange(target.tiles)
    spans = [(0, memory.start), *memory.runtime]
    return np.concatenate(
        [*(ranges(tiles, *span) for span in spans), ranges(tiles, memory.code_start, code_end)]
    )


def ends_of(phase: Phase, counts: Counts) -> tuple[Ranges, Ranges]:
    """What the phase reads, and what it writes."""
    stop = phase.dst_addr + WORD * phase.words[phase.transfer]
    return ranges(phase.src_tile, phase.src_addr, phase.source_end(counts)), ranges(
        phase.dst_tile, phase.dst_addr, stop
    )


def elements_of(spans: Ranges, target: Target) -> Ranges:
    """The whole elements that the ranges touch."""
    memory = target.memory
    edges = np.append(
        np.arange(memory.start, memory.region1, memory.region0_element),
        np.arange(memory.region1, memory.end + memory.region1_element, memory.region1_element),
    )
    spans = spans[spans[:, 2] > spans[:, 1]]
    keys = np.unique(
        (spans[:, 0] << 20) + (memory.element(spans[:, 1]) << 10) + memory.element(spans[:, 2] - 1) + 1
    )
    return ranges(keys >> 20, edges[keys >> 10 & 1023], edges[keys & 1023])


def find_room(sizes: Ints, taken: Ranges, avoided: Ranges, target: Target) -> Ints | None:
    """An address on each tile, clear of `taken` and if possible of `avoided`. None if a tile has none."""
    found = np.full(target.tiles, target.memory.end)
    for blocked in (np.concatenate([taken, avoided]), taken):
        wanting = found + sizes > target.memory.loader_end
        lowest = np.zeros(target.tiles, np.int64)
        _lowest(blocked[np.argsort(blocked[:, 1])], sizes, lowest)
        found = np.where(wanting, lowest, found)
    return None if ((found + sizes > target.memory.loader_end) & (sizes > 0)).any() else found


@leaf
def _lowest(blocked: Ranges, sizes: Ints, lowest: Ints) -> None:
    for i in range(len(blocked)):
        tile = blocked[i, 0]
        if blocked[i, 1] < lowest[tile] + sizes[tile]:
            lowest[tile] = max(lowest[tile], -(-blocked[i, 2] // SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT)
