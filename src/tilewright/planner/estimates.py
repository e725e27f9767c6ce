"""What a step costs its slowest tile, from the calls and routes that lowering will make of it.

A kernel's cost is exact. A move is routed for a few of its target's pieces only; the receivers' side
is read from those, and the senders' side follows from how many bytes there are to send.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Ints
from tilewright.kernels import Calls, Kernel
from tilewright.kernels.copies import FILL, PATCH, REARRANGE, TABLE_ROW_BYTES
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.partials import trace_partials
from tilewright.layout.route import Endpoint, Staging, Transport, route
from tilewright.layout.trace import first_replica, trace
from tilewright.planner.calls import compute_calls, copy_calls, fill_calls
from tilewright.planner.plan import Cost
from tilewright.target import WORD, Target

SAMPLES = 5
LATENCY = 130
"""Cycles from a typical exchange's start until its first word lands, and from its last until it ends."""
FRAGMENT_CYCLES = 2
"""What the scheduler typically leaves idle between two of a tile's transfers."""
SEND_BYTES, RECEIVE_BYTES = 8, 12
"""Typical row space for one end of a transfer."""


def _largest(tiles: Ints, amounts: Ints | None = None) -> float:
    """The most that one tile has."""
    return float(np.bincount(tiles, amounts).max(initial=0))


def _calls_cost(kernel: Kernel, calls: Calls, target: Target) -> Cost:
    table = calls["rows"].max() * TABLE_ROW_BYTES if kernel is REARRANGE else 0
    code = _largest(calls["tile"]) * target.memory.code_per_step + table
    return Cost(compute=_largest(calls["tile"], kernel.on(target, kernel.cycles(calls))), code=code)


@lru_cache(maxsize=16384)
def compute_cost(kernel: Kernel, layouts: tuple[Layout, ...], target: Target) -> Cost:
    return _calls_cost(kernel, compute_calls(kernel, layouts, 1), target)


def _sample(layout: Layout) -> Ints:
    """The largest piece, and a few from all over."""
    if len(layout.pieces) <= SAMPLES:
        return layout.pieces
    golden = (np.arange(1, SAMPLES) * 0.618034 % 1 * len(layout.pieces)).astype(np.int64)
    return layout.pieces.take(np.unique([layout.piece_sizes.argmax(), *golden]), axis=0)


@lru_cache(maxsize=16384)
def partials_cost(partials: Layout, others: Layout, target: Target) -> Cost:
    pieces = _sample(others)
    segments, view = trace_partials(partials, others, pieces), View.identity(partials.size)
    return _SampledMove(partials, view, others, segments, len(pieces), False, False).cost(
        Staging.NONE, target
    )


def least_move_cycles(view: View, destination: Layout, target: Target) -> float:
    """Roughly, and for pruning only. Nothing writes more than 8 bytes a cycle, and only a fill that many."""
    filled = view.fills or destination.padded or bool(target.prices)
    return LATENCY + destination.largest_piece / max(target.exchange.width, 8 if filled else WORD)


@lru_cache(maxsize=65536)
def move_costs(
    source: Layout, view: View, destination: Layout, partial: bool, moving: bool, target: Target
) -> dict[Staging, Cost]:
    """The cost of each staging that may pay. A `moving` source advances with a loop."""
    pieces = _sample(first_replica(destination))
    segments = trace(source, view, destination, pieces)
    if partial and (segments[:, s.SOURCE] == s.NOWHERE).all():
        segments = trace(source, view, destination)
        pieces = first_replica(destination).pieces
    move = _SampledMove(source, view, destination, segments, len(pieces), partial, moving)
    costs = {Staging.NONE: move.cost(Staging.NONE, target)}
    fragments = _largest(segments[:, s.TARGET])
    if costs[Staging.NONE].exchange and (fragments > 64 or view.repeats or costs[Staging.NONE].code > 2048):
        costs |= {
            mode: move.cost(mode, target) for mode in (Staging.DESTINATION, Staging.SOURCE, Staging.BOTH)
        }
    elif costs[Staging.NONE].scratch:
        costs[Staging.SOURCE] = move.cost(Staging.SOURCE, target)
    return costs


class _SampledMove(NamedTuple):
    source: Layout
    view: View
    destination: Layout
    segments: Ints
    sampled: int
    partial: bool
    moving: bool

    def cost(self, staging: Staging, target: Target) -> Cost:
        dtype = self.destination.dtype
        found = route(self.segments, self.destination, staging, replicas=1)
        parts = []
        if len(found.unsourced) and not self.partial:
            parts.append(_calls_cost(FILL, fill_calls(found.unsourced, dtype, 0), target))
        for leg in found.steps:
            if leg.transport is Transport.LOCAL and leg.end is not Endpoint.OUTBOX:
                parts += [
                    _calls_cost(kernel, calls, target) for kernel, calls, _ in copy_calls(leg.segments, dtype)
                ]
                parts.append(
                    Cost(copied=_largest(leg.segments[:, s.TARGET], leg.segments[:, s.COUNT]) * dtype.bytes)
                )
            if leg.end is Endpoint.INBOX:
                parts.append(
                    Cost(scratch=(leg.segments[:, s.AT] + leg.segments[:, s.COUNT]).max() * dtype.bytes)
                )
        if remote := [leg.segments for leg in found.steps if leg.transport is not Transport.LOCAL]:
            parts += self._exchange(np.concatenate(remote), Staging.SOURCE in staging, target)
        return Cost(*map(sum, zip(*parts, strict=True)))

    def _exchange(self, runs: Ints, packed: bool, target: Target) -> list[Cost]:
        """`runs` are what the sampled pieces receive."""
        width = self.source.dtype.bytes
        words = runs[:, s.COUNT] * width // WORD
        needed = self.segments[self.segments[:, s.SOURCE] != s.NOWHERE, s.COUNT].sum() * width / WORD
        total = words.sum() * len(first_replica(self.destination).pieces) / self.sampled
        piece = self.source.largest_piece / WORD
        if not self.view.repeats:
            sent = min(total, piece * max(words.sum() / needed, 1))
        else:  # receivers that want the same words share a multicast, unless it is packed for each
            sent = total / len(first_replica(self.source).pieces)
            pair = np.unique(runs[:, s.SOURCE] * target.tiles + runs[:, s.TARGET], return_inverse=True)[1]
            sent = sent if packed else max(min(sent, 4 * piece), _largest(pair, words))
        sends, receives = np.ceil(sent / words.mean()), _largest(runs[:, s.TARGET])
        busy = target.exchange.cycles(words)
        sending = sent * (busy.sum() / words.sum()) + FRAGMENT_CYCLES * sends
        cycles = max(sending, _largest(runs[:, s.TARGET], busy + FRAGMENT_CYCLES))
        code = SEND_BYTES * sends + RECEIVE_BYTES * receives + target.memory.code_per_step
        traffic = WORD * max(sent, _largest(runs[:, s.TARGET], words))
        costs = [Cost(exchange=cycles + LATENCY, code=code, traffic=traffic, fragments=max(sends, receives))]
        if packed:
            cycles = REARRANGE.on(target, REARRANGE.START + REARRANGE.PER_ELEMENT * sent * WORD / width)
            code = sends * TABLE_ROW_BYTES + target.memory.code_per_step
            costs.append(Cost(cycles, code=code, scratch=sent * WORD, copied=sent * WORD))
        elif self.moving:
            costs.append(
                Cost(PATCH.on(target, PATCH.price(np.array([sends])))[0], code=target.memory.code_per_step)
            )
        return costs
