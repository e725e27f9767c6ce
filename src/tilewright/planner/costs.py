"""The cost model: what a step costs its slowest tile.

A kernel's cost is exact, since it is the price of the very calls that lowering will make. A move has a
*bound*, which is quick to find and is used to give up early, and an *estimate*. The estimate routes the
move as lowering will, but only to a sample of its target's pieces. The receivers' side is read from that
sample, and the senders' side follows from how many bytes there are to send.

The bound, the estimate and the formulas that rank grids all price an exchange with `CostModel.exchange`.
"""

from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.kernels import PUBLISHED, Calls, Kernel, Library
from tilewright.kernels.copies import FILL, LONG_WORD, PATCH, REARRANGE, TABLE_ROW_BYTES, Rearrange
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.partials import trace_partials
from tilewright.layout.route import Endpoint, Staging, Transport, route
from tilewright.layout.trace import first_replica, trace
from tilewright.planner.calls import compute_calls, copy_calls, fill_calls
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
        return _sample_move(self, source, view, destination, partial, advances).cost(staging)

    def partials(self, source: Layout, destination: Layout) -> Cost:
        """The estimate for bringing each tile its slice of the other tiles' partial sums."""
        return _partials_cost(self, source, destination)


def _largest(tiles: Ints, amounts: Array | None = None) -> float:
    """The most that one tile has."""
    return float(np.bincount(tiles, amounts).max(initial=0))


def _calls_cost(kernel: Kernel, calls: Calls, target: Target) -> Cost:
    code = _largest(calls["tile"]) * target.memory.code_per_step
    if isinstance(kernel, Rearrange):
        code += kernel.sizes(calls)["table_rows"].max() * TABLE_ROW_BYTES
    return Cost(compute=_largest(calls["tile"], kernel.on(target, kernel.cycles(calls))), code=code)


@lru_cache(maxsize=16384)
def _compute_cost(kernel: Kernel, layouts: tuple[Layout, ...], target: Target) -> Cost:
    return _calls_cost(kernel, compute_calls(kernel, layouts, 1), target)


def _sample(layout: Layout) -> Ints:
    """The largest piece, and a few from all over. Steps of the golden ratio avoid any grid's period."""
    if len(layout.pieces) <= SAMPLES:
        return layout.pieces
    golden = (np.arange(1, SAMPLES) * 0.618034 % 1 * len(layout.pieces)).astype(np.int64)
    return layout.pieces.take(np.unique([layout.piece_sizes.argmax(), *golden]), axis=0)


@lru_cache(maxsize=16384)
def _partials_cost(model: CostModel, source: Layout, destination: Layout) -> Cost:
    pieces = _sample(destination)
    segments = trace_partials(source, destination, pieces)
    move = _SampledMove(model, source, View.identity(source.size), destination, segments, len(pieces))
    return move.cost(Staging.NONE)


def _sample_move(
    model: CostModel, source: Layout, view: View, destination: Layout, partial: bool, advances: bool
) -> "_SampledMove":
    pieces = _sample(first_replica(destination))
    segments = trace(source, view, destination, pieces)
    if partial and (segments[:, s.SOURCE] == s.NOWHERE).all():  # the sample missed all that it writes
        segments = trace(source, view, destination)
        pieces = first_replica(destination).pieces
    return _SampledMove(model, source, view, destination, segments, len(pieces), partial, advances)


@lru_cache(maxsize=65536)
def _move_costs(
    model: CostModel, source: Layout, view: View, destination: Layout, partial: bool, advances: bool
) -> dict[Staging, Cost]:
    move = _sample_move(model, source, view, destination, partial, advances)
    direct = move.cost(Staging.NONE)
    fragmented = _largest(move.segments[:, s.TARGET]) > MANY_FRAGMENTS or direct.code > MUCH_CODE
    stagings = []
    if direct.exchange and (fragmented or view.repeats):
        stagings = [Staging.DESTINATION, Staging.SOURCE, Staging.BOTH]
    elif direct.scratch:
        stagings = [Staging.SOURCE]
    return {Staging.NONE: direct} | {staging: move.cost(staging) for staging in stagings}


class _SampledMove(NamedTuple):
    """A move, with the segments of a few of its destination's pieces."""

    model: CostModel
    source: Layout
    view: View
    destination: Layout
    segments: Ints
    sampled: int  # how many pieces
    partial: bool = False
    advances: bool = False

    def cost(self, staging: Staging) -> Cost:
        dtype, (target, library) = self.destination.dtype, self.model
        found = route(self.segments, self.destination, staging, replicas=1)
        parts = []
        if len(found.unsourced) and not self.partial:
            parts.append(_calls_cost(library.select(FILL), fill_calls(found.unsourced, dtype, 0), target))
        for step in found.steps:
            # The sample says nothing of how much a sender packs, so `_exchange` prices that.
            if step.transport is Transport.LOCAL and step.end is not Endpoint.OUTBOX:
                copies = copy_calls(step.segments, dtype, library)
                parts += [_calls_cost(kernel, calls, target) for kernel, calls, _ in copies]
            if step.end is Endpoint.INBOX:
                inbox = (step.segments[:, s.AT] + step.segments[:, s.COUNT]).max()
                parts.append(Cost(scratch=inbox * dtype.bytes))
        if remote := [step.segments for step in found.steps if step.transport is not Transport.LOCAL]:
            parts += self._exchange(np.concatenate(remote), Staging.SOURCE in staging)
        return Cost(*map(sum, zip(*parts, strict=True)))

    def _exchange(self, received: Ints, packed: bool) -> list[Cost]:
        """The exchange, and what its senders do before it. `received` are the sampled pieces' transfers."""
        model, width = self.model, self.source.dtype.bytes
        per_call = model.target.memory.code_per_step
        sizes = received[:, s.COUNT] * width
        sent = self._most_sent(received, sizes, packed)
        sends, receives = np.ceil(sent / sizes.mean()), _largest(received[:, s.TARGET])
        # A transfer takes whole cycles, so on a wide exchange a short one is as slow as a longer one.
        slots = model.target.exchange.cycles(sizes // WORD) * model.target.exchange.width
        sending = model.exchange(sent * (slots.sum() / sizes.sum()), sends)
        tiles = received[:, s.TARGET]
        receiving = model.exchange(np.bincount(tiles, slots), np.bincount(tiles)).max()
        costs = [
            Cost(
                exchange=max(sending, receiving),
                code=SEND_BYTES * sends + RECEIVE_BYTES * receives + per_call,
                traffic=max(sent, _largest(tiles, sizes)),
                fragments=max(sends, receives),
            )
        ]
        if packed:
            size, rows, element = np.array([[sent // width], [sends], [width]], np.int64)
            cycles = model.call(REARRANGE, size=size, table_rows=rows, element_bytes=element)[0]
            costs.append(Cost(cycles, code=sends * TABLE_ROW_BYTES + per_call, scratch=sent))
        elif self.advances:
            costs.append(Cost(model.call(PATCH, sends=np.array([sends], np.int64))[0], code=per_call))
        return costs

    def _most_sent(self, received: Ints, sizes: Ints, packed: bool) -> float:
        """The bytes that the busiest sender sends."""
        total = sizes.sum() * len(first_replica(self.destination).pieces) / self.sampled
        piece = self.source.largest_piece
        if not self.view.repeats:  # it sends its piece once, or more if whole words cover more than is wanted
            sourced = self.segments[self.segments[:, s.SOURCE] != s.NOWHERE]
            wanted = sourced[:, s.COUNT].sum() * self.source.dtype.bytes
            return float(min(total, piece * max(sizes.sum() / wanted, 1)))
        average = total / len(first_replica(self.source).pieces)
        if packed:
            return float(average)
        # Receivers that want the same words share a multicast, so a piece is sent only a few times.
        pairs = received[:, s.SOURCE] * self.model.target.tiles + received[:, s.TARGET]
        return float(max(min(average, 4 * piece), _largest(np.unique(pairs, return_inverse=True)[1], sizes)))
