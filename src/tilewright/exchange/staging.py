"""Regroup a finished phase through scratch memory, to see what fewer and longer transfers would gain.

A *route* is a sender with a set of receivers. A staged side lays each route's bytes end to end in
scratch, from an 8-byte boundary, and transfers that are then contiguous at every end are joined. A
transfer that forwards another, and the one that it forwards, stay as they are: the first must read
where the second lands, while the exchange is still running.
"""

from dataclasses import dataclass, replace

import numpy as np

from tilewright.arrays import Array, Bools, Ints, ranks, round_up
from tilewright.exchange.schedule import forwards
from tilewright.jit import jit
from tilewright.program import Phase
from tilewright.target import WORD, Target

SCRATCH_ALIGNMENT = 8

TILE, ADDRESS, OFFSET, BYTES = range(4)
"""A copy, on TILE, between BYTES at ADDRESS and at OFFSET in that side's scratch."""


@dataclass(frozen=True)
class Staged:
    """A phase whose staged ends have offsets into scratch for addresses, and the copies around it."""

    phase: Phase
    from_scratch: Bools  # for each transfer
    to_scratch: Bools  # for each receiver
    gathers: Ints  # before the exchange
    scatters: Ints  # after it

    def placed(self, outboxes: Ints, inboxes: Ints) -> Phase:
        """The phase with each tile's scratch at these addresses."""
        phase = self.phase
        return replace(
            phase,
            src_addr=phase.src_addr + np.where(self.from_scratch, outboxes[phase.src_tile], 0),
            dst_addr=phase.dst_addr + np.where(self.to_scratch, inboxes[phase.dst_tile], 0),
        )


def scratch_bytes(copies: Ints, tiles: int) -> Ints:
    sizes = np.zeros(tiles, np.int64)
    np.maximum.at(sizes, copies[:, TILE], copies[:, OFFSET] + copies[:, BYTES])
    return round_up(sizes, SCRATCH_ALIGNMENT)


def stage(phase: Phase, target: Target, source: bool, destination: bool) -> Staged:
    pinned = np.zeros(len(phase.words), bool)
    forwarders, receives = forwards(phase, target)
    pinned[forwarders] = pinned[phase.transfer[receives]] = True
    phase, route, pinned = _by_route(phase, pinned)
    size, transfer = WORD * phase.words.astype(np.int64), phase.transfer
    from_scratch, to_scratch = ~pinned & source, ~pinned[transfer] & destination

    sources, gathers = _lay_out(phase.src_tile, phase.src_addr, size, route, from_scratch)
    targets, scatters = _lay_out(phase.dst_tile, phase.dst_addr, size[transfer], route[transfer], to_scratch)
    strides = np.where(from_scratch[:, None], 0, phase.src_stride)  # scratch does not advance with a loop
    phase = replace(phase, src_addr=sources, src_stride=strides, dst_addr=targets)

    # Within a route, a receiver's counterpart in the transfer before is one transfer's width earlier.
    earlier = np.maximum(np.arange(len(transfer)) - np.diff(phase.first_receiver)[transfer], 0)
    follows = np.bincount(transfer, targets != (targets + size[transfer])[earlier], len(size)) == 0
    follows[1:] &= (
        (route[1:] == route[:-1])
        & (sources[1:] == (sources + size)[:-1])
        & (np.diff(phase.src_stride, axis=0) == 0).all(axis=1)
    )
    follows[:1] = False
    leads = _leads(follows & (source or destination), phase.words, target.exchange.longest_message)
    kept = leads[transfer]
    sends = [x[leads] for x in (phase.src_tile, phase.src_addr, phase.src_stride)]
    words = np.add.reduceat(phase.words, np.flatnonzero(leads))
    receivers = (np.cumsum(leads) - 1)[transfer][kept], phase.dst_tile[kept], phase.dst_addr[kept]
    joined = Phase(sends[0], sends[1], sends[2], words, phase.start[leads], phase.label[leads], *receivers)
    return Staged(joined, from_scratch[leads], to_scratch[kept], gathers, scatters)


def _by_route(phase: Phase, pinned: Bools) -> tuple[Phase, Ints, Bools]:
    """The phase with each route's transfers together, and each transfer's receivers sorted by tile."""
    receivers = np.lexsort((phase.dst_tile, phase.transfer))
    tiles = phase.dst_tile[receivers].tobytes()
    first = (phase.dst_tile.itemsize * phase.first_receiver).tolist()
    numbers: dict[object, int] = {}
    keys = zip(phase.src_tile.tolist(), first, first[1:], pinned.tolist(), strict=False)
    route = np.array(
        [numbers.setdefault(a if alone else (tile, tiles[a:b]), len(numbers)) for tile, a, b, alone in keys]
    )
    order = np.argsort(route, kind="stable")
    widths = np.diff(phase.first_receiver)[order]
    receivers = receivers[np.repeat(phase.first_receiver[order], widths) + ranks(widths)]
    sends = {
        name: array[order]
        for name, array in phase.arrays.items()
        if name not in ("transfer", "dst_tile", "dst_addr")
    }
    transfer = np.repeat(np.arange(len(order)), widths)
    grouped = Phase(
        **sends, transfer=transfer, dst_tile=phase.dst_tile[receivers], dst_addr=phase.dst_addr[receivers]
    )
    return grouped, route[order], pinned[order]


def _lay_out(tile: Array, address: Array, size: Ints, route: Ints, staged: Bools) -> tuple[Ints, Ints]:
    """The addresses with offsets in place of the staged ones, and the contiguous copies that this takes."""
    chosen = np.flatnonzero(staged)
    chosen = chosen[np.argsort(tile[chosen], kind="stable")]
    copies = np.column_stack([tile, address, np.zeros_like(size), size])[chosen]
    placed = address.astype(np.int64)
    placed[chosen] = copies[:, OFFSET] = _offsets(copies, route[chosen])
    ends = copies + copies[:, [BYTES]] * [0, 1, 1, 0]
    starts = np.flatnonzero(
        np.append(True, (copies[1:, :BYTES] != ends[:-1, :BYTES]).any(axis=1))[: len(copies)]
    )
    runs = copies[starts]
    runs[:, BYTES] = np.add.reduceat(copies[:, BYTES], starts)
    return placed, runs


@jit
def _offsets(copies: Ints, route: Ints) -> Ints:
    offsets = np.zeros(len(copies), np.int64)
    for i in range(1, len(copies)):
        if copies[i, TILE] == copies[i - 1, TILE]:
            alignment = 1 if route[i] == route[i - 1] else SCRATCH_ALIGNMENT
            offsets[i] = -(-(offsets[i - 1] + copies[i - 1, BYTES]) // alignment) * alignment
    return offsets


@jit
def _leads(follows: Bools, words: Array, longest: int) -> Bools:
    """Which transfers start a message, when each that follows joins the one before while there is room."""
    leads, length = np.ones(len(words), np.bool_), 0
    for i in range(len(words)):
        leads[i] = not follows[i] or length + words[i] > longest
        length = words[i] if leads[i] else length + words[i]
    return leads
