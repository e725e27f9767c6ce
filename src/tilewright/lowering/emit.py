"""Turn one superstep's tasks into calls and an exchange, once every buffer has its address.

Two things can be decided only now:

- An *echo* is data that a tile sends to itself (see `SendTask`). If its source and target
  lie in different memory elements, the tile receives it in the exchange. If not, a kernel call copies it.
- In a loop, the address that a tile sends from may advance in each iteration. That address is part of an
  instruction in the tile's exchange row, so a call of the `patch` kernel rewrites it.
"""

from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Array, Bools, Ints
from tilewright.exchange import Scheduler, schedule
from tilewright.graph import Origin
from tilewright.jit import jit
from tilewright.kernels import Library
from tilewright.kernels.copies import PATCH
from tilewright.layout import segments as s
from tilewright.lowering.host_reads import emit_host_read
from tilewright.lowering.placement import Addresses
from tilewright.lowering.schedule import TaskGroup
from tilewright.lowering.tasks import Buffer, CallTask, HostReadTask, HostTensor, OffChipTask, SendTask, Use
from tilewright.program import Batch, Counts, Phase, Port, Site, Superstep, rows
from tilewright.program.checker import check_phase
from tilewright.program.off_chip import OffChip, pieces_of
from tilewright.program.program import RUN
from tilewright.target import WORD, Target

Labels = dict[Origin, int]
"""The number by which a Program's tables refer to each operation of the model."""


@dataclass(frozen=True)
class Emitter:
    """Emits supersteps for one placement of the buffers."""

    target: Target
    addresses: Addresses
    labels: Labels
    library: Library
    scheduler: Scheduler | None  # a user's, in place of ours
    image_starts: dict[Buffer, Ints]  # where each tile's part of some weights is in the image

    def superstep(self, group: TaskGroup, site: Site) -> Superstep:
        """A group's calls and its scheduled exchange. `site.counts` has the counts of the loops around it."""
        receiving = {send: self._receives_echoes(send, site.counts) for send in group.sends}
        batches = []
        for task in group.calls:
            calls = task.calls
            if task.echo_of:
                calls = calls[~self._receives_echoes(task.echo_of, site.counts)[calls["tile"]]]
            batches.append(self._batch(task, calls, len(site.counts)))
        if group.off_chip:
            return Superstep(tuple(batches), off_chip=self._off_chip(group.off_chip, len(site.counts)))
        if not group.sends:
            return Superstep(tuple(batches))
        phase = schedule(self._phase(receiving, len(site.counts)), self.target, site.counts, self.scheduler)
        if group.needs_patch:
            batches.append(self._patches(phase, self.labels[group.sends[0].origin]))
        if self.scheduler:  # an illegal schedule has no rows, so let the checker say which rule it breaks
            check_phase(phase, self.target, site.counts)
        return Superstep(tuple(batches), phase, rows.encode(phase, self.target))

    def _off_chip(self, task: OffChipTask, depth: int) -> OffChip:
        if isinstance(task, HostReadTask):
            starts = self.image_starts[task.weights.buffer]
            return emit_host_read(task, self.addresses, starts, depth, self.labels[task.origin])
        sent, received = (
            pieces_of([(use.buffer.sizes, self.addresses[use.buffer]) for use in uses])
            for uses in (task.reads, task.writes)
        )
        return OffChip(task.peer, sent, received, task.code_bytes.astype(np.int32), self.labels[task.origin])

    def _receives_echoes(self, send: SendTask, counts: Counts) -> Bools:
        """For each tile, whether its echoes' sources and targets share no element, so it may receive them."""
        if send.echoes is None or not send.echo_target:
            return np.zeros(0, bool)
        element = self.target.memory.element
        tile = send.echoes[:, s.TARGET]
        size = send.echoes[:, s.COUNT]
        source = self.addresses[send.source.buffer][tile] + send.echoes[:, s.START]
        last_iteration = np.array(counts, np.int64) - 1
        source_end = source + size + _strides(send.source, tile, len(counts)) @ last_iteration
        target = self.addresses[send.echo_target][tile] + send.echoes[:, s.AT]
        below = element(source_end - 1) < element(target)
        above = element(target + size - 1) < element(source)
        receives: Bools = np.bincount(tile, ~(below | above), self.target.tiles) == 0
        return receives

    def _batch(self, task: CallTask, calls: Array, levels: int) -> Batch:
        """Some calls of a task, with their final addresses and cycles. `levels` loops are around them."""
        calls = calls[np.argsort(calls["tile"], kind="stable")]
        tile, kernel = calls["tile"], task.kernel
        strides = np.zeros((len(calls), len(task.uses), levels), np.int32)
        for slot, use in enumerate(task.uses):
            calls["address"][:, slot] += self.addresses[use.buffer][tile]
            strides[:, slot] = _strides(use, tile, levels)
        calls["stride_bits"][:, : len(task.uses)] = np.bitwise_or.reduce(strides, axis=2)
        calls["cycles"] = kernel.on(self.target, kernel.placed_cycles(calls, self.target.memory))
        return Batch(kernel, calls, strides, self.labels[task.origin])

    def _patches(self, phase: Phase, fallback_label: int) -> Batch:
        """A `patch` call on each tile that has sends whose sources advance."""
        kernel = self.library.select(PATCH)
        tiles, sends = np.unique(phase.src_tile[phase.advancing], return_counts=True)
        calls = kernel.table(tiles, sends=sends)
        calls["cycles"] = kernel.on(self.target, kernel.placed_cycles(calls, self.target.memory))
        strides = np.zeros((len(calls), 0, phase.src_stride.shape[1]), np.int32)
        return Batch(kernel, calls, strides, int(next(iter(phase.label[phase.advancing]), fallback_label)))

    def _phase(self, receiving: dict[SendTask, Bools], levels: int) -> Phase:
        """The exchange's transfers, with no start times yet. Segments with one source become a multicast."""
        parts, transfers = [], 0
        for send, receives in receiving.items():
            segments = send.segments
            targets = self.addresses[send.target][segments[:, s.TARGET]]
            if send.echoes is not None and send.echo_target:
                echoes = send.echoes[receives[send.echoes[:, s.TARGET]]]
                segments = np.concatenate([segments, echoes])
                targets = np.concatenate([targets, self.addresses[send.echo_target][echoes[:, s.TARGET]]])
            first, transfer = _multicasts(segments)
            order = np.argsort(transfer, kind="stable")
            sender, receiver = segments[first, s.SOURCE], segments[order, s.TARGET]
            parts.append(
                {
                    "src_tile": sender,
                    "src_addr": self.addresses[send.source.buffer][sender] + segments[first, s.START],
                    "src_stride": _strides(send.source, sender, levels),
                    "words": segments[first, s.COUNT] // WORD,
                    "start": np.zeros_like(sender),
                    "label": np.full_like(sender, self.labels[send.origin]),
                    "transfer": transfers + transfer[order],
                    "dst_tile": receiver,
                    "dst_addr": targets[order] + segments[order, s.AT],
                }
            )
            transfers += len(first)
        return Phase(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _strides(use: Use, tiles: Array, levels: int) -> Ints:
    """`[tile, level]`: the bytes by which an address advances in each iteration of each loop."""
    strides = np.zeros((len(tiles), levels), np.int64)
    for level, by_tile in use.strides.items():
        strides[:, level] = by_tile[tiles]
    return strides


def _multicasts(segments: Ints) -> tuple[Ints, Ints]:
    """Group segments that send the same bytes of the same tile into one transfer.

    Return the index of each transfer's first segment, and the number of each segment's transfer.
    """
    sources = (segments[:, s.SOURCE] << 48) + (segments[:, s.START] << 24) + segments[:, s.COUNT]
    receivers = segments[:, s.TARGET].copy()
    order = np.argsort(sources, kind="stable")
    leaders = _leaders(sources, receivers, order, int(receivers.max(initial=0)) + 1)
    leading = leaders == np.arange(len(leaders))
    return np.flatnonzero(leading), (np.cumsum(leading) - 1)[leaders]


@jit
def _leaders(sources: Ints, receivers: Ints, order: Ints, tiles: int) -> Ints:
    """For each segment, the first segment of its transfer. `order` sorts the segments by `sources`.

    A transfer reaches a tile only once, so a tile's n-th request for a source joins its n-th transfer.
    """
    leaders, firsts = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    wanted, times = np.empty(tiles, np.int64), np.empty(tiles, np.int64)
    for tile in range(tiles):
        wanted[tile] = -1
    transfers = 0
    for rank, i in enumerate(order):
        if rank == 0 or sources[i] != sources[order[rank - 1]]:
            transfers = 0
        tile = receivers[i]
        times[tile] = times[tile] + 1 if wanted[tile] == sources[i] else 0
        wanted[tile] = sources[i]
        if times[tile] == transfers:
            firsts[transfers] = i
            transfers += 1
        leaders[i] = firsts[times[tile]]
    return leaders


def port_of(name: str, tensor: HostTensor, addresses: Addresses) -> Port:
    """Where the host finds each element of an input or an output."""
    value, buffer, segments = tensor
    runs, tile = np.zeros(len(segments), RUN), segments[:, s.TARGET]
    runs["tile"] = tile
    runs["address"] = addresses[buffer][tile] + segments[:, s.AT] * value.dtype.bytes
    runs["count"] = segments[:, s.COUNT]
    runs["step"] = segments[:, s.STEP]
    runs["start"] = np.where(segments[:, s.SOURCE] == s.NOWHERE, -1, segments[:, s.START])
    return Port(name, value.shape, value.dtype, runs)
