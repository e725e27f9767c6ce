"""One exchange: transfers, each from one tile to one or more, and when each starts."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.native import Array, Ints
from tilewright.target import WORD, Target, fabric


class Rows(NamedTuple):
    """Machine code. Each tile with traffic has `length` of the `words`, from `offset`."""

    tile: Array
    offset: Array
    length: Array
    words: Array


@dataclass(frozen=True, eq=False)
class Phase:
    """Tiles are logical, and addresses are bytes. In a loop, they are the first iteration's."""

    # For each transfer:
    src_tile: Array
    src_addr: Array
    src_stride: Array  # bytes by which the source advances in each iteration
    words: Array
    start: Array
    label: Array  # the operation that it serves
    # For each receiver, in the order of their transfers:
    transfer: Array
    dst_tile: Array
    dst_addr: Array

    def __post_init__(self) -> None:
        for name, array in self.arrays.items():
            object.__setattr__(self, name, np.ascontiguousarray(array, np.int32))

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in PHASE_ARRAYS}

    @cached_property
    def first_receiver(self) -> Ints:
        """Transfer i has the receivers from `first_receiver[i]` to `first_receiver[i + 1]`."""
        return np.searchsorted(self.transfer, np.arange(len(self.words) + 1))

    def starting(self, start: Array) -> "Phase":
        return replace(self, start=start)

    def switch_delays(self) -> Ints:
        """M - S for each receiver."""
        return fabric.switch_delay(self.src_tile[self.transfer], self.dst_tile)

    def source_end(self, iterations: int) -> Ints:
        """The first byte after everything that each transfer reads in a loop."""
        end: Ints = self.src_addr + WORD * self.words + self.src_stride.astype(np.int64) * (iterations - 1)
        return end

    def row_ends(self, target: Target) -> Ints:
        """When each tile is done: after its last send, or a guard after its last word lands."""
        ends, sent = np.zeros(target.tiles, np.int64), (self.start + self.words).astype(np.int64)
        landed = sent[self.transfer] + self.switch_delays() + fabric.landing_delay(self.dst_tile)
        np.maximum.at(ends, self.src_tile, sent)
        np.maximum.at(ends, self.dst_tile, landed + target.exchange.guard)
        return ends

    def traffic(self) -> int:
        """The words of the busiest sender or receiver."""
        ends = np.bincount(self.src_tile, self.words), np.bincount(self.dst_tile, self.words[self.transfer])
        return int(max(words.max(initial=0) for words in ends))


PHASE_ARRAYS = [field.name for field in fields(Phase)]
