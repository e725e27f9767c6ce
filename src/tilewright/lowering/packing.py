"""Packing one tile's buffers: first fit, in an order that improves whenever a buffer finds no room.

Each buffer in turn takes the lowest address that is clear of those placed before it and live with
it. It meets every constraint that it can, and drops the lowest priority first. If it still finds no room,
it moves up the order and packing starts again; then all buffers drop what they may; and last, the
order is taken from a search for the tightest packing (`skyline`). Once everything fits, a buffer that
dropped a FAST constraint tries going first, since it is often only the order that was in its way. If that
does not help, it moves as far as it can from what it should have avoided.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.jit import jit, leaf
from tilewright.lowering.skyline import tightest

NICE, FAST, MUST = 1, 2, 3
"""The values of `kernels.declaration.Priority`."""
ALIGNMENT, HIGH, BORROWS = range(3)
OTHER, PRIORITY, BLOCK, RULE = range(1, 5)

PROMOTIONS, SECOND_CHANCES, SKYLINES, SKYLINE_ROUNDS = 12, 3, 8, 2000
"""The search's budget on a tile, in steps, so that its result does not depend on the computer."""


class Problem(NamedTuple):
    """What all tiles have in common. Buffers beyond those that it describes already have addresses."""

    buffers: (
        Ints  # ALIGNMENT, the priority of being HIGH (in region 1), and whether it BORROWS the host window
    )
    live_ranges: Ints
    first_rival: Ints
    rivals: Ints  # for each buffer, those that are live with it
    first_apart: Ints
    apart: Ints  # for each buffer: itself, OTHER, PRIORITY, BLOCK and RULE
    applies: Bools  # [RULE, tile]
    bounds: Ints  # region 1, the end of memory, the end of the host window, and both regions' element sizes


def problem(
    live_ranges: Ints,
    alignment: Sequence[int],
    high: Sequence[int],
    borrows: Sequence[bool],
    apart: Sequence[tuple[int, ...]],
    applies: Sequence[Bools],
    bounds: Sequence[int],
) -> Problem:
    """`live_ranges` has each buffer's first and last program point."""
    starts, ends = live_ranges.T
    rivals = [np.flatnonzero((starts <= last) & (ends >= first)) for first, last in live_ranges]
    pairs = np.array(sorted(apart), np.int64).reshape(-1, 5)
    return Problem(
        np.column_stack([alignment, high, borrows]).astype(np.int64),
        live_ranges,
        np.cumsum([0, *map(len, rivals)]),
        np.concatenate([np.zeros(0, np.int64), *rivals]),
        np.searchsorted(pairs[:, 0], np.arange(len(live_ranges) + 1)),
        pairs,
        np.array(applies or np.zeros((0, 0)), bool),
        np.array(bounds, np.int64),
    )


@leaf
def _lowest(blocked: Ints, count: int, floor: int, size: int, alignment: int, least_priority: int) -> int:
    """The lowest address from `floor` that is clear of the sorted ranges that matter at least so much."""
    address = -(-floor // alignment) * alignment
    for i in range(count):
        if blocked[i, 0] >= address + size:
            break
        if blocked[i, 2] >= least_priority and blocked[i, 1] > address:
            address = -(-blocked[i, 1] // alignment) * alignment
    return address


@leaf
def _block(blocked: Ints, count: int, start: int, stop: int, priority: int) -> int:
    """Insert a range among the first `count`, which are sorted."""
    i = count
    while i and blocked[i - 1, 0] > start:
        blocked[i, 0], blocked[i, 1], blocked[i, 2] = blocked[i - 1, 0], blocked[i - 1, 1], blocked[i - 1, 2]
        i -= 1
    blocked[i, 0], blocked[i, 1], blocked[i, 2] = start, stop, priority
    return count + 1


@jit
def _obstacles(
    p: Problem, tile: int, sizes: Ints, taken: Ints, addresses: Ints, buffer: int, blocked: Ints
) -> int:
    """Fill `blocked` with the ranges that a buffer should avoid, each with its priority, and count them."""
    region1, _, _, low_element, high_element = p.bounds
    count = 0
    for start, stop in taken:
        count = _block(blocked, count, start, stop, MUST) if stop > start else count
    for other in p.rivals[p.first_rival[buffer] : p.first_rival[buffer + 1]]:
        if addresses[other] >= 0 and other != buffer:
            count = _block(blocked, count, addresses[other], addresses[other] + sizes[other], MUST)
    for pair in p.apart[p.first_apart[buffer] : p.first_apart[buffer + 1]]:
        start, stop = addresses[pair[OTHER]], addresses[pair[OTHER]] + sizes[pair[OTHER]]
        if 0 <= start < stop and p.applies[pair[RULE], tile]:
            below = max(pair[BLOCK], low_element if start < region1 else high_element)
            above = max(pair[BLOCK], low_element if stop <= region1 else high_element)
            count = _block(blocked, count, start // below * below, -(-stop // above) * above, pair[PRIORITY])
    return count


@leaf
def _best_address(
    p: Problem, buffer: int, size: int, blocked: Ints, count: int, least_priority: int
) -> tuple[int, bool]:
    """The address that meets the most constraints, or -1, and whether it drops a FAST one.

    Among constraints of one priority, lying in region 1 is dropped first.
    """
    region1, end, window_end, _, _ = p.bounds
    alignment, high = p.buffers[buffer, ALIGNMENT], p.buffers[buffer, HIGH]
    bottom = 0 if p.buffers[buffer, BORROWS] else window_end
    for priority in range(least_priority, MUST + 1):
        address = _lowest(blocked, count, region1 if high >= priority else bottom, size, alignment, priority)
        if address + size <= end:
            return address, priority == MUST
        if high == priority < MUST:
            address = _lowest(blocked, count, bottom, size, alignment, priority)
            if address + size <= end:
                return address, priority == FAST
    return -1, False


@jit
def _first_fit(
    p: Problem,
    tile: int,
    sizes: Ints,
    taken: Ints,
    addresses: Ints,
    order: Ints,
    least_priority: int,
    slowed: Bools,
) -> int:
    """Returns the place in `order` of the first buffer that finds no room, or -1.

    `slowed` is set for each buffer that dropped a FAST constraint.
    """
    blocked = np.empty((len(taken) + len(p.buffers) + len(p.apart), 3), np.int64)
    addresses[: len(p.buffers)] = -1
    for place, buffer in enumerate(order):
        count = _obstacles(p, tile, sizes, taken, addresses, buffer, blocked)
        addresses[buffer], slowed[buffer] = _best_address(
            p, buffer, sizes[buffer], blocked, count, least_priority
        )
        if addresses[buffer] < 0:
            return place
    return -1


@leaf
def _move_up(order: Ints, place: int, earlier: int) -> None:
    buffer = order[place]
    for i in range(place, earlier, -1):
        order[i] = order[i - 1]
    order[earlier] = buffer


@jit
def _promote(
    p: Problem,
    tile: int,
    sizes: Ints,
    taken: Ints,
    addresses: Ints,
    order: Ints,
    least_priority: int,
    slowed: Bools,
) -> bool:
    """First fit, again and again, each time moving up in `order` the buffer that found no room."""
    for attempt in range(PROMOTIONS):
        stuck = _first_fit(p, tile, sizes, taken, addresses, order, least_priority, slowed)
        if stuck < 0:
            return True
        _move_up(order, stuck, stuck * (attempt % 3) // 3)
    return False


@jit
def _slide_up(p: Problem, tile: int, sizes: Ints, taken: Ints, addresses: Ints, buffer: int) -> None:
    """Move a buffer to the top of its gap, if less of it then lies in the elements that it should avoid."""
    blocked = np.empty((len(taken) + len(p.buffers) + len(p.apart), 3), np.int64)
    count = _obstacles(p, tile, sizes, taken, addresses, buffer, blocked)
    low, size, ceiling = addresses[buffer], sizes[buffer], p.bounds[1]
    for start, _, priority in blocked[:count]:
        if priority == MUST and start >= low + size:
            ceiling = min(ceiling, start)
    high, gain = ceiling - size - (ceiling - size) % p.buffers[buffer, ALIGNMENT], 0
    for start, stop, priority in blocked[:count]:
        if priority == FAST:
            gain += max(min(stop, low + size) - max(start, low), 0)
            gain -= max(min(stop, high + size) - max(start, high), 0)
    if gain > 0:
        addresses[buffer] = high


class Packer:
    """Packs one tile after another. An order that took a search to find is tried early on the next."""

    def __init__(self, problem: Problem, rounds: int = SKYLINE_ROUNDS) -> None:
        self._problem, self._rounds = problem, rounds
        self._found: Ints | None = None

    def pack(self, tile: int, sizes: Ints, taken: Ints, addresses: Ints) -> bool:
        """Fill in `addresses` around the `taken` ranges, and say whether everything found room."""
        p = self._problem
        present = np.flatnonzero(sizes[: len(p.buffers)])
        slowed = np.zeros(len(sizes), bool)
        for order, least_priority in self._orders(present, sizes, taken):
            if _promote(p, tile, sizes, taken, addresses, order, least_priority, slowed):
                if least_priority > NICE:
                    self._found = np.concatenate([order, np.setdiff1d(np.arange(len(p.buffers)), order)])
                else:
                    self._give_second_chances(tile, sizes, taken, addresses, order, slowed)
                return True
        return False

    def _give_second_chances(
        self, tile: int, sizes: Ints, taken: Ints, addresses: Ints, order: Ints, slowed: Bools
    ) -> None:
        """Let each of the largest `slowed` buffers go first, and keep that if fewer bytes are then slowed."""
        candidates = np.flatnonzero(slowed)
        for buffer in candidates[np.argsort(-sizes[candidates], kind="stable")[:SECOND_CHANCES]]:
            if not slowed[buffer]:
                continue
            new_order, new_addresses, new_slowed = order.copy(), addresses.copy(), slowed.copy()
            _move_up(new_order, int(np.argmax(order == buffer)), 0)
            fits = (
                _first_fit(self._problem, tile, sizes, taken, new_addresses, new_order, NICE, new_slowed) < 0
            )
            if fits and sizes[new_slowed].sum() < sizes[slowed].sum():
                order, slowed, addresses[:] = new_order, new_slowed, new_addresses
        for buffer in np.flatnonzero(slowed).tolist():
            _slide_up(self._problem, tile, sizes, taken, addresses, buffer)

    def _orders(self, present: Ints, sizes: Ints, taken: Ints) -> Iterator[tuple[Ints, int]]:
        p = self._problem
        for priority in (NICE, FAST, MUST):
            yield present.copy(), priority
            if self._found is not None:
                yield self._found[sizes[self._found] > 0], priority
        live_ranges, capacity = p.live_ranges[present], int(p.bounds[1] - np.ptp(taken, axis=1).sum())
        load = np.bincount(
            live_ranges.ravel() + [0, 1] * len(present), np.outer(sizes[present], [1, -1]).ravel()
        ).cumsum()
        for seed in range(SKYLINES if load.max() <= capacity else 0):
            # Ever tighter, to leave room for the rules that a skyline does not know. Upside down, it
            # is as good a packing, and may suit them better.
            aim = capacity - (capacity - int(load.max())) * seed // (SKYLINES - 1)
            lowest = tightest(live_ranges, sizes[present], aim, self._rounds, seed)
            yield present[np.argsort(lowest, kind="stable")], MUST
            yield present[np.argsort(-lowest - sizes[present], kind="stable")], MUST
