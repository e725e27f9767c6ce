"""The scheduler: first fit, in the best of a few orders.

Multicasts are booked first, and transfers to one receiver fill in around them. A transfer that forwards
what another delivers (R7) is booked after it. The search is counted in bookings, not in seconds,
so the same phase always gets the same schedule.
"""

import reprlib
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array, Ints, ranks
from tilewright.errors import InputError
from tilewright.exchange import calendar
from tilewright.exchange.calendar import Calendar, Constraints, book_by_queues, book_in_order, constraints_of
from tilewright.exchange.orders import Order, latest_first, multicast_orders, single_orders
from tilewright.exchange.split import split_illegal
from tilewright.program import Counts, Phase
from tilewright.target import WORD, Target

Scheduler = Callable[[Mapping[str, Array]], ArrayLike]
"""Takes a phase's arrays, and gives each transfer's start."""

GOOD_ENOUGH = 1.015, 20
"""No other order is tried once one is within this factor, or these cycles, of what none can beat."""
BOOKINGS = 60_000, 400_000
"""The least and the most bookings that the search for one phase may make, if it is not good enough."""
BOOKINGS_FOR_EXCESS = 1_500_000
"""Between those, it may make this many times the share by which its schedule exceeds what none can beat."""
QUEUED_COST = 3
"""A booking from a queue counts as this many, since several transfers are tried for it."""


def schedule(phase: Phase, target: Target, counts: Counts = (), scheduler: Scheduler | None = None) -> Phase:
    """A phase that moves the same bytes, with legal starts in all iterations of loops with these `counts`."""
    if not len(phase.words):
        return phase
    phase = split_illegal(phase, target)
    if scheduler:
        return phase.starting(_ask(scheduler, phase, counts))
    search = _Search(phase, target, counts)
    multicasts = multicast_orders(phase)
    half_duplex = search.constraints.bound > 1.2 * phase.traffic(search.cycles)
    singles = single_orders(phase, target.tiles, half_duplex)
    search.attempt(next(multicasts), next(singles))
    size = phase.words[phase.transfer]
    mostly_single = size[np.diff(phase.first_receiver)[phase.transfer] == 1].sum() > 0.75 * size.sum()
    tried = [search.multicasts]
    while not mostly_single and search.goes_on() and (wide := next(multicasts, None)) is not None:
        if not any(np.array_equal(wide, earlier) for earlier in tried):
            tried.append(wide)
            search.attempt(wide, search.singles)
    search.settle_multicasts()
    improved = True
    while search.goes_on():
        if improved:
            search.attempt(search.multicasts, latest_first(search.singles, search.starts + search.cycles))
        if not (search.goes_on() and (order := next(singles, None))):
            break
        improved = search.goes_on(order) and search.attempt(search.multicasts, order)
    return phase.starting(search.starts)


class _Search:
    """The best schedule so far, and the orders that gave it."""

    def __init__(self, phase: Phase, target: Target, counts: Counts) -> None:
        self.phase = phase
        self.constraints = constraints_of(phase, target, counts)
        self.cycles = phase.durations(target)
        self.waiters = self.awaited = np.zeros(0, np.int64)
        # Nothing is forwarded unless some element is both read and written, which gives it sets for R4.
        if self.constraints.sets > calendar.SETS_A_TILE * target.tiles:
            self.waiters, self.awaited = forwards(phase, target)
        self.depths = _depths(len(phase.words), self.waiters, phase.transfer[self.awaited])
        self.shortest = _shortest(phase, self.constraints, target.tiles)
        self.starts = phase.start
        self.end = 0
        self.bookings = 0

    def goes_on(self, singles: Order | None = None) -> bool:
        """Whether another attempt, perhaps with this order, is likely to be worth its time."""
        allowed = np.clip(BOOKINGS_FOR_EXCESS * (self.end / self.shortest - 1), *BOOKINGS)
        good_enough = max(GOOD_ENOUGH[0] * self.shortest, GOOD_ENOUGH[1] + self.shortest)
        return bool(self.end > good_enough and self.bookings + self._cost(singles) <= allowed)

    def _cost(self, singles: Order | None) -> int:
        return len(self.cycles) * (QUEUED_COST if singles and singles.queues else 1)

    def settle_multicasts(self) -> None:
        """Raise the bound to the multicasts' end, since their order is now fixed."""
        receivers = np.flatnonzero(np.diff(self.phase.first_receiver)[self.phase.transfer] > 1)
        if len(receivers) and not len(self.waiters):
            sent = (self.starts + self.cycles)[self.phase.transfer[receivers]]
            landed = sent + self.constraints.receivers[receivers, calendar.LAND]
            self.shortest = max(self.shortest, int(landed.max()) + self.constraints.guard)

    def attempt(self, multicasts: Ints, singles: Order) -> bool:
        """Book in these orders, and return whether that is the best schedule so far."""
        self.bookings += self._cost(singles)
        horizon = self.end or 2 * self.shortest
        while (booked := self._book(multicasts, singles, horizon)) is None and not self.end:
            horizon *= 2
        if booked is None:
            return False
        self.starts, self.end = booked
        self.multicasts = multicasts
        self.singles = singles
        return True

    def _book(self, multicasts: Ints, singles: Order, horizon: int) -> tuple[Ints, int] | None:
        """Each transfer's start and the phase's length, or None if that is not under `horizon`."""
        booked = Calendar.empty(self.constraints, horizon)
        starts, end = np.zeros(len(self.cycles), np.int64), 0
        for depth in range(self.depths.max() + 1):
            now, transfers = self.depths == depth, self._released(depth, starts)
            wide, single = (order[now[order]] for order in (multicasts, singles.transfers))
            times = np.zeros(len(wide), np.int64)
            end = max(
                end, book_in_order(booked, transfers.take(wide, axis=0), self.constraints.receivers, times)
            )
            starts[wide] = times
            if end < horizon:
                starts[single], last = self._book_singles(
                    booked, transfers.take(single, axis=0), singles.queues
                )
                end = max(end, last)
            if end >= horizon:
                return None
        return starts, end

    def _released(self, depth: int, starts: Ints) -> Array:
        """The transfers, with those of this depth held back until what they forward has landed."""
        if not depth:
            return self.constraints.transfers
        chosen = self.depths[self.waiters] == depth
        waiter, receive = self.waiters[chosen], self.awaited[chosen]
        sent = (starts + self.cycles)[self.phase.transfer[receive]]
        landed = sent + self.constraints.receivers[receive, calendar.LAND]
        transfers = self.constraints.transfers.copy()
        np.maximum.at(transfers[:, calendar.EARLIEST], waiter, landed + self.constraints.guard)
        return transfers

    def _book_singles(self, booked: Calendar, transfers: Array, queues: str) -> tuple[Ints, int]:
        """The starts and the last end. Receivers are gathered first, so that they are read in order."""
        receivers = self.constraints.receivers.take(transfers[:, calendar.FIRST], axis=0)
        order, starts = np.arange(len(transfers)), np.zeros(len(transfers), np.int64)
        transfers[:, calendar.FIRST], transfers[:, calendar.STOP] = order, order + 1
        if not queues:
            return starts, book_in_order(booked, transfers, receivers, starts)
        by_receiver = queues == "receiver"
        heads = np.flatnonzero(
            np.diff((receivers if by_receiver else transfers)[:, calendar.TILE], prepend=-1)
        )
        return starts, book_by_queues(booked, transfers, receivers, starts, by_receiver, heads, order)


def _shortest(phase: Phase, constraints: Constraints, tiles: int) -> int:
    """A lower bound on the phase's length: a tile's traffic, after the least latency that any of it has."""
    earliest = constraints.transfers[phase.transfer, calendar.EARLIEST]
    land = constraints.receivers[:, calendar.LAND]
    shortest, cycles = constraints.bound, constraints.transfers[:, calendar.CYCLES]
    for tile, load, latency in (
        (phase.dst_tile, np.bincount(phase.dst_tile, cycles[phase.transfer], tiles), earliest + land),
        (phase.src_tile[phase.transfer], np.bincount(phase.src_tile, cycles, tiles), land),
    ):
        least = np.full(tiles, latency.max())
        np.minimum.at(least, tile, latency)
        shortest = max(shortest, int((load + least)[load > 0].max()) + constraints.guard)
    return shortest


def lower_bound(phase: Phase, target: Target) -> int:
    """The cycles of the busiest sender, receiver or memory element, in any loop's first iteration."""
    return constraints_of(phase, target, (1,) * phase.src_stride.shape[1]).bound if len(phase.words) else 0


def _ask(scheduler: Scheduler, phase: Phase, counts: Counts) -> Array:
    arrays = {
        name: array.copy()
        for name, array in phase.arrays.items()
        if name not in ("start", "label", "src_stride")
    }
    answer = scheduler(arrays | {"src_end": phase.source_end(counts)})
    wanted = (
        f"the exchange scheduler must return {len(phase.words)} integers below 2^30, one for each transfer"
    )
    try:
        starts = np.asarray(answer, np.float64)
    except (TypeError, ValueError):
        starts = np.empty(0)
    if starts.shape != phase.words.shape:
        raise InputError(f"{wanted}, but returned {reprlib.repr(answer)}")
    if (wrong := ~(np.abs(starts) < 2**30) | (starts != np.trunc(starts))).any():
        raise InputError(f"{wanted}, but its start for transfer {wrong.argmax()} is {starts[wrong][0]:g}")
    return starts.astype(np.int64)


def forwards(phase: Phase, target: Target) -> tuple[Ints, Ints]:
    """Pairs of a transfer and a receive that it reads from."""
    written = phase.dst_tile.astype(np.int64) * target.memory.end + phase.dst_addr
    read = phase.src_tile.astype(np.int64) * target.memory.end + phase.src_addr
    order = np.argsort(written)
    first = np.searchsorted((written + WORD * phase.words[phase.transfer])[order], read, "right")
    counts = np.maximum(np.searchsorted(written[order], read + WORD * phase.words) - first, 0)
    return np.repeat(np.arange(len(read)), counts), order[np.repeat(first, counts) + ranks(counts)]


def _depths(count: int, later: Ints, earlier: Array) -> Ints:
    """For each transfer, the length of the longest chain of forwarding that leads to it."""
    depths, reached = np.zeros(count, np.int64), np.ones(count, bool)
    while len(later):
        waiting = np.zeros(count, bool)
        waiting[later] = True
        if (waiting == reached).all():
            raise InputError("transfers forward each other's data in a circle, so none of them can start")
        depths, reached = depths + waiting, waiting
        later, earlier = later[waiting[earlier]], earlier[waiting[earlier]]
    return depths
