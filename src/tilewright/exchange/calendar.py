"""What each tile has booked, and the first cycle at which one more transfer fits.

Every rule but R7 says that two things on one tile must not coincide, so each is a set of cycles:

    R2  SENDING      R3  LANDING
    R5, R6  the cycles closed to the opening of a send, to a source control, and to a pointer control
    R4  for each element that a tile both sends from and receives into, when it is read and when written

A receive is taken to need its pointer control, so that a later booking cannot make an earlier one illegal.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tilewright.arrays import Array, Bytes, Ints, round_up
from tilewright.exchange.bitsets import (
    LONGEST_RUN,
    WINDOW,
    first_gap,
    gap_starts,
    mark,
    mark_window,
    past_last_mark,
    window,
)
from tilewright.jit import leaf
from tilewright.program import Counts, Phase
from tilewright.target import WORD, Target

SENDING, LANDING, NO_OPENING, NO_SOURCE, NO_POINTER, SETS_A_TILE = range(6)

TILE, SHARED, SHARED_STOP, CYCLES, EARLIEST, FIRST, STOP = range(7)
"""A transfer's columns. It reads the R4 sets [SHARED, SHARED_STOP), and has the receivers [FIRST, STOP)."""
SWITCH, LAND = 3, 4
"""A receiver's columns are TILE, SHARED and SHARED_STOP, and then these: M - S and L - S."""

SLACK = 512
"""Cycles: more than any delay between a transfer's start and its controls, and a window."""
CHOICES = 24
"""How far into its queue a tile looks."""


class Constraints(NamedTuple):
    """A phase as compiled code takes it."""

    transfers: Array
    receivers: Array
    sets: int
    guard: int
    controls: bool  # whether R5 and R6 hold
    bound: int  # no schedule is shorter than its busiest sender, receiver or element


def constraints_of(phase: Phase, target: Target, counts: Counts) -> Constraints:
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
    transfers = [phase.src_tile, *map(first_set.take, spans[0]), cycles, earliest, first[:-1], first[1:]]
    receivers = [phase.dst_tile, *map(first_set.take, spans[1]), switch, land]
    bound = max(phase.traffic(cycles), int((read + written).max()))
    return Constraints(
        np.stack(transfers, axis=1, dtype=np.int32, casting="same_kind"),
        np.stack(receivers, axis=1, dtype=np.int32, casting="same_kind"),
        int(first_set[-1]),
        target.exchange.guard,
        not target.uniform,
        bound,
    )


class Calendar(NamedTuple):
    """The sets of all tiles. Set i starts at the position i × `pitch`."""

    bits: Bytes
    pitch: int
    horizon: int  # every transfer must end before this
    guard: int
    controls: bool

    @staticmethod
    def empty(constraints: Constraints, horizon: int) -> "Calendar":
        pitch = round_up(horizon + constraints.guard + SLACK, 64)
        return Calendar(
            np.zeros(constraints.sets * pitch // 8, np.uint8),
            pitch,
            horizon,
            constraints.guard,
            constraints.controls,
        )


@leaf
def _fit_pair(calendar: Calendar, transfer: Array, receiver: Array, start: int, limit: int) -> int:
    """The first start from `start` that suits a sender and one receiver, or else a cycle from `limit` on."""
    bits, pitch = calendar.bits, calendar.pitch
    words, switch, land = transfer[CYCLES], receiver[SWITCH], receiver[LAND]
    sender, tile = transfer[TILE] * SETS_A_TILE * pitch, receiver[TILE] * SETS_A_TILE * pitch
    # Where each set has the cycle that matters if the transfer starts at 0.
    sending, opening = sender + SENDING * pitch, sender + NO_OPENING * pitch
    landing, pointer = tile + LANDING * pitch + land, tile + NO_POINTER * pitch + land
    source = tile + NO_SOURCE * pitch + switch
    run = words if words < LONGEST_RUN else LONGEST_RUN
    while start < limit:
        busy = window(bits, sending + start) | window(bits, landing + start)
        free = gap_starts(busy, run)
        if free:
            free &= ~(window(bits, opening + start) | window(bits, opening + start + 1))
            free &= ~(window(bits, source + start) | window(bits, source + start + words))
            free &= ~window(bits, pointer + start)
        if not free:
            skipped = past_last_mark(busy)
            start += skipped if skipped > WINDOW - run else WINDOW - run + 1
            continue
        start = offered = start + trailing_zeros(free)
        if words > run:
            start = first_gap(bits, sending, start, words, limit)
            start = first_gap(bits, landing, start, words, limit)
        for element in range(transfer[SHARED], transfer[SHARED_STOP], 2):
            start = first_gap(bits, (element + 1) * pitch, start, words, limit)
        for element in range(receiver[SHARED], receiver[SHARED_STOP], 2):
            start = first_gap(bits, element * pitch + land, start, words + calendar.guard, limit)
        if start == offered:
            break
    return start


@leaf
def _book(calendar: Calendar, transfer: Array, receivers: Array, start: int) -> int:
    """Mark a transfer's cycles, and return when its last receiver is done."""
    bits, pitch, words = calendar.bits, calendar.pitch, transfer[CYCLES]
    sender, end = transfer[TILE] * SETS_A_TILE * pitch + start, 0
    mark(bits, sender + SENDING * pitch, words)
    if calendar.controls:
        mark_window(bits, sender + NO_SOURCE * pitch, 0b11)
        mark_window(bits, sender + NO_POINTER * pitch, 0b11)
    for element in range(transfer[SHARED], transfer[SHARED_STOP], 2):
        mark(bits, element * pitch + start, words)
    for r in range(transfer[FIRST], transfer[STOP]):
        receiver = receivers[r]
        tile = receiver[TILE] * SETS_A_TILE * pitch
        switch, land = start + receiver[SWITCH], start + receiver[LAND]
        mark(bits, tile + LANDING * pitch + land, words)
        for element in range(receiver[SHARED], receiver[SHARED_STOP], 2):
            mark(bits, (element + 1) * pitch + land, words + calendar.guard)
        if calendar.controls:
            mark_window(bits, tile + NO_POINTER * pitch + switch, 1)
            mark_window(bits, tile + NO_OPENING * pitch + switch, 1)
            mark_window(bits, tile + NO_SOURCE * pitch + land, 1)
            mark_window(bits, tile + NO_POINTER * pitch + switch + words, 1)
            mark_window(bits, tile + NO_OPENING * pitch + switch + words, 1)
            mark_window(bits, tile + NO_OPENING * pitch + land, 1)
        if land + words + calendar.guard > end:
            end = land + words + calendar.guard
    return end


@leaf
def book_in_order(calendar: Calendar, transfers: Array, receivers: Array, starts: Ints) -> int:
    """Give each transfer its first legal start. Returns the last end, or the horizon if that is reached."""
    end = 0
    for t in range(len(transfers)):
        transfer = transfers[t]
        first, stop = transfer[FIRST], transfer[STOP]
        start, limit = max(transfer[EARLIEST], 0), calendar.horizon - transfer[CYCLES]
        r, agreed = first, 0
        while agreed < stop - first and start < limit:  # go round the receivers until all agree
            offered = start
            start = _fit_pair(calendar, transfer, receivers[r], start, limit)
            agreed = agreed + 1 if start == offered else 1
            r = r + 1 if r + 1 < stop else first
        if start >= limit:
            return calendar.horizon
        starts[t] = start
        end = max(end, _book(calendar, transfer, receivers, start))
        if end >= calendar.horizon:
            return calendar.horizon
    return end


@leaf
def book_by_queues(
    calendar: Calendar,
    transfers: Array,
    receivers: Array,
    starts: Ints,
    by_receiver: bool,
    heap: Ints,
    order: Ints,
) -> int:
    """Book transfers that have one receiver each, in the same row, and return as `book_in_order` does.

    They are sorted by sender, or else `by_receiver`. Each such tile has a queue and a clock, and the one
    whose clock is earliest takes whichever of its next transfers leaves it idle the least. `heap` holds
    clock << 32 | head for each queue, and begins as their heads. `order` begins as 0, 1, 2...
    """
    owners = receivers if by_receiver else transfers
    end, queues = 0, len(heap)
    while queues:
        clock, head = heap[0] >> 32, heap[0] & 0xFFFFFFFF
        best, best_time = -1, calendar.horizon
        for i in range(head, min(head + CHOICES, len(order))):
            if owners[i, TILE] != owners[head, TILE] or best_time <= clock:
                break
            t = order[i]
            delay = receivers[t, LAND] if by_receiver else 0
            limit = min(calendar.horizon - transfers[t, CYCLES], best_time - delay)
            earliest = max(transfers[t, EARLIEST], clock - delay)
            starts[t] = _fit_pair(calendar, transfers[t], receivers[t], earliest, limit)
            if starts[t] < limit:
                best, best_time = i, starts[t] + delay
        if best < 0:
            return calendar.horizon
        t = order[best]
        end = max(end, _book(calendar, transfers[t], receivers, starts[t]))
        if end >= calendar.horizon:
            return calendar.horizon
        for i in range(best, head, -1):
            order[i] = order[i - 1]
        if head + 1 < len(order) and owners[head + 1, TILE] == owners[head, TILE]:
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
