"""Packing one tile's buffers: first fit, in an order that improves whenever a buffer finds no room.

Each buffer in turn takes the lowest address that is clear of those placed before it and live with
it. It honours every wish that it can, and drops the least urgent first. If one finds no room even so,
it moves up the order and packing starts again, with fewer wishes for all as the attempts go by.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.native import Bools, Ints, native

NICE, FAST, MUST = 1, 2, 3
"""The urges of `needs.Urge`."""
ALIGNMENT, HIGH, BORROWS = range(3)
OTHER, URGE, BLOCK, RULE = range(1, 5)


class Problem(NamedTuple):
    """What all tiles have in common. Buffers beyond those that it describes already have addresses."""

    buffers: Ints  # ALIGNMENT, the urge to be HIGH (in region 1), and whether it BORROWS the host window
    first_rival: Ints
    rivals: Ints  # for each buffer, those that are live with it
    first_apart: Ints
    apart: Ints  # for each buffer: itself, OTHER, URGE, BLOCK and RULE
    applies: Bools  # [RULE, tile]
    bounds: Ints  # region 1, the end of memory, the end of the host window, and both regions' element sizes


def problem(
    lifetimes: Ints,
    alignment: Sequence[int],
    high: Sequence[int],
    borrows: Sequence[bool],
    apart: Sequence[tuple[int, ...]],
    applies: Sequence[Bools],
    bounds: Sequence[int],
) -> Problem:
    """`lifetimes` has each buffer's first and last moment."""
    birth, death = lifetimes.T
    rivals = [np.flatnonzero((birth <= last) & (death >= first)) for first, last in lifetimes]
    pairs = np.array(sorted(apart), np.int64).reshape(-1, 5)
    return Problem(
        np.column_stack([alignment, high, borrows]).astype(np.int64),
        np.cumsum([0, *map(len, rivals)]),
        np.concatenate([np.zeros(0, np.int64), *rivals]),
        np.searchsorted(pairs[:, 0], np.arange(len(lifetimes) + 1)),
        pairs,
        np.array(applies or np.zeros((0, 0)), bool),
        np.array(bounds, np.int64),
    )


@native
def _lowest(blocked: Ints, count: int, floor: int, size: int, alignment: int, least_urge: int) -> int:
    """The lowest address from `floor` that is clear of the sorted ranges that matter at least so much."""
    address = -(-floor // alignment) * alignment
    for i in range(count):
        if blocked[i, 0] >= address + size:
            break
        if blocked[i, 2] >= least_urge and blocked[i, 1] > address:
            address = -(-blocked[i, 1] // alignment) * alignment
    return address


@native
def _block(blocked: Ints, count: int, start: int, stop: int, urge: int) -> int:
    """Insert a range among the first `count`, which are sorted."""
    i = count
    while i and blocked[i - 1, 0] > start:
        blocked[i, 0], blocked[i, 1], blocked[i, 2] = blocked[i - 1, 0], blocked[i - 1, 1], blocked[i - 1, 2]
        i -= 1
    blocked[i, 0], blocked[i, 1], blocked[i, 2] = start, stop, urge
    return count + 1


@native
def _first_fit(
    p: Problem, tile: int, sizes: Ints, taken: Ints, addresses: Ints, order: Ints, least_urge: int
) -> int:
    """Returns the place in `order` of the first buffer that finds no room, or -1."""
    region1, end, window_end, low_element, high_element = p.bounds
    blocked = np.empty((len(taken) + len(p.buffers) + len(p.apart), 3), np.int64)
    addresses[: len(p.buffers)] = -1
    for place, buffer in enumerate(order):
        count = 0
        for start, stop in taken:
            count = _block(blocked, count, start, stop, MUST) if stop > start else count
        for other in p.rivals[p.first_rival[buffer] : p.first_rival[buffer + 1]]:
            if addresses[other] >= 0:
                count = _block(blocked, count, addresses[other], addresses[other] + sizes[other], MUST)
        for pair in p.apart[p.first_apart[buffer] : p.first_apart[buffer + 1]]:
            start, stop = addresses[pair[OTHER]], addresses[pair[OTHER]] + sizes[pair[OTHER]]
            if 0 <= start < stop and p.applies[pair[RULE], tile]:
                below = max(pair[BLOCK], low_element if start < region1 else high_element)
                above = max(pair[BLOCK], low_element if stop <= region1 else high_element)
                count = _block(blocked, count, start // below * below, -(-stop // above) * above, pair[URGE])
        for urge in range(least_urge, MUST + 1):
            floor = (
                region1
                if p.buffers[buffer, HIGH] >= urge
                else 0
                if p.buffers[buffer, BORROWS]
                else window_end
            )
            addresses[buffer] = _lowest(
                blocked, count, floor, sizes[buffer], p.buffers[buffer, ALIGNMENT], urge
            )
            if addresses[buffer] + sizes[buffer] <= end:
                break
        else:
            return place
    return -1


@native
def pack(p: Problem, tile: int, sizes: Ints, taken: Ints, addresses: Ints, attempts: int) -> bool:
    """Fill in `addresses` around the `taken` ranges, and say whether everything found room."""
    order = np.flatnonzero(sizes[: len(p.buffers)])
    for attempt in range(attempts):
        stuck = _first_fit(p, tile, sizes, taken, addresses, order, min(NICE + attempt // 8, MUST))
        if stuck < 0:
            return True
        buffer, earlier = order[stuck], stuck * (attempt % 3) // 3
        for i in range(stuck, earlier, -1):
            order[i] = order[i - 1]
        order[earlier] = buffer
    return False
