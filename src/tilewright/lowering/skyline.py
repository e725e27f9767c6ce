"""A search for tight packings, for a tile on which first fit fails although its live bytes would fit.

Think of time as running across and addresses as rising. The lowest flat stretch of the skyline takes
whichever buffer suits it best: one that reaches its ends, or comes level with its neighbours. If none
fits, the stretch is given up and raised. After each packing, the buffers that stuck out over the
capacity gain priority, and so go lower in the next.
"""

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.jit import jit, leaf

BOOST = 0.3
"""The most priority that a buffer gains at once. Each way in which it suits a stretch is worth 1."""
_WALL = 1 << 60


def tightest(live_ranges: Ints, sizes: Ints, capacity: int, rounds: int, seed: int = 0) -> Ints:
    """The lowest-topped addresses found in `rounds` packings, or the first within `capacity`.

    `live_ranges` has each buffer's first and last program point.
    """
    order = np.argsort(live_ranges[:, 0], kind="stable")
    starts = np.unique(live_ranges[:, 0])  # only at these points can the load rise
    left, right = (
        starts.searchsorted(live_ranges[order, 0]),
        starts.searchsorted(live_ranges[order, 1], "right"),
    )
    priorities = np.argsort(np.argsort(right - left, kind="stable")) / len(order)
    boosts = BOOST * np.random.default_rng(seed).random(4099)
    first = left.searchsorted(np.arange(len(starts) + 1))
    addresses = np.empty_like(sizes)
    addresses[order] = _search(left, right, sizes[order], first, priorities, boosts, capacity, rounds)
    return addresses


@jit
def _search(
    left: Ints,
    right: Ints,
    sizes: Ints,
    first: Ints,
    priorities: Array,
    boosts: Array,
    capacity: int,
    rounds: int,
) -> Ints:
    best, addresses, skyline = (
        np.full_like(sizes, _WALL),
        np.empty_like(sizes),
        np.empty(len(first) - 1, np.int64),
    )
    drawn = 0
    for _ in range(rounds):
        _pack(left, right, sizes, first, priorities, skyline, addresses)
        tops = addresses + sizes
        if tops.max() < (best + sizes).max():
            best = addresses.copy()
        if tops.max() <= capacity:
            break
        for buffer in np.flatnonzero(tops > capacity):
            priorities[buffer] += boosts[drawn % len(boosts)]
            drawn += 1
    return best


@leaf
def _pack(
    left: Ints, right: Ints, sizes: Ints, first: Ints, priorities: Array, skyline: Ints, addresses: Ints
) -> None:
    """Buffers are sorted by `left`, and `first[t]` is the first that starts at t or later."""
    skyline.fill(0)
    addresses.fill(-1)
    waiting = len(sizes)
    while waiting:
        start = 0
        for point in range(len(skyline)):
            start = point if skyline[point] < skyline[start] else start
        height, stop = skyline[start], start + 1
        while stop < len(skyline) and skyline[stop] == height:
            stop += 1
        before, after = (
            skyline[start - 1] if start else _WALL,
            skyline[stop] if stop < len(skyline) else _WALL,
        )
        chosen, best = -1, -1.0
        for buffer in range(first[start], first[stop]):
            if addresses[buffer] < 0 and right[buffer] <= stop:
                top, worth = height + sizes[buffer], priorities[buffer]
                worth += (left[buffer] == start) * (1 + (top == before)) + (right[buffer] == stop) * (
                    1 + (top == after)
                )
                if worth > best:
                    chosen, best = buffer, worth
        if chosen < 0:
            skyline[start:stop].fill(min(before, after))
        else:
            skyline[left[chosen] : right[chosen]].fill(height + sizes[chosen])
            addresses[chosen], waiting = height, waiting - 1
