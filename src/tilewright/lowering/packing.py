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
"""A buffer's columns: its alignment, its priority for region 1, and whether it may use the host window."""
OTHER, PRIORITY, BLOCK, RULE = range(1, 5)
"""A separation's columns, after the buffer that should keep apart from the OTHER."""

PROMOTIONS, SECOND_CHANCES, SKYLINES, SKYLINE_ROUNDS = 12, 3, 8, 2000
"""The search's budget on a tile, in steps, so that its result does not depend on the computer."""


class Problem(NamedTuple):
    """What all tiles have in common. Buffers beyond those that it describes already have addresses."""

    buffers: Ints  # [buffer, column]
    live_ranges: Ints
    first_rival: Ints  # where each buffer's part of `rivals` begins
    rivals: Ints  # for each buffer, those that are live with it
    first_apart: Ints  # where each buffer's part of `apart` begins
    apart: Ints  # [separation, column], sorted by buffer
    applies: Bools  # [RULE, tile]
    bounds: Ints  # region 1, the end of memory, the end of the host window, and both regions' element sizes


class _Tile(NamedTuple):
    """What differs from tile to tile."""

    number: int
    sizes: Ints  # of each buffer
    taken: Ints  # the ranges of addresses that no buffer may use


class _Attempt(NamedTuple):
    """An order in which to place a tile's buffers, and what first fit has made of it."""

    order: Ints
    addresses: Ints  # of each buffer, or -1 if it has none yet
    slowed: Bools  # whether each buffer dropped a FAST constraint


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
def _obstacles(p: Problem, tile: _Tile, addresses: Ints, buffer: int, blocked: Ints) -> int:
    """Fill `blocked` with the ranges that a buffer should avoid, each with its priority, and count them."""
    region1, _, _, low_element, high_element = p.bounds
    sizes = tile.sizes
    count = 0
    for start, stop in tile.taken:
        if stop > start:
            count = _block(blocked, count, start, stop, MUST)
    for other in p.rivals[p.first_rival[buffer] : p.first_rival[buffer + 1]]:
        if addresses[other] >= 0 and other != buffer:
            count = _block(blocked, count, addresses[other], addresses[other] + sizes[other], MUST)
    for pair in p.apart[p.first_apart[buffer] : p.first_apart[buffer + 1]]:
        start, stop = addresses[pair[OTHER]], addresses[pair[OTHER]] + sizes[pair[OTHER]]
        if 0 <= start < stop and p.applies[pair[RULE], tile.number]:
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
def _room_for_obstacles(p: Problem, tile: _Tile) -> Ints:
    return np.empty((len(tile.taken) + len(p.buffers) + len(p.apart), 3), np.int64)


@jit
def _first_fit(p: Problem, tile: _Tile, attempt: _Attempt, least_priority: int) -> int:
    """Place the buffers in order. Return the place in it of the first that finds no room, or -1."""
    order, addresses, slowed = attempt
    blocked = _room_for_obstacles(p, tile)
    addresses[: len(p.buffers)] = -1
    for place, buffer in enumerate(order):
        count = _obstacles(p, tile, addresses, buffer, blocked)
        size = tile.sizes[buffer]
        addresses[buffer], slowed[buffer] = _best_address(p, buffer, size, blocked, count, least_priority)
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
def _fit_with_promotions(p: Problem, tile: _Tile, attempt: _Attempt, least_priority: int) -> bool:
    """Repeat first fit until all buffers find room. Each time, the one that found none moves up the order."""
    for promotion in range(PROMOTIONS):
        stuck = _first_fit(p, tile, attempt, least_priority)
        if stuck < 0:
            return True
        # By turns it goes to the front, to a third of its place, and to two thirds.
        _move_up(attempt.order, stuck, stuck * (promotion % 3) // 3)
    return False


@jit
def _slide_up(p: Problem, tile: _Tile, addresses: Ints, buffer: int) -> None:
    """Move a buffer to the top of its gap, if less of it then lies in the elements that it should avoid."""
    blocked = _room_for_obstacles(p, tile)
    count = _obstacles(p, tile, addresses, buffer, blocked)
    low = addresses[buffer]
    size = tile.sizes[buffer]
    ceiling = p.bounds[1]
    for start, _, priority in blocked[:count]:
        if priority == MUST and start >= low + size:
            ceiling = min(ceiling, start)
    high = ceiling - size - (ceiling - size) % p.buffers[buffer, ALIGNMENT]
    gain = 0
    for start, stop, priority in blocked[:count]:
        if priority == FAST:
            gain += max(min(stop, low + size) - max(start, low), 0)
            gain -= max(min(stop, high + size) - max(start, high), 0)
    if gain > 0:
        addresses[buffer] = high


class Packer:
    """Packs one tile after another. An order that took a search to find is tried early on the next."""

    def __init__(self, problem: Problem, rounds: int = SKYLINE_ROUNDS) -> None:
        self._problem = problem
        self._rounds = rounds
        self._found: Ints | None = None

    def pack(self, tile: int, sizes: Ints, taken: Ints, addresses: Ints) -> bool:
        """Fill in `addresses` around the `taken` ranges, and say whether everything found room."""
        p = self._problem
        own = _Tile(tile, sizes, taken)
        slowed = np.zeros(len(sizes), bool)
        for order, least_priority in self._orders(sizes, taken):
            attempt = _Attempt(order, addresses, slowed)
            if _fit_with_promotions(p, own, attempt, least_priority):
                if least_priority > NICE:
                    self._found = np.concatenate([order, np.setdiff1d(np.arange(len(p.buffers)), order)])
                else:
                    addresses[:] = self._with_second_chances(own, attempt)
                return True
        return False

    def _with_second_chances(self, tile: _Tile, best: _Attempt) -> Ints:
        """The addresses after each of the largest slowed buffers has tried going first."""
        sizes = tile.sizes
        candidates = np.flatnonzero(best.slowed)
        for buffer in candidates[np.argsort(-sizes[candidates], kind="stable")[:SECOND_CHANCES]]:
            if not best.slowed[buffer]:
                continue
            attempt = _Attempt(best.order.copy(), best.addresses.copy(), best.slowed.copy())
            _move_up(attempt.order, int(np.argmax(attempt.order == buffer)), 0)
            fits = _first_fit(self._problem, tile, attempt, NICE) < 0
            if fits and sizes[attempt.slowed].sum() < sizes[best.slowed].sum():
                best = attempt
        for buffer in np.flatnonzero(best.slowed).tolist():
            _slide_up(self._problem, tile, best.addresses, buffer)
        return best.addresses

    def _orders(self, sizes: Ints, taken: Ints) -> Iterator[tuple[Ints, int]]:
        """The orders to try, each with the least priority that its constraints must have to count."""
        p = self._problem
        present = np.flatnonzero(sizes[: len(p.buffers)])
        for priority in (NICE, FAST, MUST):
            yield present.copy(), priority
            if self._found is not None:
                yield self._found[sizes[self._found] > 0], priority
        live_ranges = p.live_ranges[present]
        capacity = int(p.bounds[1] - np.ptp(taken, axis=1).sum())
        # The load rises by a buffer's size at its first point, and falls again after its last.
        points = live_ranges + np.array([0, 1])
        changes = np.outer(sizes[present], [1, -1])
        load = np.bincount(points.ravel(), changes.ravel()).cumsum()
        for seed in range(SKYLINES if load.max() <= capacity else 0):
            # Ever tighter, to leave room for the rules that a skyline does not know. Upside down, it
            # is as good a packing, and may suit them better.
            aim = capacity - (capacity - int(load.max())) * seed // (SKYLINES - 1)
            lowest = tightest(live_ranges, sizes[present], aim, self._rounds, seed)
            yield present[np.argsort(lowest, kind="stable")], MUST
            yield present[np.argsort(-lowest - sizes[present], kind="stable")], MUST
