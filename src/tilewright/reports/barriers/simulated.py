"""A Program's barrier records, read off its timeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tilewright.program import Executable, Phase, Superstep
from tilewright.program.regions import LoopSite, sites_in
from tilewright.program.timeline import Lap, Spans, call_spans, laps
from tilewright.progress import track
from tilewright.reports.barriers.records import (
    FIRST_PHASE,
    Barrier,
    Calls,
    Exchange,
    OuterLoop,
    Parts,
    Traffic,
    derive,
)
from tilewright.target import WORD, Target, fabric


def simulated_barriers(program: Executable) -> list[Barrier]:
    """A record for each superstep, in time order. Their totals add up to the Program's cycles."""
    places = list(program.supersteps())
    firsts: dict[int, tuple[Lap, int]] = {}
    last_exit = 0
    for lap in laps(program):
        firsts.setdefault(lap.number, (lap, last_exit))
        if places[lap.number][1].has_barrier:
            last_exit = int(lap.leaves.max())
    totals = [Parts() for _ in places]
    overlaps = [0] * len(places)
    for number, parts, overlap in lap_cycles(program):
        totals[number] += parts
        overlaps[number] += overlap
    loops = [item for item in program.numbering.tree if isinstance(item, LoopSite)]
    outer_loops = {
        site.number: OuterLoop(number, loop.iterations)
        for number, loop in enumerate(loops)
        for site in sites_in(loop.body)
    }
    records: list[Barrier] = []
    for number, (site, step) in enumerate(track("Reading the timeline", places)):
        lap, previous_exit = firsts[number]
        phase = FIRST_PHASE + sum(bool(x.exchange) for x in records)
        record = _record(program, step, lap, site.section, phase)
        record.iterations = site.runs
        record.outer_loop = outer_loops.get(number)
        record.total_cycles = totals[number]
        record.overlap_cycles = overlaps[number]
        records.append(derive(record, previous_exit))
    return records


class LapCycles(NamedTuple):
    """One run of a superstep."""

    number: int
    parts: Parts
    overlap: int  # the end of its exchange, in which the next tile to be last is already computing


def lap_cycles(program: Executable) -> list[LapCycles]:
    """Each run of a superstep, in time order. A loop's own cycles count as compute."""
    steps = program.entry.supersteps
    runs: list[LapCycles] = []
    latest, exits = 0, np.zeros(program.target.tiles, np.int64)  # the run with the latest exchange
    for lap in laps(program):
        began, entry, done = (int(times.max()) for times in (lap.begins, lap.arrives, lap.leaves))
        barrier = program.target.barrier if steps[lap.number].has_barrier else 0
        runs.append(LapCycles(lap.number, Parts(entry - began, done - entry - barrier, barrier), 0))
        # Several supersteps may pass before the next barrier, and the last of them decides who is late.
        runs[latest] = runs[latest]._replace(overlap=int(exits.max() - exits[lap.arrives.argmax()]))
        if steps[lap.number].has_barrier:
            latest, exits = len(runs) - 1, lap.leaves
    return runs


def _record(program: Executable, step: Superstep, lap: Lap, epoch: int, phase: int) -> Barrier:
    """A record with only the fields that `derive` cannot work out."""
    spans, late = list(call_spans(program, step, lap.calls_begin)), int(lap.arrives.argmax())
    entry, done = int(lap.arrives.max()), int(lap.leaves.max())
    record = Barrier(
        epoch=epoch,
        next_exchange_phase=None,
        start=entry,
        end=entry,
        span_cycles=0,
        work_cycles=0,
        active_tiles=len({tile for span in spans for tile in span.tile.tolist()}),
        occupancy=0.0,
        exposed_preparation_cycles=None,
        kernels=_grouped(program, spans),
        exchange=None,
        exchange_occupancy=None,
        late_tile_kernels=[],
        unattributed_before_barrier_cycles=0,
        simulated=True,
        chip_tiles=program.target.tiles,
        superstep=lap.number,
    )
    if step.has_barrier:
        scheduled = done - entry - program.target.barrier
        record.exchange = Exchange(
            epoch=epoch,
            phase=phase,
            first_entry=int(lap.arrives.min()),
            last_entry=entry,
            last_exit=done,
            last_arriving_tile=int(fabric.physical_ids()[late]),
            arrival_spread_cycles=0,
            after_last_arrival_cycles=0,
            scheduled_event_cycles=scheduled,
            operations=list(_traffic(program, step)),
            peer=str(step.off_chip.peer) if step.off_chip else None,
        )
        if step.exchange:
            busy = _busy_cycles(step.exchange, program.target)
            record.exchange_occupancy = busy / max(program.target.tiles * scheduled, 1)
        record.late_tile_kernels = _grouped(program, (span.where(span.tile == late) for span in spans))
    return record


def _grouped(program: Executable, spans: Iterable[Spans]) -> list[Calls]:
    """Calls by operation and kernel, most work first. A group's source line is that of its largest part."""
    groups: dict[tuple[str, str], list[Spans]] = defaultdict(list)
    for span in spans:
        if len(span.tile):
            groups[program.labels[span.label][0], span.kernel].append(span)
    listed = []
    for (operation, kernel), parts in groups.items():
        tile, start, end = np.concatenate([(x.tile, x.start, x.end) for x in parts], axis=1)
        figures = (len(tile), len(np.unique(tile)), (end - start).sum(), (end - start).max())
        samples, tiles, work, longest = map(int, figures)
        source = program.labels[max(parts, key=lambda x: int((x.end - x.start).sum())).label][1]
        listed.append(
            Calls(operation, kernel, samples, tiles, work, longest, int(start.min()), int(end.max()), source)
        )
    return sorted(listed, key=lambda calls: -calls.work_cycles)


def _traffic(program: Executable, step: Superstep) -> Iterator[Traffic]:
    if outside := step.off_chip:
        size = int(outside.sent["size"].sum() + outside.received["size"].sum())
        yield Traffic(*program.labels[outside.label], size // WORD)
    if not (phase := step.exchange):
        return
    words = np.bincount(phase.label[phase.transfer], phase.words[phase.transfer]).astype(np.int64)
    for label in np.argsort(-words, kind="stable")[: np.count_nonzero(words)]:
        operation, source = program.labels[label]
        yield Traffic(operation, source, int(words[label]))


def _busy_cycles(phase: Phase, target: Target) -> int:
    """Tile-cycles spent sending or receiving. With the tiles' times laid end to end, it is one union."""
    lands, cycles = phase.landings(target), phase.durations(target)
    tiles = np.concatenate([phase.src_tile, phase.dst_tile]).astype(np.int64)
    starts = (tiles << 32) + np.concatenate([phase.start, lands])
    ends = np.sort(starts + np.concatenate([cycles, cycles[phase.transfer]]))
    return int((ends - np.maximum(np.sort(starts), np.append(0, ends[:-1]))).sum())
