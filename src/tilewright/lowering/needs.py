"""What the tasks need of their buffers' addresses, and what they would only like."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools
from tilewright.kernels.declaration import ALIGNMENT
from tilewright.layout import segments as s
from tilewright.lowering.supersteps import Agenda
from tilewright.lowering.tasks import Buffer


class Urge(IntEnum):
    """How much something matters. The placer gives up the least first."""

    NONE = 0
    NICE = 1
    FAST = 2
    MUST = 3


class Apart(NamedTuple):
    """On `tiles`, two buffers should share no element, nor any aligned block of `block` bytes."""

    first: Buffer
    second: Buffer
    urge: Urge
    tiles: Bools
    block: int = 1


@dataclass
class Needs:
    alignment: dict[Buffer, int] = field(default_factory=lambda: defaultdict(lambda: ALIGNMENT))
    overread: dict[Buffer, int] = field(default_factory=lambda: defaultdict(int))
    region1: dict[Buffer, Urge] = field(default_factory=lambda: defaultdict(lambda: Urge.NONE))
    apart: list[Apart] = field(default_factory=list)


def find_needs(agenda: Agenda, tiles: int) -> Needs:
    needs, everywhere = Needs(), np.ones(tiles, bool)
    for group in agenda.groups():
        for run in group.runs:
            buffers = [operand.buffer for operand in run.operands]
            if run.scales:
                needs.alignment[run.scales.buffer] = ALIGNMENT
            for buffer, rules in zip(buffers, run.kernel.operands, strict=True):
                needs.alignment[buffer] = max(needs.alignment[buffer], rules.alignment)
                needs.overread[buffer] = max(needs.overread[buffer], rules.overread)
                needs.region1[buffer] = max(needs.region1[buffer], Urge(rules.region1))
                for other, priority, block in rules.apart:
                    first = buffers[run.kernel.slot(other)]
                    needs.apart.append(Apart(first, buffer, Urge(priority), everywhere, block))

        # R4: a tile sends and receives at once only in different elements.
        sizes = [send.segments[:, s.COUNT] for send in group.sends]
        sent, received = (
            [
                np.bincount(send.segments[:, end], size, tiles)
                for send, size in zip(group.sends, sizes, strict=True)
            ]
            for end in (s.SOURCE, s.TARGET)
        )
        busiest = sum(received, np.zeros(tiles)).max()
        for sender, out in zip(group.sends, sent, strict=True):
            for receiver, into in zip(group.sends, received, strict=True):
                if (both := (out > 0) & (into > 0)).any():
                    urge = Urge.FAST if 4 * np.minimum(out, into).max() > busiest else Urge.NICE
                    needs.apart.append(Apart(sender.source.buffer, receiver.target, urge, both))
    return needs
