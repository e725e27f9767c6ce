"""The largest losses at barriers, in plain words. They need only the records, so a measured run has them too.

A superstep *loses* the cycles by which the last tile's work exceeds the mean over the chip, as far as they
were exposed. Each of that tile's kernels is blamed in proportion to its own excess over the mean.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tilewright.reports.barriers.records import Barrier, Calls, Exchange

FEW = 0.02
"""A kernel on at most this share of the tiles is a *straggler*."""
LISTED = 7
"""Losses of each of those two kinds."""


class Loss(Struct):
    superstep: int | None
    operation: str
    kernel: str
    tile: int
    straggler: bool
    held_tiles: int
    held_cycles: int  # in one iteration
    cycles: int  # that an even spread would save, over all the iterations
    sentence: str


def largest_losses(records: Sequence[Barrier]) -> list[Loss]:
    """The largest first. Stragglers are small but the easiest to cure, so they have places of their own."""
    losses = sorted((loss for record in records for loss in _losses(record)), key=lambda x: -x.cycles)
    stragglers = [loss for loss in losses if loss.straggler]
    others = [loss for loss in losses if not loss.straggler]
    return sorted(stragglers[:LISTED] + others[:LISTED], key=lambda loss: -loss.cycles)


def _losses(record: Barrier) -> Iterator[Loss]:
    tiles, late = record.chip_tiles, record.late_tile_kernels
    if not record.exchange or tiles == 1:
        return
    families = [[x for x in record.kernels if _family(x) == _family(calls)] or [calls] for calls in late]
    excesses = [
        max(calls.work_cycles - sum(x.work_cycles for x in family) / tiles, 0)
        for calls, family in zip(late, families, strict=True)
    ]
    exposed = record.total.compute / record.iterations
    lost = min(sum(calls.work_cycles for calls in late) - record.work_cycles / tiles, exposed)
    for calls, family, excess in zip(late, families, excesses, strict=True):
        if excess and (share := lost * excess / sum(excesses)) >= 1:
            running = min(sum(x.tiles for x in family), tiles)
            yield _loss(record, record.exchange, calls, running, share)


def _family(calls: Calls) -> tuple[str, str]:
    """One product runs under several names: by its block in ipu-stack, and by its weights' region in ours."""
    return calls.operation, re.sub(r"_(init|region0)_.*", "", calls.kernel)


def _loss(record: Barrier, exchange: Exchange, calls: Calls, running: int, lost: float) -> Loss:
    """The tiles without the kernel are the ones held up, if their idleness can account for the loss."""
    tiles = record.chip_tiles
    idle, waited = tiles - running, lost * tiles
    held = idle if waited <= 1.05 * idle * calls.work_cycles else tiles - 1
    cycles = round(min(waited / held, calls.work_cycles))
    whole = cycles >= 0.99 * calls.work_cycles
    cycles, saved = calls.work_cycles if whole else cycles, round(lost * record.iterations)

    where = f"tile {exchange.late_tile}"
    if exchange.late_tile != exchange.last_arriving_tile:
        where += f" (physical {exchange.last_arriving_tile})"
    if running < tiles:
        where += " alone" if running == 1 else f" and {_count(running - 1, 'other')}"
    earlier = [
        x for x in record.late_tile_kernels if x.end <= calls.start and x.work_cycles > calls.work_cycles
    ]
    if earlier:
        where += f", after {max(earlier, key=lambda x: x.work_cycles).kernel},"
    kernel = calls.kernel
    if origin := ", ".join(filter(None, (calls.operation, calls.source))):
        kernel += f" ({origin})"
    wait = _count(cycles, "cycle") if whole else f"an average of {_count(cycles, 'cycle')}"
    if record.iterations > 1:
        wait += f" in each of {record.iterations} iterations"
    sentence = f"{kernel} on {where} held up {_count(held, 'tile')} for {wait}."
    straggler = running <= max(FEW * tiles, 1)
    return Loss(
        record.superstep,
        calls.operation,
        calls.kernel,
        exchange.late_tile,
        straggler,
        held,
        cycles,
        saved,
        sentence,
    )


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
