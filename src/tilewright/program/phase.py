"""One exchange: transfers, each from one tile to one or more, and when each starts."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.program.regions import Counts, Iteration
from tilewright.target import WORD, Target


class Rows(NamedTuple):
    """Machine code. Each tile with traffic has `length` of the `words`, from `offset`.

    On a uniform chip, rows have only their lengths.
    """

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
    src_stride: Array  # [transfer, level]: bytes that the source advances in each iteration of each loop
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
        phase = replace(self, start=start)
        vars(phase)["first_receiver"] = self.first_receiver  # which takes long to find again
        return phase

    def durations(self, target: Target) -> Ints:
        """Each transfer's cycles: on the IPU21, its words."""
        return target.exchange.cycles(self.words)

    def switch_delays(self, target: Target) -> Ints:
        """M - S for each receiver."""
        return target.switch_delay(self.src_tile[self.transfer], self.dst_tile)

    def landings(self, target: Target) -> Ints:
        """L for each receiver."""
        return self.start[self.transfer] + self.switch_delays(target) + target.landing_delay(self.dst_tile)

    @property
    def advancing(self) -> Bools:
        """Whether each transfer's source moves with a loop."""
        moves: Bools = np.count_nonzero(self.src_stride, axis=1) > 0
        return moves

    def sources_in(self, iteration: Iteration) -> Ints:
        """Each transfer's source address in one iteration of the loops around it."""
        sources: Ints = self.src_addr + self.src_stride @ np.array(iteration, np.int64)
        return sources

    def source_end(self, counts: Counts) -> Ints:
        """The first byte after everything that each transfer reads, in all iterations."""
        end: Ints = self.sources_in(tuple(count - 1 for count in counts)) + WORD * self.words
        return end

    def row_ends(self, target: Target) -> Ints:
        """When each tile is done: after its last send, or a guard after its last word lands."""
        ends, cycles = np.zeros(target.tiles, np.int64), self.durations(target)
        landed = self.landings(target) + cycles[self.transfer]
        np.maximum.at(ends, self.src_tile, self.start + cycles)
        np.maximum.at(ends, self.dst_tile, landed + target.exchange.guard)
        return ends

    def traffic(self, amounts: Array | None = None) -> int:
        """The words of the busiest sender or receiver, or its sum of other `amounts` for each transfer."""
        amounts = self.words if amounts is None else amounts
        ends = np.bincount(self.src_tile, amounts), np.bincount(self.dst_tile, amounts[self.transfer])
        return int(max(sums.max(initial=0) for sums in ends))


PHASE_ARRAYS = [field.name for field in fields(Phase)]


def no_strides(transfers: int) -> Array:
    """The `src_stride` of a phase that is in no loop."""
    return np.zeros((transfers, 0), np.int32)
