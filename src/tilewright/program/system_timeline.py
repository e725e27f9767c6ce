"""When things happen on several chips.

Each chip runs on its own clock until it comes to a link phase. The phase begins when the last of its chips
arrives, and they all go on when it ends. Phases that overlap in time add up their bytes on the edges that
they share. The *critical path* goes back from the chip that ends last, and at each link phase follows the
chip that arrived last. Chips in one machine that stream weights at the same time share its rate to the host.

    chip 0    ████████░░                  █ its own work
    chip 1    ········░░██████░░          ░ a link phase
    chip 2    ················░░█████     · waiting
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tilewright.arrays import ceil_div
from tilewright.program.system import System
from tilewright.program.timeline import Stretch, Timing, stretches, timing_of
from tilewright.target.transfers import LinkLoad, link_cycles, link_load, sharing_the_host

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
        self._found: dict[object, list[Stretch]] = {}  # so that alike chips share one list
        self.stretches = {chip: self._stretches_of(chip, sharing=1) for chip in system.active}
        """Each chip's own work, before, between and after its link phases."""
        self.lengths = _lengths(self.stretches)
        columns = ("source", "source_tile", "destination", "destination_tile", "size")
        self.loads = [
            link_load(system.target, len(system.chips), *(phase.transfers[name] for name in columns))
            for phase in system.entry.phases
        ]
        self._played = _Player(self, self.lengths, runs=1)
        if self._streaming_chips:  # the run so far shows which of their stretches overlap
            self.stretches = self._with_shared_host(self._played.works)
            self.lengths = _lengths(self.stretches)
            self._played = _Player(self, self.lengths, runs=1)

    def _stretches_of(self, chip: int, sharing: int) -> list[Stretch]:
        """A chip's stretches, if `sharing` chips of its machine read from the host whenever it does."""
        program = self.system.active[chip]
        if (program.entry, sharing) not in self._found:
            shared = replace(program, target=sharing_the_host(program.target, sharing))
            self._found[program.entry, sharing] = list(stretches(shared))
        return self._found[program.entry, sharing]

    @cached_property
    def _streaming_chips(self) -> list[int]:
        return [chip for chip, own in self.stretches.items() if any(x.stream_cycles for x in own)]

    def _machine_of(self, chip: int) -> int:
        return chip // self.system.target.host.machine_chips

    def _with_shared_host(self, works: list[_Work]) -> dict[int, list[Stretch]]:
        """Each stretch that streams, slowed by the other chips of its machine that stream during it."""
        shared = {chip: list(own) for chip, own in self.stretches.items()}
        by_machine: dict[int, list[_Work]] = defaultdict(list)
        for work in works:
            if self.stretches[work.chip][work.position].stream_cycles:
                by_machine[self._machine_of(work.chip)].append(work)
        for streaming in by_machine.values():
            for work in streaming:
                chips = {
                    other.chip for other in streaming if other.start < work.end and work.start < other.end
                }
                shared[work.chip][work.position] = self._stretches_of(work.chip, len(chips))[work.position]
        return shared

    def _lengths_when_busy(self) -> dict[int, list[int]]:
        """The stretches' cycles while runs follow each other, so that all chips that stream do so at once."""
        sharing = Counter(map(self._machine_of, self._streaming_chips))
        busy = {
            chip: self._stretches_of(chip, sharing[self._machine_of(chip)]) for chip in self._streaming_chips
        }
        return self.lengths | _lengths(busy)

    @property
    def cycles(self) -> int:
        """The latency of one run."""
        return self._played.finishes[0]

    @cached_property
    def critical_path(self) -> list[tuple[int, Stretch]]:
        """The stretches on the critical path in the order of time, each with its chip."""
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
        finishes = _Player(self, self._lengths_when_busy(), runs=2 * half).finishes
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


def _lengths(by_chip: Mapping[int, list[Stretch]]) -> dict[int, list[int]]:
    return {chip: [stretch.cycles for stretch in own] for chip, own in by_chip.items()}


class _Player:
    """Plays out some runs, one event after another in the order of time."""

    def __init__(self, timeline: SystemTimeline, lengths: Mapping[int, list[int]], runs: int) -> None:
        self._lengths = lengths
        self._timeline = timeline
        self._entry = timeline.system.entry
        self.works: list[_Work] = []
        self.finishes = [0] * runs
        self._gathering: dict[tuple[int, int], _Meeting] = {}  # by run and number
        self._due: list[_Meeting] = []  # whose start is known
        self._open: list[_Meeting] = []
        for chip in lengths:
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
            work = _Work(chip, run, position, start, start + self._lengths[chip][position], after)
            self.works.append(work)
            if position < len(order):
                self._arrive(work, order[position])
                return
            self.finishes[run] = max(self.finishes[run], work.end)
            run = run + 1
            position = 0
            start = work.end
            after = None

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
