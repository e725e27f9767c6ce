"""The timeline as a Perfetto trace: a track for each tile, and one for the chip as a whole.

A trace is a run of protobuf packets. It needs so few fields that they are written here by number, from
Perfetto's `trace_packet.proto`, `track_event.proto` and `track_descriptor.proto`. Its clock counts whole
nanoseconds, so every slice also says its exact cycles.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilewright.files import replacing
from tilewright.program import Executable, Superstep
from tilewright.program.regions import Iteration, Site
from tilewright.program.timeline import Lap, call_spans, laps
from tilewright.progress import track

SLICES = 500_000
"""About how many the tiles' tracks may have. Past that, a loop's later iterations are one slice."""

CHIP, TILES, FIRST_TILE = 1, 2, 16
"""The numbers of tracks."""

_BEGIN, _END = 1, 2
_STATE_CLEARED, _NEEDS_STATE = 1, 2
_EXPLICIT_ORDER = 3


class _Slice(NamedTuple):
    track: int
    start: int
    end: int
    name: str
    operation: str = ""
    source: str = ""


def export_perfetto(program: Executable, model: str, path: Path) -> None:
    writer = _Writer(program.target.clock_hz)
    with replacing(path) as file:
        file.write(_packet(_field(13, _STATE_CLEARED)))
        file.write(_track(CHIP, f"{model}: the chip (simulated)", 0))
        file.write(_track(TILES, "Tiles (simulated)", 1))
        for tile in range(program.target.tiles):
            file.write(_track(FIRST_TILE + tile, f"Tile {tile}", tile, TILES))
        runs = zip(track("Writing the trace", list(program.numbering.runs())), laps(program), strict=True)
        for piece in _slices(program, runs):
            if piece.end > piece.start:
                file.write(writer.events(piece))


def _slices(program: Executable, runs: Iterable[tuple[tuple[Site, Iteration], Lap]]) -> Iterator[_Slice]:
    """The chip's track has every run. The tiles' tracks have only the first iterations of each loop."""
    steps, drawn = [step for _, step in program.supersteps()], _iterations_drawn(program)

    def skipped_loop(run: tuple[tuple[Site, Iteration], Lap]) -> int | None:
        """The level of the outermost loop that is past the iterations that are drawn."""
        return next((level for level, index in enumerate(run[0][1]) if index >= drawn), None)

    previous = np.zeros(program.target.tiles, np.int64)  # when each tile ended its last run
    for level, group in groupby(runs, skipped_loop):
        began = previous
        for (site, _), lap in group:
            yield from _chip_slices(program, steps[lap.number], lap)
            if level is None:
                yield from _on_every_tile(lap.begins.tolist(), lap.calls_begin.tolist(), "loop")
                yield from _tile_slices(program, steps[lap.number], lap)
            previous, counts = lap.leaves, site.counts
        if level is not None:
            name = f"iterations {drawn + 1} to {counts[level]}, like the one before"
            yield from _on_every_tile(began.tolist(), previous.tolist(), name)


def _iterations_drawn(program: Executable) -> int:
    """The most iterations of every loop that keep the trace within `SLICES`, and at least one."""
    sizes = [
        (site.counts, sum(len(batch.calls) for batch in step.batches) + 2 * program.target.tiles)
        for site, step in program.supersteps()
    ]

    def slices(drawn: int) -> int:
        return sum(size * math.prod(min(count, drawn) for count in counts) for counts, size in sizes)

    return max(bisect_right(range(1, SLICES + 1), SLICES, key=slices), 1)


def _chip_slices(program: Executable, step: Superstep, lap: Lap) -> Iterator[_Slice]:
    began, entry, done = (int(times.max()) for times in (lap.calls_begin, lap.arrives, lap.leaves))
    yield _Slice(CHIP, int(lap.begins.max()), began, "loop")  # which only machine code spends cycles on
    if step.batches:
        name, source = program.labels[max(step.batches, key=lambda x: int(x.calls["cycles"].sum())).label]
        yield _Slice(CHIP, began, entry, name or "compute", name, source)
    if step.exchange:
        yield _Slice(CHIP, entry, entry + program.target.barrier, "barrier")
        yield _Slice(CHIP, entry + program.target.barrier, done, f"exchange of superstep {lap.number}")


def _tile_slices(program: Executable, step: Superstep, lap: Lap) -> Iterator[_Slice]:
    for spans in call_spans(program, step, lap.calls_begin):
        for tile, start, end in zip(
            spans.tile.tolist(), spans.start.tolist(), spans.end.tolist(), strict=True
        ):
            yield _Slice(FIRST_TILE + tile, start, end, spans.kernel, *program.labels[spans.label])
    if step.exchange:
        rows_start = [int(lap.arrives.max()) + program.target.barrier] * program.target.tiles
        yield from _on_every_tile(lap.arrives.tolist(), rows_start, "waiting")
        yield from _on_every_tile(rows_start, lap.leaves.tolist(), "exchange")


def _on_every_tile(starts: list[int], ends: list[int], name: str) -> Iterator[_Slice]:
    for tile, (start, end) in enumerate(zip(starts, ends, strict=True)):
        yield _Slice(FIRST_TILE + tile, start, end, name)


class _Writer:
    """Turns slices into packets. Each slice's name is sent once, and then referred to by number."""

    def __init__(self, clock_hz: int) -> None:
        self.clock_hz = clock_hz
        self.names: dict[str, int] = {}

    def events(self, piece: _Slice) -> bytes:
        interned = b""
        if piece.name not in self.names:
            self.names[piece.name] = len(self.names) + 1
            interned = _field(12, _field(2, _field(1, self.names[piece.name]) + _field(2, piece.name)))
        notes = _notes(piece.end - piece.start, piece.operation, piece.source)
        begin = _field(9, _BEGIN) + _field(11, piece.track) + _field(10, self.names[piece.name]) + notes
        end = _field(9, _END) + _field(11, piece.track)
        return self._event(piece.start, begin, interned) + self._event(piece.end, end, b"")

    def _event(self, cycle: int, event: bytes, interned: bytes) -> bytes:
        nanoseconds = cycle * 10**9 // self.clock_hz
        return _packet(_field(8, nanoseconds) + _field(11, event) + interned + _field(13, _NEEDS_STATE))


@lru_cache(4096)
def _notes(cycles: int, operation: str, source: str) -> bytes:
    """A slice's debug annotations."""
    notes: list[tuple[str, int, int | str]] = [
        ("cycles", 4, cycles),
        ("operation", 6, operation),
        ("source", 6, source),
    ]
    return b"".join(_field(4, _field(10, name) + _field(kind, value)) for name, kind, value in notes if value)


def _track(uuid: int, name: str, rank: int, parent: int | None = None) -> bytes:
    place = _field(5, parent) if parent else _field(11, _EXPLICIT_ORDER)
    return _packet(_field(60, _field(1, uuid) + _field(2, name) + _field(12, rank) + place))


def _packet(fields: bytes) -> bytes:
    """A packet. All are on one sequence, which is what interned names belong to."""
    return _field(1, fields + _field(10, 1))


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    content = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


@lru_cache(4096)
def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
