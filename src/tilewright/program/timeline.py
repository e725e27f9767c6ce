"""When things happen. Time does not depend on values, so it follows from the Program alone.

Every tile runs its calls; the barrier releases when the last arrives; and a tile goes on after the
barrier's own cycles and its row. The *critical path* follows the last tile to arrive at each barrier.

A link phase counts here only as a barrier. The wait for other chips and the time on the links depend on the
whole system, so `system_timeline.py` adds them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.kernels import Evidence
from tilewright.program.loop_cycles import LoopCycles
from tilewright.program.program import Executable, Superstep
from tilewright.target import Target


class Lap(NamedTuple):
    """One run of a superstep. Times are for each tile."""

    number: int
    begins: Ints
    calls_begin: Ints  # after the code of any loop whose iteration begins here
    arrives: Ints  # when its calls end
    leaves: Ints  # when its row ends; the same if there is no exchange


class Spans(NamedTuple):
    """When each of a batch's calls runs. `kernel` is their name in the price list."""

    kernel: str
    label: int
    tile: Ints
    start: Ints
    end: Ints

    def where(self, chosen: Bools) -> "Spans":
        return self._replace(tile=self.tile[chosen], start=self.start[chosen], end=self.end[chosen])


@dataclass(frozen=True)
class Timing:
    """Simulated cycles on the critical path."""

    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    evidence: dict[str, float]  # the shares of `compute_cycles` that each kind of price stands for

    @property
    def cycles(self) -> int:
        return self.compute_cycles + self.exchange_cycles + self.sync_cycles


def _work(superstep: Superstep, target: Target) -> Ints:
    """The cycles of each tile's calls, with a row for each kind of evidence."""
    work = np.zeros((len(Evidence), target.tiles), np.int64)
    for batch in superstep.batches:
        cycles = np.bincount(batch.calls["tile"], batch.calls["cycles"], target.tiles)
        work[list(Evidence).index(batch.kernel.evidence_on(target))] += cycles.astype(np.int64)
    return work


def _after_barrier(superstep: Superstep, target: Target) -> Ints | None:
    """Each tile's cycles after the superstep's barrier, or None if it has none."""
    if superstep.exchange:
        return superstep.exchange.row_ends(target)
    if read := superstep.host_read:
        return np.full(target.tiles, read.fragments.cycles(target))
    return np.zeros(target.tiles, np.int64) if superstep.off_chip else None


def laps(program: Executable) -> Iterator[Lap]:
    target = program.target
    steps = program.entry.supersteps
    work = [_work(step, target).sum(axis=0) for step in steps]
    rows = [_after_barrier(step, target) for step in steps]
    clock = np.zeros(target.tiles, np.int64)
    loops = LoopCycles(program)
    for site, iteration in program.numbering.runs():
        number = site.number
        calls_begin, row = clock + loops.before(site, iteration), rows[number]
        arrives = calls_begin + work[number]
        leaves = arrives if row is None else arrives.max() + target.barrier + row
        yield Lap(number, clock, calls_begin, arrives, leaves)
        clock = leaves


def call_spans(program: Executable, superstep: Superstep, begins: Ints) -> Iterator[Spans]:
    """A tile runs its calls back to back, batch after batch."""
    clock = begins.copy()
    for batch in superstep.batches:
        tile, cycles = (batch.calls[name].astype(np.int64) for name in ("tile", "cycles"))
        before = cycles.cumsum() - cycles
        start = clock[tile] + before - before[np.searchsorted(tile, tile)]
        np.add.at(clock, tile, cycles)
        names = batch.kernel.labels(batch.calls, program.target.memory)
        for name in dict.fromkeys(names):
            yield Spans(name, batch.label, tile, start, start + cycles).where(np.array(names) == name)


def critical_runs(program: Executable) -> Ints:
    """`[superstep, tile]`: how many of the superstep's runs have the tile's calls on the critical path."""
    barriers = [step.has_barrier for step in program.entry.supersteps]
    runs = np.zeros((len(barriers), program.target.tiles), np.int64)
    since_barrier, last_tile = [], 0
    for lap in laps(program):
        since_barrier.append(lap.number)
        last_tile = int(lap.arrives.argmax())
        if barriers[lap.number]:
            np.add.at(runs[:, last_tile], since_barrier, 1)
            since_barrier = []
    np.add.at(runs[:, last_tile], np.array(since_barrier, np.int64), 1)
    return runs


class Stretch(NamedTuple):
    """The critical path of a chip's work from one link phase to the next, without their own barriers."""

    compute: Ints  # for each kind of evidence
    exchange_cycles: int
    sync_cycles: int
    stream_cycles: int = 0  # the part of `exchange_cycles` in which it reads weights from the host

    @property
    def cycles(self) -> int:
        return int(self.compute.sum()) + self.exchange_cycles + self.sync_cycles


def stretches(program: Executable) -> Iterator[Stretch]:
    """A chip's stretches: one before each link phase that it enters, and one after the last."""
    target = program.target
    steps = program.entry.supersteps
    work = [_work(step, target) for step in steps]
    critical = np.zeros(len(Evidence), np.int64)
    since_barrier = np.zeros((len(Evidence), target.tiles), np.int64)
    clock = np.zeros(target.tiles, np.int64)
    began = sync = streaming = 0

    def ending_at(end: int) -> Stretch:
        """All the time that is neither computing nor a barrier is that of exchanges."""
        return Stretch(critical, end - began - int(critical.sum()) - sync, sync, streaming)

    for lap in laps(program):
        since_barrier += work[lap.number]
        since_barrier[list(Evidence).index(Evidence.EMULATED)] += lap.calls_begin - lap.begins
        clock = lap.leaves
        if not steps[lap.number].has_barrier:
            continue
        critical += since_barrier[:, lap.arrives.argmax()]
        since_barrier[:] = 0
        if steps[lap.number].link:
            yield ending_at(int(lap.arrives.max()))
            critical = np.zeros_like(critical)
            began = int(clock.max())
            sync = streaming = 0
        else:
            sync += target.barrier
        if steps[lap.number].host_read:
            streaming += int(clock.max() - lap.arrives.max()) - target.barrier
    critical += since_barrier[:, clock.argmax()]
    yield ending_at(int(clock.max()))


def timing_of(path: Sequence[Stretch]) -> Timing:
    """The time of some stretches that follow one another."""
    critical = np.sum([stretch.compute for stretch in path], axis=0)
    compute = int(critical.sum())
    shares = {
        str(kind): int(cycles) / max(compute, 1) for kind, cycles in zip(Evidence, critical, strict=True)
    }
    return Timing(compute, sum(x.exchange_cycles for x in path), sum(x.sync_cycles for x in path), shares)


def timing(program: Executable) -> Timing:
    """A chip's own time, in which each link phase is only a barrier."""
    path = list(stretches(program))
    own = timing_of(path)
    return replace(own, sync_cycles=own.sync_cycles + (len(path) - 1) * program.target.barrier)
