"""What each tile has booked, and the first cycle at which one more transfer fits.

Every rule but R7 says that two things on one tile must not coincide, so each is a set of cycles:

    R2  SENDING      R3  LANDING
    R5, R6  the cycles closed to the opening of a send, to a source control, and to a pointer control
    R4  for each element that a tile both sends from and receives into, when it is read and when written

A receive is taken to need its pointer control, so that a later booking cannot make an earlier one illegal.
"""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.exchange.bitsets import first_common_gap, first_gap, is_marked, mark
from tilewright.jit import leaf
from tilewright.program import Counts, Phase
from tilewright.target import WORD, Target

SENDING, LANDING, NO_OPENING, NO_SOURCE, NO_POINTER, SETS_A_TILE = range(6)

TILE, CYCLES, EARLIEST, FIRST, STOP, SHARED, SHARED_STOP = range(7)
"""A transfer: its receivers are [FIRST, STOP), and the R4 sets that it reads [SHARED, SHARED_STOP)."""
SWITCH, LAND = 1, 2
"""A receiver has TILE, M - S, L - S, and likewise SHARED and SHARED_STOP."""

SLACK = 512
"""Cycles: more than any delay between a transfer's start and its controls."""

CHOICES = 24
"""How far into its queue a tile looks."""


class Demands(NamedTuple):
    """A phase as compiled code takes it."""

    transfers: Ints
    receivers: Ints
    sets: int
    guard: int
    controls: bool  # whether R5 and R6 hold
    bound: int  # no schedule is shorter than its busiest sender, receiver or element


def demands(phase: Phase, target: Target, counts: Counts) -> Demands:
    memory, cycles = target.memory, phase.durations(target)
    size = cycles[phase.transfer]
    elements = int(memory.element(np.array(memory.end))) + 1
    spans: list[tuple[Array, Array]] = [
        (tile * elements + memory.element(low), tile * elements + memory.element(high - 1) + 1)
        for tile, low, high in (
            (phase.src_tile, phase.src_addr, phase.source_end(counts)),
            (phase.dst_tile, phase.dst_addr, phase.dst_addr + WORD * phase.words[phase.transfer]),
        )
    ]
    count = target.tiles * elements + 1
    read, written = (
        np.cumsum(np.bincount(first, words, count) - np.bincount(stop, words, count))
        for (first, stop), words in zip(spans, (cycles, size), strict=True)
    )
    shared: Array = (read > 0) & (written > 0)
    first_set = 2 * (np.cumsum(shared, dtype=np.int64) - shared) + SETS_A_TILE * target.tiles

    switch, first = phase.switch_delays(target), phase.first_receiver
    earliest = np.maximum(np.maximum.reduceat(1 - switch, first[:-1]), 0)  # R1
    land = switch + target.landing_delay(phase.dst_tile)
    transfers = [phase.src_tile, cycles, earliest, first[:-1], first[1:], *first_set[np.array(spans[0])]]
    receivers = [phase.dst_tile, switch, land, size, size, *first_set[np.array(spans[1])]]
    bound = max(phase.traffic(cycles), int((read + written).max()))
    return Demands(
        np.column_stack(transfers),
        np.column_stack(receivers),
        int(first_set[-1]),
        target.exchange.guard,
        not target.uniform,
        bound,
    )


@leaf
def _first_fit(
    bits: Ints, transfers: Ints, receivers: Ints, guard: int, t: int, start: int, limit: int
) -> int:
    """The first legal start from `start`, or some cycle from `limit` on if there is none before that."""
    sender, words = transfers[t, TILE] * SETS_A_TILE, transfers[t, CYCLES]
    first, stop = transfers[t, FIRST], transfers[t, STOP]
    r, agreed = stop, 0  # go round the receivers and the sender until all agree
    while agreed <= stop - first and start < limit:
        offered = start
        if r == stop:
            landing, land = receivers[first, TILE] * SETS_A_TILE + LANDING, receivers[first, LAND]
            start = first_common_gap(bits, sender + SENDING, landing, land, start, words, limit)
            start = first_gap(bits, sender + SENDING, start, words)
            start = first_gap(bits, sender + NO_OPENING, start, 2)
            for element in range(transfers[t, SHARED], transfers[t, SHARED_STOP], 2):
                start = first_gap(bits, element + 1, start, words)
        else:
            tile, switch, land = receivers[r, TILE] * SETS_A_TILE, receivers[r, SWITCH], receivers[r, LAND]
            start = first_gap(bits, tile + LANDING, start + land, words) - land
            for element in range(receivers[r, SHARED], receivers[r, SHARED_STOP], 2):
                start = first_gap(bits, element, start + land, words + guard) - land
            if start == offered and (
                is_marked(bits, tile + NO_SOURCE, start + switch)
                or is_marked(bits, tile + NO_SOURCE, start + switch + words)
                or is_marked(bits, tile + NO_POINTER, start + land)
            ):
                start += 1
        if start == offered:
            r, agreed = r + 1 if r < stop else first, agreed + 1
        else:
            agreed = 0
    return start


@leaf
def _book(
    bits: Ints, transfers: Ints, receivers: Ints, guard: int, controls: bool, t: int, start: int
) -> int:
    """Returns when the transfer's last receiver is done."""
    sender, words, end = transfers[t, TILE] * SETS_A_TILE, transfers[t, CYCLES], 0
    mark(bits, sender + SENDING, start, words)
    if controls:
        mark(bits, sender + NO_SOURCE, start, 2)
        mark(bits, sender + NO_POINTER, start, 2)
    for element in range(transfers[t, SHARED], transfers[t, SHARED_STOP], 2):
        mark(bits, element, start, words)
    for r in range(transfers[t, FIRST], transfers[t, STOP]):
        tile, switch, land = (
            receivers[r, TILE] * SETS_A_TILE,
            start + receivers[r, SWITCH],
            start + receivers[r, LAND],
        )
        mark(bits, tile + LANDING, land, words)
        for element in range(receivers[r, SHARED], receivers[r, SHARED_STOP], 2):
            mark(bits, element + 1, land, words + guard)
        if controls:
            for control in (switch, switch + words):
                mark(bits, tile + NO_POINTER, control, 1)
                mark(bits, tile + NO_OPENING, control, 1)
            mark(bits, tile + NO_SOURCE, land, 1)
            mark(bits, tile + NO_OPENING, land, 1)
        end = max(end, land + words + guard)
    return end


@leaf
def book_in_order(
    bits: Ints, transfers: Ints, receivers: Ints, guard: int, controls: bool, order: Ints, starts: Ints
) -> int:
    """Give each transfer its first legal start. Returns the last end, or -1 if `bits` is too short."""
    end = 0
    for t in order:
        limit = 64 * bits.shape[1] - transfers[t, CYCLES] - SLACK
        starts[t] = _first_fit(bits, transfers, receivers, guard, t, transfers[t, EARLIEST], limit)
        if starts[t] >= limit:
            return -1
        end = max(end, _book(bits, transfers, receivers, guard, controls, t, starts[t]))
    return end


@leaf
def book_by_queues(
    bits: Ints,
    transfers: Ints,
    receivers: Ints,
    guard: int,
    controls: bool,
    order: Ints,
    starts: Ints,
    owners: Ints,
    by_receiver: bool,
    heap: Ints,
) -> int:
    """Book transfers that have one receiver, and return as `book_in_order` does. It reorders `order`.

    `owners` is each one's sender, or its receiver if `by_receiver`, and is sorted. Each owner has a queue and
    a clock. The one whose clock is earliest takes whichever of its next transfers leaves it idle the least.
    `heap` holds clock << 32 | head for each queue, and begins as the queues' heads.
    """
    end, queues = 0, len(heap)
    while queues:
        clock, head = heap[0] >> 32, heap[0] & 0xFFFFFFFF
        best, best_time = -1, 64 * bits.shape[1]
        for i in range(head, min(head + CHOICES, len(order))):
            if owners[i] != owners[head] or best_time <= clock:
                break
            t = order[i]
            delay = receivers[transfers[t, FIRST], LAND] if by_receiver else 0
            limit = min(64 * bits.shape[1] - transfers[t, CYCLES] - SLACK, best_time - delay)
            earliest = max(transfers[t, EARLIEST], clock - delay)
            starts[t] = _first_fit(bits, transfers, receivers, guard, t, earliest, limit)
            if starts[t] < limit:
                best, best_time = i, starts[t] + delay
        if best < 0:
            return -1
        t = order[best]
        end = max(end, _book(bits, transfers, receivers, guard, controls, t, starts[t]))
        for i in range(best, head, -1):
            order[i] = order[i - 1]
        if head + 1 < len(order) and owners[head + 1] == owners[head]:
            _replace_least(heap, queues, (best_time + transfers[t, CYCLES]) << 32 | head + 1)
        else:
            queues -= 1
            _replace_least(heap, queues, heap[queues])
    return end


@leaf
def _replace_least(heap: Ints, count: int, item: int) -> None:
    """`heapq.heapreplace` on the first `count` items. Numba's own takes seconds to compile."""
    at = 0
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count and heap[child + 1] < heap[child]:
            child += 1
        if item <= heap[child]:
            break
        heap[at], at = heap[child], child
    heap[at] = item
