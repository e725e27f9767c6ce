"""The scheduler: first fit, in the best of a few orders.

Multicasts go first, widest first, since they need many tiles free at once. Transfers to one receiver
fill in around them, rotated by destination - source so that senders start on different receivers.
A transfer that forwards what another delivers (R7) waits for a later round.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import InputError
from tilewright.exchange import calendar
from tilewright.exchange.calendar import Demands, book_by_queues, book_in_order, demands
from tilewright.exchange.split import split_illegal
from tilewright.native import Array, Ints, ranks
from tilewright.program import Phase
from tilewright.target import WORD, Target

Scheduler = Callable[[Mapping[str, Array]], ArrayLike]
"""Takes a phase's arrays, and gives each transfer's start."""

LONGEST_LATENCY = 170
GOOD_ENOUGH = 1.02
"""No other order is tried once one is this close to the bound plus the longest latency."""
CHOICES = 24


class _Order(NamedTuple):
    multicasts: Ints
    singles: Ints
    queues: str  # "sender" or "receiver" for a queue on each such tile, or "" to keep to the order


def schedule(phase: Phase, target: Target, iterations: int = 1, scheduler: Scheduler | None = None) -> Phase:
    """A phase that moves the same bytes, with legal starts in each of a loop's `iterations`."""
    if not len(phase.words):
        return phase
    phase = split_illegal(phase, target)
    if scheduler:
        return phase.starting(_ask(scheduler, phase, iterations))
    needs, waits = demands(phase, target, iterations), _forwards(phase, target)
    rounds = _rounds(len(phase.words), waits[0], phase.transfer[waits[1]])
    best, best_end = phase.start, 0
    for order in _orders(phase, target):
        horizon = best_end or 2 * needs.bound + 2 * LONGEST_LATENCY
        while (attempt := _book(phase, needs, order, rounds, waits, horizon)) is None and not best_end:
            horizon *= 2
        if attempt and (not best_end or attempt[1] < best_end):
            best, best_end = attempt
        if best_end <= GOOD_ENOUGH * (needs.bound + LONGEST_LATENCY):
            break
    return phase.starting(best)


def lower_bound(phase: Phase, target: Target) -> int:
    """The words of the busiest sender, receiver or memory element."""
    return demands(phase, target, 1).bound if len(phase.words) else 0


def _ask(scheduler: Scheduler, phase: Phase, iterations: int) -> Array:
    arrays = {
        name: array.copy()
        for name, array in phase.arrays.items()
        if name not in ("start", "label", "src_stride")
    }
    starts = np.asarray(scheduler(arrays | {"src_end": phase.source_end(iterations)}))
    if starts.shape != phase.words.shape or starts.dtype.kind not in "iu" or np.abs(starts).max() >= 2**30:
        raise InputError(
            f"the exchange scheduler must return {len(phase.words)} integers below 2^30, "
            f"one for each transfer, but returned {starts.dtype}{list(starts.shape)}"
        )
    return starts


def _orders(phase: Phase, target: Target) -> Iterator[_Order]:
    widths = np.diff(phase.first_receiver)
    wide, single = np.flatnonzero(widths > 1), np.flatnonzero(widths == 1)
    multicasts = wide[np.argsort(-widths[wide], kind="stable")]
    source, destination = (
        phase.src_tile[single].astype(np.int64),
        phase.dst_tile[phase.first_receiver[single]].astype(np.int64),
    )
    rotation = (destination - source) % target.tiles
    if not len(single):
        yield _Order(multicasts, single, "")
        return
    sides = {"sender": source, "receiver": destination}
    loads = {side: np.bincount(tiles, phase.words[single]).max() for side, tiles in sides.items()}
    for side in sorted(sides, key=lambda side: -loads[side]):
        yield _Order(
            multicasts, single[np.argsort(sides[side] * target.tiles + rotation, kind="stable")], side
        )
    yield _Order(multicasts, single[np.argsort(rotation, kind="stable")], "")


def _forwards(phase: Phase, target: Target) -> tuple[Ints, Ints]:
    """Pairs of a transfer and a receive that it reads from."""
    written = phase.dst_tile.astype(np.int64) * target.memory.end + phase.dst_addr
    read = phase.src_tile.astype(np.int64) * target.memory.end + phase.src_addr
    order = np.argsort(written)
    first = np.searchsorted((written + WORD * phase.words[phase.transfer])[order], read, "right")
    counts = np.maximum(np.searchsorted(written[order], read + WORD * phase.words) - first, 0)
    return np.repeat(np.arange(len(read)), counts), order[np.repeat(first, counts) + ranks(counts)]


def _rounds(count: int, later: Ints, earlier: Array) -> Ints:
    """For each transfer, the length of the longest chain of forwarding that leads to it."""
    rounds, reached = np.zeros(count, np.int64), np.ones(count, bool)
    while len(later):
        waiting = np.zeros(count, bool)
        waiting[later] = True
        if (waiting == reached).all():
            raise InputError("transfers forward each other's data in a circle, so none of them can start")
        rounds, reached = rounds + waiting, waiting
        later, earlier = later[waiting[earlier]], earlier[waiting[earlier]]
    return rounds


def _book(
    phase: Phase, needs: Demands, order: _Order, rounds: Ints, waits: tuple[Ints, Ints], horizon: int
) -> tuple[Ints, int] | None:
    """Each transfer's start and the phase's length, or None if that is well over `horizon`."""
    bits = np.zeros((needs.sets, (horizon + calendar.SLACK) // 64 + 2), np.int64)
    transfers, starts, end = needs.transfers.copy(), np.zeros(len(phase.words), np.int64), 0
    state = bits, transfers, needs.receivers, needs.guard
    for number in range(rounds.max() + 1):
        waiter, receive = (column[rounds[waits[0]] == number] for column in waits)
        delivery = phase.transfer[receive]
        ready = (
            starts[delivery] + needs.receivers[receive, calendar.LAND] + phase.words[delivery] + needs.guard
        )
        np.maximum.at(transfers[:, calendar.EARLIEST], waiter, ready)
        multicasts, singles = (part[rounds[part] == number] for part in (order.multicasts, order.singles))
        ends = [book_in_order(*state, multicasts, starts)]
        if order.queues:
            ends.append(book_by_queues(*state, singles, starts, order.queues == "receiver", CHOICES))
        else:
            ends.append(book_in_order(*state, singles, starts))
        if min(ends) < 0:
            return None
        end = max(end, *ends)
    return starts, end
