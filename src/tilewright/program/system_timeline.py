"""When things happen on several chips.

Each chip runs on its own clock until it comes to a link phase. The phase begins when the last of its chips
arrives, and they all go on when it ends. Phases that overlap in time add up their bytes on the edges that
they share. The *critical path* goes back from the chip that ends last, and at each link phase follows the
chip that arrived last.

    chip 0    ████████░░                  █ its own work
    chip 1    ········░░██████░░          ░ a link phase
    chip 2    ················░░█████     · waiting
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tilewright.arrays import ceil_div
from tilewright.program.system import System
from tilewright.program.timeline import Stretch, Timing, stretches, timing_of
from tilewright.target.transfers import LinkLoad, link_cycles, link_load

MOST_STEPS = 200_000
"""The stretches that are played out to find the interval between runs, unless four runs take more."""


class Span(NamedTuple):
    """What a chip does from one cycle until another."""

    kind: Literal["compute", "waiting", "link"]  # "compute" is all its own work, with its exchanges
    start: int
    end: int
    meeting: int | None = None  # the one that it waits for, or is in


@dataclass(eq=False)
class _Meeting:
    """A meeting in one of several runs. Its end may move on for as long as it lasts."""

    number: int
    arrivals: dict[int, "_Work"] = field(default_factory=dict)  # what each chip did just before it
    start: int = 0
    end: int = 0
    overlapping: list[LinkLoad] = field(default_factory=list)


class _Work(NamedTuple):
    """One stretch of one chip."""

    chip: int
    run: int
    position: int  # among the chip's stretches
    start: int
    end: int
    after: _Meeting | None


class SystemTimeline:
    """The time of the selected entry point, in simulated cycles."""

    def __init__(self, system: System) -> None:
        self.system = system
        distinct = {program.entry: program for program in system.active.values()}
        found = {entry: list(stretches(program)) for entry, program in distinct.items()}
        self.stretches = {chip: found[program.entry] for chip, program in system.active.items()}
        """Each chip's own work, before, between and after its link phases."""
        lengths = {entry: [stretch.cycles for stretch in own] for entry, own in found.items()}
        self.lengths = {chip: lengths[program.entry] for chip, program in system.active.items()}
        columns = ("source", "source_tile", "destination", "destination_tile", "size")
        self.loads = [
            link_load(system.target, len(system.chips), *(phase.transfers[name] for name in columns))
            for phase in system.entry.phases
        ]
        self._played = _Player(self, runs=1)

    @property
    def cycles(self) -> int:
        """The latency of one run."""
        return self._played.finishes[0]

    @cached_property
    def critical_path(self) -> list[tuple[int, Stretch]]:
        """Its stretches in the order of time, each with its chip."""
        work = max(self._played.works, key=lambda work: (work.end, work.position))
        path = [work]
        while work.after:
            work = max(work.after.arrivals.values(), key=lambda work: work.end)
            path.append(work)
        return [(work.chip, self.stretches[work.chip][work.position]) for work in reversed(path)]

    @cached_property
    def on_chips(self) -> Timing:
        """The critical path without its link phases."""
        return timing_of([stretch for _, stretch in self.critical_path])

    @property
    def link_cycles(self) -> int:
        """The link phases on the critical path, with their barriers."""
        return self.cycles - self.on_chips.cycles

    @cached_property
    def interval_cycles(self) -> int:
        """From the end of one run to that of the next, if each chip begins a run as soon as it is free.

        It is the mean over the later half of enough runs to fill a pipeline of all the chips twice.
        """
        steps = sum(map(len, self.lengths.values()))
        half = max(min(len(self.lengths) + 1, MOST_STEPS // (2 * steps)), 2)
        finishes = _Player(self, runs=2 * half).finishes
        return min(int(ceil_div(finishes[-1] - finishes[half - 1], half)), self.cycles)

    def spans(self, chip: int) -> list[Span]:
        """What a chip does in one run, in the order of time. An idle chip has no spans."""
        return [span for span in self._spans(chip) if span.end > span.start]

    def _spans(self, chip: int) -> Iterator[Span]:
        for work in self._played.works:
            if work.chip != chip:
                continue
            if meeting := work.after:
                yield Span("waiting", meeting.arrivals[chip].end, meeting.start, meeting.number)
                yield Span("link", meeting.start, meeting.end, meeting.number)
            yield Span("compute", work.start, work.end)


class _Player:
    """Plays out some runs, one event after another in the order of time."""

    def __init__(self, timeline: SystemTimeline, runs: int) -> None:
        self._timeline, self._entry = timeline, timeline.system.entry
        self.works: list[_Work] = []
        self.finishes = [0] * runs
        self._gathering: dict[tuple[int, int], _Meeting] = {}  # by run and number
        self._due: list[_Meeting] = []  # whose start is known
        self._open: list[_Meeting] = []
        for chip in timeline.lengths:
            self._work(chip, 0, 0, 0, None)
        while self._due or self._open:
            beginning = min(self._due, key=lambda meeting: meeting.start, default=None)
            ending = min(self._open, key=lambda meeting: meeting.end, default=None)
            if ending and not (beginning and beginning.start < ending.end):
                self._end(ending)
            elif beginning:
                self._begin(beginning)

    def _work(self, chip: int, run: int, position: int, start: int, after: _Meeting | None) -> None:
        """A chip works from `start` until it arrives at a meeting, or has done its last run."""
        order = self._entry.orders[chip]
        while run < len(self.finishes):
            work = _Work(chip, run, position, start, start + self._timeline.lengths[chip][position], after)
            self.works.append(work)
            if position < len(order):
                self._arrive(work, order[position])
                return
            self.finishes[run] = max(self.finishes[run], work.end)
            run, position, start, after = run + 1, 0, work.end, None

    def _arrive(self, work: _Work, number: int) -> None:
        meeting = self._gathering.setdefault((work.run, number), _Meeting(number))
        meeting.arrivals[work.chip] = work
        meeting.start = max(meeting.start, work.end)
        if len(meeting.arrivals) == len(self._entry.members[number]):
            self._due.append(self._gathering.pop((work.run, number)))

    def _begin(self, meeting: _Meeting) -> None:
        self._due.remove(meeting)
        load = self._load(meeting)
        for other in self._open:
            if not load.edges.keys().isdisjoint(self._load(other).edges):
                meeting.overlapping.append(self._load(other))
                other.overlapping.append(load)
                self._price(other)
        self._price(meeting)
        self._open.append(meeting)

    def _end(self, meeting: _Meeting) -> None:
        self._open.remove(meeting)
        for chip, work in meeting.arrivals.items():
            self._work(chip, work.run, work.position + 1, meeting.end, meeting)

    def _load(self, meeting: _Meeting) -> LinkLoad:
        return self._timeline.loads[self._entry.meetings[meeting.number]]

    def _price(self, meeting: _Meeting) -> None:
        target = self._timeline.system.target
        meeting.end = meeting.start + link_cycles(target, self._load(meeting), meeting.overlapping)
