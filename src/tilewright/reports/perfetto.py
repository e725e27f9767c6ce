"""The timeline as a Perfetto trace: a track for each tile, and one for the chip as a whole.

Several chips have a track each, and the host has one. Only one of those chips has tracks for its tiles.

A trace is a run of protobuf packets. It needs so few fields that they are written here by number, from
Perfetto's `trace_packet.proto`, `track_event.proto` and `track_descriptor.proto`. Its clock counts whole
nanoseconds, so every slice also says its exact cycles.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilewright.files import replacing
from tilewright.program import Executable, Superstep
from tilewright.program.regions import Iteration, Site
from tilewright.program.system_timeline import Span, SystemTimeline
from tilewright.program.timeline import Lap, call_spans
from tilewright.progress import busy
from tilewright.reports.activity import alone, stages, system_laps
from tilewright.reports.system_summary import host_times

SLICES = 500_000
"""About how many the tiles' tracks may have. Past that, a loop's later iterations are one slice."""

CHIP, TILES, HOST, FIRST_TILE, FIRST_CHIP = 1, 2, 3, 16, 2**20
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


_Runs = Iterable[tuple[Lap, Span | None]]
"""A chip's laps, each with the link phase that ends it, if one does."""


def export_perfetto(program: Executable, model: str, path: Path) -> None:
    """Write the trace of one chip."""
    tracks = [
        _track(CHIP, f"{model}: the chip (simulated)", 0),
        *_tile_tracks(program, "Tiles (simulated)", 1),
    ]
    slices = chain(_chip_slices(program, alone(program), CHIP), _tiles_slices(program, alone(program)))
    _write(tracks, slices, program.target.clock_hz, path)


def export_system_perfetto(timeline: SystemTimeline, detailed: int, model: str, path: Path) -> None:
    """Write the trace of several chips, with the tiles of the chip `detailed`. It begins with the inputs."""
    system = timeline.system
    before, after = host_times(system)
    tracks = [
        _track(HOST, f"{model}: the host (extrapolated)", 0),
        *(
            _track(FIRST_CHIP + chip, f"Chip {chip}, stage {stage} (simulated)", 1 + chip)
            for chip, stage in stages(timeline).items()
        ),
        *_tile_tracks(
            system.active[detailed], f"Tiles of chip {detailed} (simulated)", 1 + len(system.chips)
        ),
    ]
    slices = chain(
        [
            _Slice(HOST, -before, 0, "inputs"),
            _Slice(HOST, timeline.cycles, timeline.cycles + after, "outputs"),
        ],
        *(
            _chip_slices(x, system_laps(timeline, chip), FIRST_CHIP + chip)
            for chip, x in system.active.items()
        ),
        _tiles_slices(system.active[detailed], system_laps(timeline, detailed)),
    )
    later = (piece._replace(start=piece.start + before, end=piece.end + before) for piece in slices)
    _write(tracks, later, system.target.clock_hz, path)


def _write(tracks: Iterable[bytes], slices: Iterable[_Slice], clock_hz: int, path: Path) -> None:
    writer = _Writer(clock_hz)
    with busy("Writing the trace"), replacing(path) as file:
        file.write(_packet(_field(13, _STATE_CLEARED)))
        file.writelines(tracks)
        file.writelines(writer.events(piece) for piece in slices if piece.end > piece.start)


def _tile_tracks(program: Executable, title: str, rank: int) -> Iterator[bytes]:
    yield _track(TILES, title, rank)
    for tile in range(program.target.tiles):
        yield _track(FIRST_TILE + tile, f"Tile {tile}", tile, TILES)


def _tiles_slices(program: Executable, runs: _Runs) -> Iterator[_Slice]:
    """The tiles' tracks have only the first iterations of each loop."""
    steps, drawn = program.entry.supersteps, _iterations_drawn(program)

    def skipped_loop(run: tuple[tuple[Site, Iteration], object]) -> int | None:
        """The level of the outermost loop that is past the iterations that are drawn."""
        return next((level for level, index in enumerate(run[0][1]) if index >= drawn), None)

    previous = np.zeros(program.target.tiles, np.int64)  # when each tile ended its last run
    for level, group in groupby(zip(program.numbering.runs(), runs, strict=True), skipped_loop):
        began = previous
        for (site, _), (lap, link) in group:
            if level is None:
                yield from _on_every_tile(lap.begins.tolist(), lap.calls_begin.tolist(), "loop")
                yield from _lap_slices(program, steps[lap.number], lap, link)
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


def _chip_slices(program: Executable, runs: _Runs, number: int) -> Iterator[_Slice]:
    """A chip's track has every run of every superstep."""
    steps = program.entry.supersteps
    for lap, link in runs:
        step = steps[lap.number]
        began, entry, done = (int(times.max()) for times in (lap.calls_begin, lap.arrives, lap.leaves))
        yield _Slice(number, int(lap.begins.max()), began, "loop")  # only machine code spends cycles on it
        if step.batches:
            name, source = program.labels[max(step.batches, key=lambda x: int(x.calls["cycles"].sum())).label]
            yield _Slice(number, began, entry, name or "compute", name, source)
        origin = program.labels[step.off_chip.label] if step.off_chip else ("", "")
        if link:
            yield _Slice(number, entry, link.start, "waiting for other chips")
            yield _Slice(number, link.start, done, f"link phase {link.meeting}", *origin)
        elif step.has_barrier:
            release = entry + program.target.barrier
            yield _Slice(number, entry, release, "barrier")
            yield _Slice(number, release, done, f"{_transfer_name(step)} of superstep {lap.number}", *origin)


def _transfer_name(step: Superstep) -> str:
    if step.exchange:
        return "exchange"
    return "link phase" if step.link else "read from the host"


def _lap_slices(program: Executable, step: Superstep, lap: Lap, link: Span | None) -> Iterator[_Slice]:
    for spans in call_spans(program, step, lap.calls_begin):
        for tile, start, end in zip(
            spans.tile.tolist(), spans.start.tolist(), spans.end.tolist(), strict=True
        ):
            yield _Slice(FIRST_TILE + tile, start, end, spans.kernel, *program.labels[spans.label])
    if step.has_barrier:
        release = [link.start if link else int(lap.arrives.max()) + program.target.barrier] * len(lap.arrives)
        yield from _on_every_tile(lap.arrives.tolist(), release, "waiting")
        yield from _on_every_tile(release, lap.leaves.tolist(), _transfer_name(step))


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
