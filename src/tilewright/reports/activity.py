"""What every chip, link phase and transfer with the host does in one run, on one clock.

A chip's own timeline counts a link phase only as a barrier. On the system's clock, the chip waits there for
the phase's other chips and then spends the phase's cycles, so all its later work moves on by as much.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from tilewright.program import Executable
from tilewright.program.ports import port_cycles, with_ports
from tilewright.program.system_timeline import Span, SystemTimeline
from tilewright.program.timeline import Lap, laps


class Interval(NamedTuple):
    """What a chip does from one cycle until another. Its own "work" includes its exchanges."""

    kind: Literal["work", "streaming", "waiting", "link"]
    start: int
    end: int
    meeting: int | None = None  # the run of a link phase that it waits for, or is in


def link_spans(timeline: SystemTimeline, chip: int) -> list[Span]:
    """The link phases that a chip enters, in the order of time."""
    return [span for span in timeline.spans(chip) if span.kind == "link"]


def critical_positions(timeline: SystemTimeline) -> list[tuple[int, int]]:
    """The critical path's stretches, each as its chip and its position among that chip's stretches."""
    positions = {id(x): position for own in timeline.stretches.values() for position, x in enumerate(own)}
    return [(chip, positions[id(stretch)]) for chip, stretch in timeline.critical_path]


def system_laps(timeline: SystemTimeline, chip: int) -> Iterator[tuple[Lap, Span | None]]:
    """A chip's laps on the system's clock, each with the link phase that ends it, if one does."""
    program, links, delay = timeline.system.active[chip], iter(link_spans(timeline, chip)), 0
    steps = program.entry.supersteps
    for own in laps(program):
        lap = Lap(own.number, *(times + delay for times in own[1:]))
        link = next(links) if steps[lap.number].link else None
        if link:
            delay = link.end - int(own.leaves.max())
            lap = lap._replace(leaves=np.full_like(lap.leaves, link.end))
        yield lap, link


def intervals(program: Executable, runs: Iterator[tuple[Lap, Span | None]]) -> Iterator[Interval]:
    """A chip's time from the start until it ends, without gaps."""
    steps = program.entry.supersteps
    began = end = 0
    for lap, link in runs:
        entry, end = int(lap.arrives.max()), int(lap.leaves.max())
        if not steps[lap.number].off_chip:
            continue
        if link:
            found = [Interval("waiting", entry, link.start, link.meeting), Interval("link", *link[1:])]
        else:
            found = [Interval("streaming", entry + program.target.barrier, end)]
        yield from (x for x in (Interval("work", began, found[0].start), *found) if x.end > x.start)
        began = end
    if end > began:
        yield Interval("work", began, end)


def alone(program: Executable) -> Iterator[tuple[Lap, Span | None]]:
    """The laps of a chip by itself, in the form that `system_laps` has."""
    return ((lap, None) for lap in laps(program))


def host_times(program: Executable) -> tuple[int, int]:
    """The host's cycles for one chip's inputs, and those that its outputs add."""
    before = port_cycles(with_ports(program, program.inputs, ()))
    return before, port_cycles(program) - before


def stages(timeline: SystemTimeline) -> dict[int, int]:
    """Each chip's stage of the pipeline. Chips that send to one another in the same phase share a stage."""
    groups = {chip: {chip} for chip in timeline.system.active}
    for phase in timeline.system.entry.phases:
        pairs = {(a, b) for a, b in phase.messages[["source", "destination"]].tolist() if a != b}
        both_ways = {source for source, _ in pairs} & {destination for _, destination in pairs}
        for source, destination in pairs:
            if {source, destination} <= both_ways and groups[source] is not groups[destination]:
                joined = groups[source] | groups[destination]
                groups.update(dict.fromkeys(joined, joined))
    firsts = sorted({min(group) for group in groups.values()})
    return {chip: firsts.index(min(group)) for chip, group in groups.items()}
