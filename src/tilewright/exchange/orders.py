"""Orders in which to book a phase's transfers. No one order suits every kind of traffic.

rotated     by destination - source, which is perfect for an all-to-all
halved      one half of the tiles to the other, then back, and so on within each half: few turns
            between sending and receiving, for tiles that cannot do both at once (R4)
chained     along the chains in which each receiver is the next sender: for the same tiles, if they
            have only a few long transfers
shuffled    longest first, and otherwise at random: best for many short fragments
queued      each tile takes what it can start soonest: best for irregular long transfers
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.program import Phase

SHORT = 24
"""Words. Below this mean length, first fit fills gaps well enough without choosing between transfers."""
FEW = 4
"""Transfers for each tile, up to which following their chains is worth trying."""


class Order(NamedTuple):
    transfers: Ints
    queues: str = ""  # "sender" or "receiver" for a queue on each such tile, or "" to keep to the order


def _sorted(transfers: Ints, *keys: Array) -> Ints:
    """The transfers sorted by the first key, and then by the next."""
    if len(keys) == 1:  # sorting numbers is several times as fast as a stable `argsort`
        packed = keys[0].astype(np.int64) << 32 | np.arange(len(transfers))
        order: Ints = np.sort(packed) & 0xFFFFFFFF
        return transfers[order]
    return transfers[np.lexsort(keys[::-1])]


def _lots(count: int) -> Ints:
    return np.random.default_rng(0).integers(2**16, size=count)


def multicast_orders(phase: Phase) -> Iterator[Ints]:
    """Orders for the multicasts: widest first, since they need many tiles free at once, and then others."""
    widths = np.diff(phase.first_receiver)
    wide = np.flatnonzero(widths > 1)
    yield _sorted(wide, -widths[wide])
    if len(wide):
        landing = np.minimum.reduceat(phase.dst_addr, phase.first_receiver[:-1])[wide]
        span = np.maximum.reduceat(phase.dst_tile, phase.first_receiver[:-1])
        span -= np.minimum.reduceat(phase.dst_tile, phase.first_receiver[:-1])
        yield _sorted(wide, -widths[wide], landing, phase.src_tile[wide])
        yield _sorted(wide, -np.log2(span[wide]).astype(np.int64), phase.src_tile[wide])
        yield _sorted(wide, -phase.words[wide] * widths[wide], _lots(len(wide)))


def single_orders(phase: Phase, tiles: int, half_duplex: bool) -> Iterator[Order]:
    """Orders for the transfers with one receiver, the likeliest first."""
    single = np.flatnonzero(np.diff(phase.first_receiver) == 1)
    if not len(single):
        yield Order(single)
        return
    ends = {"sender": phase.src_tile[single], "receiver": phase.dst_tile[phase.first_receiver[single]]}
    source = ends["sender"]
    destination = ends["receiver"]
    words = phase.words[single]
    rotation, lots = (destination - source) % tiles, _lots(len(single))
    busier, idler = sorted(ends, key=lambda side: -np.bincount(ends[side], words).max())

    def halved() -> Order:
        differing = source ^ destination
        return Order(_sorted(single, -np.log2(differing).astype(np.int64), source > destination, differing))

    def shuffled() -> Order:
        return Order(_sorted(single, lots - (np.log2(words).astype(np.int64) << 16)))

    def rotated() -> Order:
        return Order(_sorted(single, rotation))

    def queued(side: str, key: Array) -> Order:
        return Order(_sorted(single, (ends[side].astype(np.int64) << 16) + key), side)

    first, second = (shuffled, rotated) if words.mean() < SHORT else (rotated, shuffled)
    if half_duplex:
        yield halved()
    if half_duplex and len(single) <= FEW * tiles:
        yield Order(single[_along_chains(source.tolist(), destination.tolist())])
    yield first()
    yield second()
    yield queued("receiver", lots)
    yield queued("sender", lots)
    if not half_duplex:
        yield halved()
    yield queued(busier, rotation)
    yield queued(idler, rotation)


def _along_chains(sources: list[int], destinations: list[int]) -> list[int]:
    """Transfers in chains, each followed by one that its receiver sends.

    First fit then puts a chain's transfers in two turns, alternately. A ring of odd length needs a third
    turn. Its first three transfers go in reverse, so that their latencies overlap instead of adding up.
    """
    unbooked: dict[int, list[int]] = defaultdict(list)
    for transfer, tile in enumerate(sources):
        unbooked[tile].append(transfer)
    order: list[int] = []
    received = Counter(destinations)
    for first in sorted(unbooked, key=lambda tile: received[tile] - len(unbooked[tile])):  # open chains first
        while unbooked[first]:
            chain = [unbooked[first].pop()]
            while (tile := destinations[chain[-1]]) != first and unbooked.get(tile):
                chain.append(unbooked[tile].pop())
            if tile == first and len(chain) % 2:
                chain[:3] = reversed(chain[:3])
            order += chain
    return order


def latest_first(order: Order, ends: Array) -> Order:
    """What ended last in a schedule is booked first in the next, which squeezes out many gaps."""
    return Order(_sorted(order.transfers, -ends[order.transfers]))
