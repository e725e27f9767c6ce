"""The time and the code of transfers with other chips and with the host.

    link phase = barrier + latency + a hop's time × (hops of the longest route - 1)
               + max(most bytes over one edge / its rate, most bytes in or out of one context / its rate)

    host       = latency
               + max(bytes read / their rate + bytes written / theirs, that of the busiest context)

Each formula takes a *load*, which is made from a table of transfers or, for an estimate, from byte counts.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tilewright.arrays import Array, Ints, ceil_div, round_up
from tilewright.target.chip import Target
from tilewright.target.system import ALIGNMENT, Edge

LINK_NOTE = "The time of links is extrapolated from other Graphcore machines, and is good to about 25%."
HOST_NOTE = "The time of the host's transfers is extrapolated from other Graphcore machines."


class LinkLoad(NamedTuple):
    """What one link phase asks of the links. Phases that overlap in time add up their `edges`."""

    edges: Mapping[Edge, int]  # bytes
    hops: int  # of the longest route
    context_bytes: int  # the most in or out of one context of one chip


class HostLoad(NamedTuple):
    """What one chip's transfer asks of the host."""

    read: int  # bytes
    written: int
    context_bytes: int  # the most in or out of one context


def link_load(
    target: Target,
    chips: int,
    sources: Array,
    source_tiles: Array,
    destinations: Array,
    destination_tiles: Array,
    sizes: Array,
) -> LinkLoad:
    """The load of a table of fragments, each from a tile of one chip to a tile of another.

    A fragment between two tiles of one chip counts on their contexts, and on no edge.
    """
    sizes = round_up(np.asarray(sizes, np.int64), ALIGNMENT)
    totals = np.bincount(np.asarray(sources, np.int64) * chips + destinations, sizes)
    pairs = [(pair // chips, pair % chips, int(totals[pair])) for pair in np.flatnonzero(totals).tolist()]
    sent = _busiest_context(target, source_tiles, sizes, sources)
    received = _busiest_context(target, destination_tiles, sizes, destinations)
    return _routed(target, chips, pairs, max(sent, received))


def even_link_load(target: Target, chips: int, messages: Iterable[tuple[int, int, int]]) -> LinkLoad:
    """An estimate from each message's source, destination and bytes, spread evenly over the tiles."""
    messages = list(messages)
    sent, received = Counter[int](), Counter[int]()
    for source, destination, size in messages:
        sent[source] += size
        received[destination] += size
    most = max([*sent.values(), *received.values()], default=0)
    return _routed(target, chips, messages, _even_share(target, most))


def _routed(target: Target, chips: int, messages: list[tuple[int, int, int]], context_bytes: int) -> LinkLoad:
    edges, hops = Counter[Edge](), 0
    for source, destination, size in messages:
        route = target.links.route(source, destination, chips)
        hops = max(hops, len(route))
        for edge in route:
            edges[edge] += size
    return LinkLoad(dict(edges), hops, context_bytes)


def link_cycles(target: Target, load: LinkLoad, overlapping: Iterable[LinkLoad] = ()) -> int:
    """A link phase, with its barrier. `overlapping` phases add their bytes to the edges that it uses."""
    links, others = target.links, list(overlapping)
    totals = [size + sum(other.edges.get(edge, 0) for other in others) for edge, size in load.edges.items()]
    edge_seconds = max(totals, default=0) / (links.gb_per_second * 1e9)
    latency_us = links.latency_us + links.hop_us * max(load.hops - 1, 0)
    return target.barrier + _cycles(target, latency_us, edge_seconds, load.context_bytes)


def host_load(
    target: Target, read_tiles: Array, read_sizes: Array, written_tiles: Array, written_sizes: Array
) -> HostLoad:
    """The load of the bytes that tiles read from the host, and of those that they write to it."""
    read = _busiest_context(target, read_tiles, read_sizes)
    written = _busiest_context(target, written_tiles, written_sizes)
    return HostLoad(int(np.sum(read_sizes)), int(np.sum(written_sizes)), max(read, written))


def even_host_load(target: Target, read: int, written: int = 0) -> HostLoad:
    """An estimate from byte counts, spread evenly over the tiles."""
    return HostLoad(read, written, _even_share(target, max(read, written)))


def host_cycles(target: Target, load: HostLoad, overlapping: Iterable[HostLoad] = ()) -> int:
    """One transfer with the host. `overlapping` are those of the other chips in the same machine."""
    host = target.host
    seconds = (load.read / host.read_gb_per_second + load.written / host.write_gb_per_second) / 1e9
    if host.machine_chips > 1:
        together = sum(each.read + each.written for each in (load, *overlapping))
        seconds = max(seconds, together / (host.machine_gb_per_second * 1e9))
    return _cycles(target, host.latency_us, seconds, load.context_bytes)


def sharing_the_host(target: Target, chips: int) -> Target:
    """The target as each of some chips in one machine sees it, while they all read from the host."""
    host = target.host
    rate = min(host.read_gb_per_second, host.machine_gb_per_second / chips)
    return replace(target, host=replace(host, read_gb_per_second=rate)) if chips > 1 else target


def packet_code_bytes(target: Target, sizes: Array, from_host: bool = False) -> Ints:
    """The code and headers that each fragment needs on its tile."""
    packet = target.host.read_packet_bytes if from_host else target.contexts.packet_bytes
    return ceil_div(np.asarray(sizes, np.int64), packet) * target.contexts.packet_code_bytes


def _cycles(target: Target, latency_us: float, seconds: float, context_bytes: int) -> int:
    moving = max(seconds * target.clock_hz, context_bytes / target.contexts.bytes_per_cycle)
    exact = latency_us * target.clock_hz / 1e6 + moving
    return math.ceil(round(exact, 6))  # so that a rounding error never adds a cycle


def _busiest_context(target: Target, tiles: Array, sizes: Array, chips: Array | int = 0) -> int:
    contexts = np.asarray(chips, np.int64) * target.contexts.count + target.contexts.of(tiles)
    return int(np.bincount(contexts, sizes).max(initial=0))


def _even_share(target: Target, size: int) -> int:
    """The busiest context's part of bytes that are spread evenly over the tiles in use."""
    most_tiles = int(np.bincount(target.contexts.of(np.arange(target.tiles))).max())
    return ceil_div(size * most_tiles, target.tiles)
