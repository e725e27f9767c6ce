"""What the tasks require of their buffers' addresses, and what would only make them faster.

A tile's memory is made of *elements*, which are banks of SRAM. Two accesses to one element at the same time
conflict, so most rules keep two buffers in different elements. Kernels declare their own rules. Besides,
a tile can send and receive at once only in different elements, and what leaves the chip must be aligned.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools
from tilewright.kernels.declaration import ALIGNMENT, Priority
from tilewright.layout import segments as s
from tilewright.lowering.schedule import Schedule
from tilewright.lowering.tasks import Buffer, CallTask, SendTask
from tilewright.target import system

WORTH_OVERLAPPING = 1 / 4
"""Sending while receiving matters if a tile does both for this share of the busiest receiver's time."""


class Separation(NamedTuple):
    """On `tiles`, two buffers should share no element, nor any aligned block of `block` bytes."""

    first: Buffer
    second: Buffer
    priority: Priority
    tiles: Bools
    block: int = 1


@dataclass
class Constraints:
    """The rules for every buffer of a Schedule.

    `overread` is how many bytes a kernel may read beyond a buffer's end, and `region1` is how much it matters
    that the buffer lies in the upper region of memory.
    """

    alignment: dict[Buffer, int] = field(default_factory=lambda: defaultdict(lambda: ALIGNMENT))
    overread: dict[Buffer, int] = field(default_factory=lambda: defaultdict(int))
    region1: dict[Buffer, Priority] = field(default_factory=lambda: defaultdict(lambda: Priority.NONE))
    separations: list[Separation] = field(default_factory=list)


def find_constraints(schedule: Schedule, tiles: int) -> Constraints:
    """Collect the rules of every call and exchange. A buffer gets the strictest that any use asks for."""
    constraints = Constraints()
    for _, group in schedule.groups():
        for task in group.calls:
            _add_kernel_rules(constraints, task, tiles)
        _add_exchange_rules(constraints, group.sends, tiles)
        if group.off_chip:
            for buffer, _ in (*group.off_chip.reads, *group.off_chip.writes):
                constraints.alignment[buffer] = max(constraints.alignment[buffer], system.ALIGNMENT)
    return constraints


def _add_kernel_rules(constraints: Constraints, task: CallTask, tiles: int) -> None:
    buffers = [use.buffer for use in task.uses]
    calling = np.bincount(task.calls["tile"], minlength=tiles) > 0
    for buffer, operand in zip(buffers, task.kernel.operands, strict=True):
        constraints.alignment[buffer] = max(constraints.alignment[buffer], operand.alignment)
        constraints.overread[buffer] = max(constraints.overread[buffer], operand.overread)
        constraints.region1[buffer] = max(constraints.region1[buffer], operand.region1)
        for name, priority, block in operand.apart:
            other = buffers[task.kernel.slot(name)]
            constraints.separations.append(Separation(other, buffer, priority, calling, block))


def _add_exchange_rules(constraints: Constraints, sends: Sequence[SendTask], tiles: int) -> None:
    """Keep what a tile sends apart from what it receives, so that it can do both at once (rule R4)."""
    sent = [np.bincount(send.segments[:, s.SOURCE], send.segments[:, s.COUNT], tiles) for send in sends]
    received = [np.bincount(send.segments[:, s.TARGET], send.segments[:, s.COUNT], tiles) for send in sends]
    for send in sends:  # an echo that its sender cannot receive costs a copy
        if send.echoes is not None and send.echo_target and send.echo_target is not send.target:
            echoing = np.bincount(send.echoes[:, s.TARGET], minlength=tiles) > 0
            constraints.separations.append(
                Separation(send.source.buffer, send.echo_target, Priority.NICE, echoing)
            )
    busiest = sum(received, np.zeros(tiles)).max()
    for sender, outwards in zip(sends, sent, strict=True):
        for receiver, inwards in zip(sends, received, strict=True):
            both = np.minimum(outwards, inwards)
            if both.any():
                priority = Priority.FAST if both.max() > WORTH_OVERLAPPING * busiest else Priority.NICE
                separation = Separation(sender.source.buffer, receiver.target, priority, both > 0)
                constraints.separations.append(separation)
