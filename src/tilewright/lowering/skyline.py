"""A search for tight packings, for a tile on which first fit fails although its live bytes would fit.

Think of time as running across and addresses as rising. The *skyline* is the first free address at each
time, and a *ledge* is a flat part of it:

    A A A . . . C        The lowest ledge is above B. It takes the waiting buffer that suits it best:
    A A A . . . C        one whose live range reaches the ledge's ends, and whose top comes level with
    A A A B B B C        A or C. If no live range lies within the ledge, it is raised to its lower neighbour.

After each packing, the buffers that stuck out over the capacity gain priority, and so go lower in the next.
"""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.jit import jit, leaf

BOOST = 0.3
"""The most priority that a buffer gains at once. Each way in which it suits a ledge is worth 1."""
_WALL = 1 << 60
"""The height of the skyline before the first time and after the last."""


class _Buffers(NamedTuple):
    """The buffers, sorted by their starts. Time counts only the program points at which one starts."""

    starts: Ints
    stops: Ints  # the first time at which each is no longer live
    sizes: Ints
    priorities: Array
    first_from: Ints  # for each time, the first buffer that starts then or later


def tightest(live_ranges: Ints, sizes: Ints, capacity: int, rounds: int, seed: int = 0) -> Ints:
    """The addresses of the first packing within `capacity`, or else of the lowest of `rounds` packings.

    `live_ranges` has each buffer's first and last program point.
    """
    order = np.argsort(live_ranges[:, 0], kind="stable")
    points = np.unique(live_ranges[:, 0])  # only at these can the load rise
    starts = points.searchsorted(live_ranges[order, 0])
    stops = points.searchsorted(live_ranges[order, 1], "right")
    # At first, a buffer's priority is its rank by the length of its live range, from 0 up to 1.
    priorities = np.argsort(np.argsort(stops - starts, kind="stable")) / len(order)
    first_from = starts.searchsorted(np.arange(len(points) + 1))
    buffers = _Buffers(starts, stops, sizes[order], priorities, first_from)
    boosts = BOOST * np.random.default_rng(seed).random(4099)  # used in a cycle, whose length is a prime
    addresses = np.empty_like(sizes)
    addresses[order] = _search(buffers, boosts, capacity, rounds)
    return addresses


@jit
def _search(buffers: _Buffers, boosts: Array, capacity: int, rounds: int) -> Ints:
    sizes = buffers.sizes
    best = np.full_like(sizes, _WALL)
    addresses = np.empty_like(sizes)
    skyline = np.empty(len(buffers.first_from) - 1, np.int64)
    drawn = 0
    for _ in range(rounds):
        _pack(buffers, skyline, addresses)
        tops = addresses + sizes
        if tops.max() < (best + sizes).max():
            best = addresses.copy()
        if tops.max() <= capacity:
            break
        for buffer in np.flatnonzero(tops > capacity):
            buffers.priorities[buffer] += boosts[drawn % len(boosts)]
            drawn += 1
    return best


@leaf
def _pack(buffers: _Buffers, skyline: Ints, addresses: Ints) -> None:
    """Fill in `addresses`, by building on the lowest ledge until no buffer waits."""
    starts, stops, sizes, priorities, first_from = buffers
    skyline.fill(0)
    addresses.fill(-1)
    waiting = len(sizes)
    while waiting:
        start, stop = _lowest_ledge(skyline)
        height = skyline[start]
        before = skyline[start - 1] if start else _WALL
        after = skyline[stop] if stop < len(skyline) else _WALL
        chosen, best = -1, -1.0
        for buffer in range(first_from[start], first_from[stop]):
            if addresses[buffer] >= 0 or stops[buffer] > stop:
                continue
            top = height + sizes[buffer]
            suits = 0
            if starts[buffer] == start:
                suits += 2 if top == before else 1
            if stops[buffer] == stop:
                suits += 2 if top == after else 1
            if priorities[buffer] + suits > best:
                chosen, best = buffer, priorities[buffer] + suits
        if chosen < 0:
            skyline[start:stop].fill(min(before, after))
        else:
            skyline[starts[chosen] : stops[chosen]].fill(height + sizes[chosen])
            addresses[chosen] = height
            waiting -= 1


@leaf
def _lowest_ledge(skyline: Ints) -> tuple[int, int]:
    """The times at which it starts and stops. Of several, it is the earliest."""
    start = 0
    for time in range(len(skyline)):
        if skyline[time] < skyline[start]:
            start = time
    stop = start + 1
    while stop < len(skyline) and skyline[stop] == skyline[start]:
        stop += 1
    return start, stop
