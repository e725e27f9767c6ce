"""The cost model: what a step costs its slowest tile.

A kernel's cost is exact, since it is the price of the very calls that lowering will make. A move has a
*bound*, which is quick to find and is used to give up early, and an *estimate*. The estimate routes the
move as lowering will, but only to a sample of its target's pieces. The receivers' side is read from that
sample, and the senders' side follows from how many bytes there are to send.

The bound, the estimate and the formulas that rank grids all price an exchange with `CostModel.exchange`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.jit import leaf
from tilewright.kernels import PUBLISHED, Kernel, Library
from tilewright.kernels.copies import COPY, FILL, LONG_WORD, PATCH, REARRANGE, STRIDED_COPY, TABLE_ROW_BYTES
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.partials import trace_partials
from tilewright.layout.route import Endpoint, Staging, Transport, route
from tilewright.layout.trace import first_replica, trace
from tilewright.planner.calls import choose_copies, compute_calls, echo_bytes, fill_ranges
from tilewright.planner.plan import Cost
from tilewright.target import WORD, Target

LATENCY = 130
"""Cycles from a typical exchange's start until its first word lands, and from its last until it ends."""
FRAGMENT_CYCLES = 2
"""What the scheduler typically leaves idle between two of a tile's transfers."""
SEND_BYTES, RECEIVE_BYTES = 8, 12
"""Typical row space for one end of a transfer."""
SAMPLES = 5
"""How many of a target's pieces a move is routed to."""
MANY_FRAGMENTS, MUCH_CODE = 64, 2048
"""A move with fewer segments on a tile, and fewer bytes of code, has nothing to gain from staging."""

Amount = TypeVar("Amount", float, Array)


class CostModel(NamedTuple):
    """The prices of one library's kernels, and of moves, on one target."""

    target: Target
    library: Library
    byte_price: float  # in cycles, of a byte of code

    def price(self, cost: Cost) -> float:
        """The score of a step by itself, for comparing it with another."""
        barrier = self.target.barrier if cost.exchange else 0
        return cost.cycles + barrier + self.byte_price * cost.code

    def transfer(self, size: Amount, fragments: Amount | float = 0) -> Amount:
        """The cycles for which a tile is busy sending, or receiving, `size` bytes in some fragments."""
        return size / self.target.exchange.width + FRAGMENT_CYCLES * fragments

    def exchange(self, size: Amount, fragments: Amount | float = 0) -> Amount:
        """The cycles of an exchange whose busiest tile has that much to do. The barrier is not included."""
        return LATENCY + self.transfer(size, fragments)

    def call(self, kernel: Kernel, **sizes: Array) -> Array:
        """The cycles of calls with these parameters, to the library's kernel for the job."""
        chosen = self.library.select(kernel)
        return chosen.on(self.target, chosen.price(**sizes))

    def one_call(self, kernel: Kernel, **sizes: int) -> float:
        return _one_call(self, kernel, tuple(sizes.items()))

    def compute(self, kernel: Kernel, layouts: tuple[Layout, ...]) -> Cost:
        """The cost of the library's kernel for the job. `layouts` are the operands', then the results'."""
        return _compute_cost(self.library.select(kernel), layouts, self.target)

    def move_bound(self, view: View, destination: Layout) -> float:
        """The fewest cycles that a move can take: its largest piece must be received, copied or filled."""
        size = destination.largest_piece
        # The published copy writes a word a cycle. Fills and other kernels may write a long word.
        wide = view.fills or destination.padded or self.target.prices or self.library is not PUBLISHED
        return min(self.exchange(float(size)), LATENCY + size / (LONG_WORD if wide else WORD))

    def move(
        self, source: Layout, view: View, destination: Layout, partial: bool = False, advances: bool = False
    ) -> dict[Staging, Cost]:
        """A move's estimate with each staging that may pay. A source `advances` if a loop slices it."""
        return _move_costs(self, source, view, destination, partial, advances)

    def staged_move(
        self, source: Layout, view: View, destination: Layout, staging: Staging, partial: bool, advances: bool
    ) -> Cost:
        """A move's estimate with one staging, whether or not that pays."""
        return _SampledMove.traced(self, source, view, destination, partial, advances).cost(staging)

    def partials(self, source: Layout, destination: Layout) -> Cost:
        """The estimate for bringing each tile its slice of the other tiles' partial sums."""
        return _partials_cost(self, source, destination)


@lru_cache(maxsize=16384)
def _one_call(model: CostModel, kernel: Kernel, sizes: tuple[tuple[str, int], ...]) -> float:
    return float(model.call(kernel, **{name: np.array([size]) for name, size in sizes})[0])


@lru_cache(maxsize=16384)
def _compute_cost(kernel: Kernel, layouts: tuple[Layout, ...], target: Target) -> Cost:
    calls = compute_calls(kernel, layouts, 1)
    return _calls_cost(calls["tile"], kernel.on(target, kernel.cycles(calls)), target)


def _calls_cost(tiles: Ints, cycles: Array, target: Target) -> Cost:
    """The cost of some calls, from the tile and the cycles of each."""
    code = int(np.bincount(tiles).max()) * target.memory.code_per_step
    return Cost(compute=float(np.bincount(tiles, cycles).max()), code=code)


@lru_cache(maxsize=16384)
def _partials_cost(model: CostModel, source: Layout, destination: Layout) -> Cost:
    sample = _sample(destination)
    segments = trace_partials(source, destination, sample.pieces)
    move = _SampledMove(model, source, View.identity(source.size), destination, segments, sample)
    return move.cost(Staging.NONE)


@lru_cache(maxsize=65536)
def _move_costs(
    model: CostModel, source: Layout, view: View, destination: Layout, partial: bool, advances: bool
) -> dict[Staging, Cost]:
    move = _SampledMove.traced(model, source, view, destination, partial, advances)
    direct = move.cost(Staging.NONE)
    fragmented = len(move.segments) > MANY_FRAGMENTS and move.most_segments > MANY_FRAGMENTS
    stagings = []
    if direct.exchange and (fragmented or view.repeats or direct.code > MUCH_CODE):
        stagings = [Staging.DESTINATION, Staging.SOURCE, Staging.BOTH]
    elif direct.scratch:
        stagings = [Staging.SOURCE]
    costs, least = {Staging.NONE: direct}, model.price(direct)
    # A large inbox may not fit, and then a dearer staging is needed.
    wasteful = direct.scratch > 2 * destination.largest_piece
    for staging in stagings:
        if move.bound(staging) < least or (wasteful and staging is Staging.SOURCE):
            costs[staging] = move.cost(staging)
            least = min(least, model.price(costs[staging]))
    return costs


class _Sample(NamedTuple):
    pieces: Ints
    of: int  # how many pieces there are in all


@lru_cache(maxsize=8192)
def _sample(layout: Layout) -> _Sample:
    """The largest piece, and a few from all over. Steps of the golden ratio avoid any grid's period."""
    pieces = layout.pieces
    if len(pieces) <= SAMPLES:
        return _Sample(pieces, len(pieces))
    golden = {int(i * 0.618034 % 1 * len(pieces)) for i in range(1, SAMPLES)}
    return _Sample(pieces.take(sorted(golden | {int(layout.piece_sizes.argmax())}), axis=0), len(pieces))


class _Received(NamedTuple):
    """What some tiles receive. Sizes are in bytes."""

    size: int
    busy: int  # the same, with each transfer rounded up to whole cycles of the exchange
    fragments: int
    most_size: int  # on one tile
    most_fragments: int
    slowest_busy: int  # on the tile that takes longest
    slowest_fragments: int
    most_from_one: int  # from one sender to one receiver


@leaf
def _tally(segments: Ints, element: int, width: int, by_sender: Ints) -> tuple[int, ...]:
    """The fields of `_Received`, for segments that are sorted by their target. `by_sender` is all zeros."""
    size = busy = most_size = most_fragments = slowest_busy = slowest_fragments = most_from_one = first = 0
    while first < len(segments):
        end, own_size, own_busy = first, 0, 0
        while end < len(segments) and segments[end, s.TARGET] == segments[first, s.TARGET]:
            length = segments[end, s.COUNT] * element
            own_size += length
            own_busy += -(-length // width) * width
            by_sender[segments[end, s.SOURCE]] += length
            end += 1
        for i in range(first, end):
            most_from_one = max(most_from_one, by_sender[segments[i, s.SOURCE]])
            by_sender[segments[i, s.SOURCE]] = 0
        if own_busy - slowest_busy > FRAGMENT_CYCLES * width * (slowest_fragments - (end - first)):
            slowest_busy, slowest_fragments = own_busy, end - first
        size, busy = size + own_size, busy + own_busy
        most_size, most_fragments = max(most_size, own_size), max(most_fragments, end - first)
        first = end
    return (
        size,
        busy,
        len(segments),
        most_size,
        most_fragments,
        slowest_busy,
        slowest_fragments,
        most_from_one,
    )


@dataclass
class _SampledMove:
    """A move, with the segments of a few of its destination's pieces."""

    model: CostModel
    source: Layout
    view: View
    destination: Layout
    segments: Ints
    sample: _Sample
    partial: bool = False
    advances: bool = False

    @staticmethod
    def traced(
        model: CostModel, source: Layout, view: View, destination: Layout, partial: bool, advances: bool
    ) -> "_SampledMove":
        sample = _sample(first_replica(destination))
        segments = trace(source, view, destination, sample.pieces)
        if partial and (segments[:, s.SOURCE] == s.NOWHERE).all():  # the sample missed all that it writes
            sample = _Sample(first_replica(destination).pieces, sample.of)
            segments = trace(source, view, destination)
        return _SampledMove(model, source, view, destination, segments, sample, partial, advances)

    @property
    def most_segments(self) -> int:
        return int(np.bincount(self.segments[:, s.TARGET]).max())

    def bound(self, staging: Staging) -> float:
        """Roughly the least that the move's price can be with a staging. It needs no route."""
        model, needed = self.model, self._needed
        price = model.target.barrier + model.exchange(0.0 if self.view.repeats else needed.most_size)
        if Staging.DESTINATION in staging:
            price += model.one_call(COPY, size=needed.most_size)
        if Staging.SOURCE in staging and needed.size:
            price += self._packing(self._most_sent(needed, packed=True), 1).compute
        return price

    def cost(self, staging: Staging) -> Cost:
        found = route(self.segments, self.destination, staging, 1, echo_bytes(self.model.library))
        parts = [self._fills(found.unsourced)] if len(found.unsourced) and not self.partial else []
        for step in found.steps:
            # The sample says nothing of how much a sender packs, so `_exchange` prices that.
            if step.transport is Transport.LOCAL and step.end is not Endpoint.OUTBOX:
                parts += self._copies(step.segments)
            if step.end is Endpoint.INBOX:
                inbox = int((step.segments[:, s.AT] + step.segments[:, s.COUNT]).max())
                parts.append(Cost(scratch=inbox * self.source.dtype.bytes))
        received = [step for step in found.steps if step.end is not Endpoint.SINK]
        if remote := [step.segments for step in received if step.transport is not Transport.LOCAL]:
            parts += self._exchange(self._received(np.concatenate(remote)), Staging.SOURCE in staging)
        return Cost(*map(sum, zip(*parts, strict=True)))

    def _fills(self, segments: Ints) -> Cost:
        dtype = self.source.dtype
        largest = int(fill_ranges(segments, dtype)[2].max())
        cycles = self.model.one_call(FILL, size=largest, element_bytes=dtype.bytes)
        return Cost(cycles, code=self.model.target.memory.code_per_step)

    def _copies(self, segments: Ints) -> Iterator[Cost]:
        """The cost of each batch of calls that `copy_calls` would make."""
        (target, library, _), dtype = self.model, self.source.dtype
        found, own_call, alone = choose_copies(segments, dtype, library)
        tile, repeats = found[:, s.TARGET], found[:, s.REPEATS]
        own_calls = np.count_nonzero(own_call)
        if own_calls:
            for kernel, chosen in (
                (COPY, own_call & (repeats == 1)),
                (STRIDED_COPY, own_call & (repeats > 1)),
            ):
                if chosen.any():
                    yield _calls_cost(tile[chosen], library.select(kernel).on(target, alone[chosen]), target)
        if own_calls < len(found):
            in_table = ~own_call
            size = int(np.bincount(tile, found[:, s.COUNT] * repeats * in_table).max())
            yield self._packing(size * dtype.bytes, int(np.bincount(tile, in_table).max()))

    def _packing(self, size: float, rows: int) -> Cost:
        """The cost of rearranging `size` bytes by some rows of a table."""
        width = self.source.dtype.bytes
        cycles = self.model.one_call(REARRANGE, size=int(size // width), table_rows=rows, element_bytes=width)
        return Cost(cycles, code=rows * TABLE_ROW_BYTES + self.model.target.memory.code_per_step)

    def _exchange(self, received: _Received, packed: bool) -> Iterator[Cost]:
        """The cost of the exchange, and of what its senders do before it."""
        model = self.model
        per_call = model.target.memory.code_per_step
        sent = self._most_sent(received, packed)
        sends = math.ceil(sent / (received.size / received.fragments))
        sending = model.exchange(sent * (received.busy / received.size), sends)
        receiving = model.exchange(float(received.slowest_busy), received.slowest_fragments)
        yield Cost(
            exchange=max(sending, receiving),
            code=SEND_BYTES * sends + RECEIVE_BYTES * received.most_fragments + per_call,
            traffic=max(sent, received.most_size),
            fragments=max(sends, received.most_fragments),
        )
        if packed:
            yield self._packing(sent, sends)._replace(scratch=sent)
        elif self.advances:
            yield Cost(model.one_call(PATCH, sends=sends), code=per_call)

    def _most_sent(self, received: _Received, packed: bool) -> float:
        """The bytes that the busiest sender sends."""
        total = received.size * self.sample.of / len(self.sample.pieces)
        piece = self.source.largest_piece
        if not self.view.repeats:  # it sends its piece once, or more if whole words cover more than is wanted
            return min(total, piece * max(received.size / self._wanted, 1))
        average = total / _sample(first_replica(self.source)).of
        if packed:
            return average
        # Receivers that want the same words share a multicast, so a piece is sent only a few times.
        return max(min(average, 4 * piece), received.most_from_one)

    def _received(self, segments: Ints) -> _Received:
        target = self.model.target
        by_target = segments.take(segments[:, s.TARGET].argsort(kind="stable"), axis=0)
        by_sender = np.zeros(target.tiles, np.int64)
        return _Received(*_tally(by_target, self.source.dtype.bytes, target.exchange.width, by_sender))

    @cached_property
    def _needed(self) -> _Received:
        """The elements that must come from other tiles."""
        source = self.segments[:, s.SOURCE]
        return self._received(self.segments[(source != s.NOWHERE) & (source != self.segments[:, s.TARGET])])

    @cached_property
    def _wanted(self) -> int:
        """The bytes of the sampled pieces that are not fill."""
        has_source = self.segments[:, s.SOURCE] != s.NOWHERE
        return int(self.segments[:, s.COUNT] @ has_source) * self.source.dtype.bytes
