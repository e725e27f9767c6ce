"""Sort tasks into supersteps, and find when each buffer is live.

Tasks keep their order, and each joins the earliest superstep that its buffers allow, so independent
moves share a barrier. But none goes back before the latest kernel of the Plan: weights would
otherwise all be fetched at the start, and wait in memory.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.lowering.tasks import Buffer, Lowered, Run, Send, Stretch, Task, Terminal
from tilewright.program import Role


@dataclass(frozen=True)
class Group:
    """The tasks of a superstep."""

    runs: list[Run] = field(default_factory=list)
    sends: list[Send] = field(default_factory=list)

    @property
    def patches(self) -> bool:
        """Whether its rows need a batch of `patch` calls, which comes after the others."""
        return any(send.source.strides is not None for send in self.sends)

    def moments(self) -> Iterator[Sequence[Task]]:
        yield from ([run] for run in self.runs)
        if self.patches:
            yield []
        if self.sends:
            yield self.sends


@dataclass(frozen=True)
class Agenda:
    sections: list[tuple[list[Group], int]]
    lifetimes: dict[Buffer, tuple[int, int]]  # the first and the last moment
    inputs: list[Terminal]
    outputs: list[Terminal]

    def groups(self) -> Iterator[Group]:
        return (group for groups, _ in self.sections for group in groups)


def form_supersteps(lowered: Lowered) -> Agenda:
    sections = [(_groups(stretch), stretch.iterations) for stretch in lowered.stretches]
    return Agenda(sections, _lifetimes(sections, lowered), lowered.inputs, lowered.outputs)


def _uses(task: Task) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that a task reads, and those that it writes."""
    buffers = [operand.buffer for operand in task.operands]
    return buffers[: -task.writes], buffers[-task.writes :]


def _groups(stretch: Stretch) -> list[Group]:
    groups: list[Group] = []
    written: dict[Buffer, int] = defaultdict(int)  # the first superstep that may read it
    read: dict[Buffer, int] = defaultdict(int)  # the first that may overwrite it
    floor = 0
    for step in stretch.steps:
        opened = floor
        for task in step:
            reads, writes = _uses(task)
            number = max(
                [opened, *(written[buffer] for buffer in reads), *(read[buffer] for buffer in writes)]
            )
            groups += [Group() for _ in range(number + 1 - len(groups))]
            if isinstance(task, Send):
                groups[number].sends.append(task)
            else:
                groups[number].runs.append(task)
            done = number + isinstance(task, Send)
            read.update({buffer: max(read[buffer], done) for buffer in reads})
            written.update({buffer: max(written[buffer], done) for buffer in writes})
            opened = number
            if isinstance(task, Run) and not task.kernel.only_moves:
                floor = number
    return groups


def _lifetimes(sections: list[tuple[list[Group], int]], lowered: Lowered) -> dict[Buffer, tuple[int, int]]:
    lifetimes = {terminal.buffer: (0, 0) for terminal in lowered.inputs}

    def use(buffer: Buffer, first: int, last: int) -> None:
        birth, death = lifetimes.get(buffer, (first, last))
        lifetimes[buffer] = min(birth, first), max(death, last)

    moment = -1
    for groups, count in sections:
        opening = moment = moment + 1
        outlasting = []
        for tasks in (tasks for group in groups for tasks in group.moments()):
            moment += 1
            for task in tasks:
                scales = [task.scales] if isinstance(task, Run) and task.scales else []
                for buffer, strides in (*task.operands, *scales):
                    use(buffer, moment, moment)
                    if lifetimes[buffer][0] <= opening or strides is not None:
                        outlasting.append(buffer)
        moment += 1
        for buffer in outlasting if count > 1 else ():
            use(buffer, opening, moment)
    for terminal in lowered.outputs:
        use(terminal.buffer, moment, moment)
    return {
        buffer: (0, moment) if buffer.role is Role.CONSTANT else span for buffer, span in lifetimes.items()
    }
