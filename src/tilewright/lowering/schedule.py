"""Sort tasks into supersteps, and find when each buffer is live.

A task's superstep is chosen by the same `SuperstepBuilder` with which the planner counted barriers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from tilewright.kernels import Library
from tilewright.lowering.tasks import (
    Buffer,
    CallTask,
    HostReadTask,
    HostTensor,
    Lowered,
    OffChipTask,
    SendTask,
    Step,
    Task,
    print_region,
    verify_order,
)
from tilewright.planner.supersteps import SMALL_BYTES, SuperstepBuilder, Work
from tilewright.program import Loop, Site
from tilewright.program.regions import Numbering, Region, leaves


@dataclass(frozen=True, eq=False)
class TaskGroup:
    """The tasks of one superstep."""

    calls: list[CallTask] = field(default_factory=list)
    sends: list[SendTask] = field(default_factory=list)
    off_chip: OffChipTask | None = None  # in place of sends

    @property
    def needs_patch(self) -> bool:
        """Whether a send's source advances, so that a batch of `patch` calls comes after the others."""
        return any(send.source.strides for send in self.sends)

    def events(self) -> Iterator[Sequence[Task]]:
        """The tasks at each of its program points."""
        yield from ([task] for task in self.calls)
        if self.needs_patch:
            yield []
        if self.sends:
            yield self.sends
        if self.off_chip:
            yield [self.off_chip]

    @property
    def event_count(self) -> int:
        return sum(1 for _ in self.events())


class LiveRange(NamedTuple):
    """The first and the last program point at which a buffer is live."""

    first: int
    last: int


@dataclass(frozen=True, eq=False)
class EntrySchedule:
    name: str
    body: Region[TaskGroup]
    inputs: list[HostTensor]
    outputs: list[HostTensor]

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.body)

    def groups(self) -> Iterator[tuple[Site, TaskGroup]]:
        return zip(self.numbering.sites, leaves(self.body), strict=True)

    def tasks(self) -> Iterator[tuple[int, Task]]:
        """Each task, with its program point."""
        for site, group in self.groups():
            for point, tasks in zip(site.points, group.events(), strict=True):
                yield from ((point, task) for task in tasks)

    @cached_property
    def live_ranges(self) -> dict[Buffer, LiveRange]:
        """The live range of each buffer that is not resident."""
        points: dict[Buffer, list[int]] = {tensor.buffer: [0] for tensor in self.inputs}
        for point, task in self.tasks():
            for buffer, strides in (*task.reads, *task.writes):
                points.setdefault(buffer, []).append(point)
                for level in strides:  # each iteration has its own part of the buffer, so it outlasts them
                    points[buffer].append(self.numbering.loops_around(point)[level].opening)
        for tensor in self.outputs:
            points.setdefault(tensor.buffer, []).append(self.numbering.end)
        return {x: self._live_range(min(at), max(at)) for x, at in points.items() if not x.role.is_resident}

    def _live_range(self, first: int, last: int) -> LiveRange:
        """A buffer that is live as a loop opens or closes is needed by every iteration."""
        for loop in self.numbering.loops:
            if first <= loop.opening < last or first < loop.closing <= last:
                first, last = min(first, loop.opening), max(last, loop.closing)
        return LiveRange(first, last)


@dataclass(frozen=True, eq=False)
class Schedule:
    entries: list[EntrySchedule]
    residents: list[Buffer]  # weights, tables and state, which the entry points share
    library: Library

    def groups(self) -> Iterator[tuple[Site, TaskGroup]]:
        """The task groups of all entry points, each with where it is."""
        return (located for entry in self.entries for located in entry.groups())

    @property
    def on_host(self) -> list[Buffer]:
        """The weights that stay on the host, and so are in the image but on no tile."""
        tasks = (group.off_chip for _, group in self.groups())
        return list(dict.fromkeys(task.weights.buffer for task in tasks if isinstance(task, HostReadTask)))

    def verify(self) -> None:
        for entry in self.entries:
            verify_order((task for _, task in entry.tasks()), entry.inputs)

    def __str__(self) -> str:
        def lines_of(group: TaskGroup) -> list[str]:
            return ["superstep:", *(f"  {task}" for tasks in group.events() for task in tasks)]

        return "\n".join(
            line for x in self.entries for line in (f"{x.name}:", *print_region(x.body, lines_of))
        )


def form_supersteps(lowered: Lowered) -> Schedule:
    entries = [EntrySchedule(x.name, _grouped(x.body), x.inputs, x.outputs) for x in lowered.entries]
    used = [
        use.buffer for entry in entries for _, task in entry.tasks() for use in (*task.reads, *task.writes)
    ]
    used += [tensor.buffer for entry in entries for tensor in entry.outputs]
    residents = dict.fromkeys(buffer for buffer in (*used, *lowered.state) if buffer.role.is_resident)
    return Schedule(entries, list(residents), lowered.library)


def _grouped(region: Region[Step]) -> Region[TaskGroup]:
    """Group a region's tasks into supersteps. None reaches into a loop or out of one."""
    grouped: list[TaskGroup | Loop[TaskGroup]] = []
    for _, alike in groupby(region, lambda item: isinstance(item, Loop)):
        section = list(alike)
        grouped += _groups([item for item in section if not isinstance(item, Loop)])
        grouped += [Loop(item.count, _grouped(item.body)) for item in section if isinstance(item, Loop)]
    return tuple(grouped)


def _groups(steps: Sequence[Step]) -> list[TaskGroup]:
    """Group steps that have no loop among them. No work passes a transfer with the outside."""
    groups: list[TaskGroup] = []
    waiting: list[Step] = []
    for step in _with_transfers_apart(steps):
        if step and isinstance(step[0], OffChipTask):
            before = _groups_on_chip(waiting)
            last = before.pop() if before and not before[-1].sends else TaskGroup()
            groups += [*before, replace(last, off_chip=step[0])]
            waiting = []
        else:
            waiting.append(step)
    return groups + _groups_on_chip(waiting)


def _with_transfers_apart(steps: Sequence[Step]) -> Iterator[Step]:
    """A read from the host has transfers and copies by turns, and each becomes a step by itself."""
    for step in steps:
        if step and isinstance(step[0], HostReadTask):
            yield from ([task] for task in step)
        else:
            yield step


def _groups_on_chip(steps: Sequence[Step]) -> list[TaskGroup]:
    builder = SuperstepBuilder[Buffer]()
    groups: list[TaskGroup] = []
    for step in steps:
        written = [use.buffer for task in step for use in task.writes]
        is_small = all(map(_is_small, written))
        number = builder.after_writes_to(written)  # and the tasks of one step keep their order
        for task in step:
            assert not isinstance(task, OffChipTask)
            reads, writes = ([use.buffer for use in uses] for uses in (task.reads, task.writes))
            number = builder.add(_work_of(task), reads, writes, number, task.join, is_small)
            groups += [TaskGroup() for _ in range(number + 1 - len(groups))]
            if isinstance(task, SendTask):
                groups[number].sends.append(task)
            else:
                groups[number].calls.append(task)
    return groups


def _is_small(buffer: Buffer) -> bool:
    """State is written in place, which takes no more memory however large it is."""
    return buffer.role.is_resident or bool(buffer.sizes.max() <= SMALL_BYTES)


def _work_of(task: CallTask | SendTask) -> Work:
    if isinstance(task, SendTask):
        return Work.EXCHANGE
    return Work.COPY if task.kernel.only_moves else Work.COMPUTE
