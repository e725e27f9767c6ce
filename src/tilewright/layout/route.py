"""The one way in which any move becomes transfers and local copies.

Tracing gives the segments of a move. One that stays on its tile is copied there, and one of whole
aligned words is sent as it is. The others, or on request all of them, are *staged* at the receiver:
it takes the words that cover them into an inbox, once each, and copies the elements out. That also
does the repeating for a broadcast and the halo for a window. On request the sender first packs what
each receiver needs into an outbox, which makes many short transfers into one.

    source --(gather)--> outbox --(exchange)--> inbox --(scatter)--> target

A tile may receive its own multicast, which is called an *echo*. That saves a copy, whose call takes far
longer to start than a few words take to send. So a few words that would stay on their tile are multicast
too: to the tile itself, and to a *sink* on its neighbour, which ignores them.
"""

from dataclasses import dataclass
from enum import Enum, Flag, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.jit import jit, leaf
from tilewright.layout import segments as s
from tilewright.layout.layout import PLANE_ALIGNMENT, Layout
from tilewright.layout.trace import join
from tilewright.target import WORD

LONGEST_ECHO = 512 * WORD
"""Bytes. Senders have received their own multicasts of up to this size on a card."""
MOST_ECHOES = 32
"""More segments on a tile than this take too much row space to be worth echoing."""

_UNSOURCED, _LOCAL, _ECHOED, _SENT, _STAGED, _KINDS = range(6)
"""How a segment gets to its target."""

_TILE_BITS, _ADDRESS_BITS = 16, 28
"""Enough for a tile's number and for a place in its memory, so that they can share one key for sorting."""


class Staging(Flag):
    NONE = 0
    SOURCE = auto()
    DESTINATION = auto()
    BOTH = SOURCE | DESTINATION


class Endpoint(Enum):
    """A buffer that a step of a route reads or writes."""

    SOURCE = auto()
    OUTBOX = auto()
    INBOX = auto()
    TARGET = auto()
    SINK = auto()


class Transport(Enum):
    LOCAL = auto()  # copied within a tile
    REMOTE = auto()  # sent through the exchange
    ECHO = auto()  # a sender's own share of its multicast: received if placement allows, else copied


class RouteStep(NamedTuple):
    """Segments from one buffer to another, in elements."""

    start: Endpoint
    end: Endpoint
    transport: Transport
    segments: Ints


@dataclass(frozen=True)
class Route:
    unsourced: Ints  # the segments of the target that are padding or fill
    steps: list[RouteStep]  # in the order in which they must run


def route(segments: Ints, target: Layout, staging: Staging, replicas: int, echo_bytes: int = 0) -> Route:
    """The route to the first `replicas` of `target`, from the segments that `trace` found for one.

    If the move has an exchange anyway, a tile echoes what stays on it, up to about `echo_bytes`.
    """
    per_word = WORD // target.dtype.bytes
    aligned = PLANE_ALIGNMENT // target.dtype.bytes
    steps, sender = [], Endpoint.SOURCE
    if Staging.SOURCE in staging:
        has_source = segments[:, s.SOURCE] != s.NOWHERE
        stays = (
            segments[:, s.SOURCE] == segments[:, s.TARGET]
            if target.replicas == 1
            else np.zeros_like(has_source)
        )
        packed = segments[has_source & ~stays]
        gathers, sends = _pack(_sorted(packed, packed[:, s.SOURCE]), aligned)
        steps.append(RouteStep(Endpoint.SOURCE, Endpoint.TARGET, Transport.LOCAL, segments[stays]))
        steps.append(RouteStep(Endpoint.SOURCE, Endpoint.OUTBOX, Transport.LOCAL, join(gathers)))
        segments = np.concatenate([segments[~has_source], join(sends)])
        sender = Endpoint.OUTBOX

    segments = _replicate(segments, target, replicas)
    grouped, ends = np.empty_like(segments), np.zeros(_KINDS, np.int64)
    _group(segments, per_word, aligned, target.replicas > 1, Staging.DESTINATION in staging, grouped, ends)
    unsourced, local, echoed, sent, staged = (grouped[a:b] for a, b in pairwise([0, *ends.tolist()]))
    if len(local) and len(sent) + len(staged):
        # If few tiles echo, they receive no more than the others do, and only their neighbours lose time.
        rare = 4 * _count_targets(local) < _count_targets(segments)
        most = min(2 * echo_bytes if rare else echo_bytes, LONGEST_ECHO)
        few = _worth_echoing(local, per_word, most // target.dtype.bytes)
        if few.any():
            steps.append(RouteStep(sender, Endpoint.TARGET, Transport.ECHO, local[few]))
            steps.append(RouteStep(sender, Endpoint.SINK, Transport.REMOTE, _to_sinks(local[few])))
            local = local[~few]
    steps += [
        RouteStep(sender, Endpoint.TARGET, Transport.LOCAL, local),
        RouteStep(sender, Endpoint.TARGET, Transport.ECHO, echoed),
        RouteStep(sender, Endpoint.TARGET, Transport.REMOTE, sent),
    ]
    if len(staged):
        staged = _sorted(staged, (staged[:, s.TARGET] << _TILE_BITS) + staged[:, s.SOURCE])
        covers, scatters = _cover(staged, per_word, aligned)
        steps += [
            RouteStep(sender, Endpoint.INBOX, Transport.REMOTE, covers),
            RouteStep(Endpoint.INBOX, Endpoint.TARGET, Transport.LOCAL, scatters),
        ]
    return Route(unsourced, [step for step in steps if len(step.segments)])


def _count_targets(segments: Ints) -> int:
    return int(np.count_nonzero(np.bincount(segments[:, s.TARGET])))


def _worth_echoing(local: Ints, per_word: int, most: int) -> Bools:
    """Which local segments are on a tile that has only a few, all whole words, of `most` elements in all."""
    tile, count = local[:, s.TARGET], local[:, s.COUNT]
    whole = ((local[:, s.START] | local[:, s.AT] | count) % per_word == 0) & (local[:, s.STEP] == 1)
    sizes = np.bincount(tile, np.where(whole, count, np.inf))
    return ((sizes <= most) & (np.bincount(tile) <= MOST_ECHOES))[tile]


def _to_sinks(local: Ints) -> Ints:
    """The same words, sent to each tile's neighbour and laid end to end there."""
    sent = local.copy()
    sent[:, s.TARGET] = np.abs(local[:, s.SOURCE] - 1)
    sent = _sorted(sent, sent[:, s.TARGET])
    starts = sent[:, s.COUNT].cumsum() - sent[:, s.COUNT]
    sent[:, s.AT] = starts - starts[np.searchsorted(sent[:, s.TARGET], sent[:, s.TARGET])]
    return sent


def _sorted(segments: Ints, keys: Ints) -> Ints:
    return segments.take(keys.argsort(kind="stable"), axis=0)


@leaf
def _group(
    segments: Ints, per_word: int, aligned: int, multicast: bool, stage_all: bool, grouped: Ints, ends: Ints
) -> None:
    """Sort segments by how they get to their target. `ends` gets where each kind ends in `grouped`."""
    n = 0
    for wanted in range(_KINDS):
        for i in range(len(segments)):
            both_starts = segments[i, s.START] | segments[i, s.AT]
            in_words = (both_starts | segments[i, s.COUNT]) & (per_word - 1) == 0
            as_it_is = in_words and segments[i, s.STEP] == 1 and not stage_all
            if segments[i, s.SOURCE] == s.NOWHERE:
                kind = _UNSOURCED
            elif segments[i, s.SOURCE] != segments[i, s.TARGET]:
                kind = _SENT if as_it_is else _STAGED
            else:
                kind = _ECHOED if as_it_is and multicast and both_starts & (aligned - 1) == 0 else _LOCAL
            if kind == wanted:
                for column in range(s.COUNT + 1):
                    grouped[n, column] = segments[i, column]
                n += 1
        ends[wanted] = n


def _replicate(segments: Ints, target: Layout, replicas: int) -> Ints:
    if replicas == 1:
        return segments
    copies = np.repeat(segments, replicas, axis=0)
    copies[:, s.TARGET] += np.tile(np.arange(replicas) * target.owner_stride, len(segments))
    return copies


@jit
def _pack(segments: Ints, aligned: int) -> tuple[Ints, Ints]:
    """Lay each sender's segments end to end by receiver. Returns those copies, and the segments after."""
    gathers, sends = segments.copy(), segments.copy()
    end = 0
    for i in range(len(segments)):
        if i == 0 or segments[i, s.SOURCE] != segments[i - 1, s.SOURCE]:
            end = 0
        elif segments[i, s.TARGET] != segments[i - 1, s.TARGET]:
            end = -(-end // aligned) * aligned
        gathers[i, s.TARGET], gathers[i, s.AT] = segments[i, s.SOURCE], end
        sends[i, s.START], sends[i, s.STEP] = end, 1
        end += segments[i, s.COUNT]
    return gathers, sends


def _cover(segments: Ints, per_word: int, aligned: int) -> tuple[Ints, Ints]:
    """The runs of words that hold the segments, laid out in inboxes, and the copies out of those."""
    first = segments[:, s.START]
    last = first + (segments[:, s.COUNT] - 1) * segments[:, s.STEP]
    low = np.minimum(first, last) & -per_word
    high = (np.maximum(first, last) + per_word) & -per_word
    tiles = (segments[:, s.TARGET] << _TILE_BITS) + segments[:, s.SOURCE]
    order = ((tiles << _ADDRESS_BITS) + low).argsort(kind="stable")
    return _merge_covers(segments, low, high, order, aligned)


@jit
def _merge_covers(segments: Ints, low: Ints, high: Ints, order: Ints, aligned: int) -> tuple[Ints, Ints]:
    covers, scatters, last = np.empty_like(segments), segments.copy(), -1
    for i in order:
        source, target = segments[i, s.SOURCE], segments[i, s.TARGET]
        same_inbox = last >= 0 and covers[last, s.TARGET] == target
        if not (
            same_inbox
            and covers[last, s.SOURCE] == source
            and low[i] <= covers[last, s.START] + covers[last, s.COUNT]
        ):
            at = -(-(covers[last, s.AT] + covers[last, s.COUNT]) // aligned) * aligned if same_inbox else 0
            last += 1
            covers[last, s.SOURCE], covers[last, s.START], covers[last, s.STEP] = source, low[i], 1
            covers[last, s.TARGET], covers[last, s.AT], covers[last, s.COUNT] = target, at, 0
        covers[last, s.COUNT] = max(covers[last, s.COUNT], high[i] - covers[last, s.START])
        scatters[i, s.SOURCE] = target
        scatters[i, s.START] += covers[last, s.AT] - covers[last, s.START]
    return covers[: last + 1], scatters


_LONGEST_PERIOD = 8


def loops(segments: Ints) -> Ints:
    """Local segments as few loops, sorted by tile. Up to eight patterns may be interleaved."""
    found = np.zeros((len(segments), s.AT_STRIDE + 1), np.int64)
    count = _loops(_sorted(segments, segments[:, s.TARGET]), found, np.zeros(len(segments), bool))
    return found[:count]


@leaf
def _repeats(segments: Ints, taken: Bools, first: int, period: int) -> int:
    """How many segments, every `period` from `first`, have one shape and constant strides."""
    count, i = 1, first + period
    while i < len(segments) and not taken[i]:
        for same in (s.TARGET, s.STEP, s.COUNT):
            if segments[i, same] != segments[first, same]:
                return count
        for moving in (s.START, s.AT):
            stride = segments[first + period, moving] - segments[first, moving]
            if segments[i, moving] != segments[first, moving] + count * stride:
                return count
        count, i = count + 1, i + period
    return count


@leaf
def _loops(segments: Ints, found: Ints, taken: Bools) -> int:
    """Fill in the first rows of `found`, and return how many. It and `taken` begin as zeros."""
    n = 0
    for first in range(len(segments)):
        if taken[first]:
            continue
        best, best_period = 0, 1
        for period in range(1, _LONGEST_PERIOD + 1):
            count = _repeats(segments, taken, first, period)
            if count > best:
                best, best_period = count, period
        for repeat in range(best):
            taken[first + repeat * best_period] = True
        for column in range(s.COUNT + 1):
            found[n, column] = segments[first, column]
        found[n, s.REPEATS] = best
        if best > 1:
            found[n, s.START_STRIDE] = segments[first + best_period, s.START] - segments[first, s.START]
            found[n, s.AT_STRIDE] = segments[first + best_period, s.AT] - segments[first, s.AT]
        n += 1
    return n
