"""What the tasks need of their buffers' addresses, and what they would only like."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools
from tilewright.kernels import cast
from tilewright.kernels.contract import ALIGNMENT
from tilewright.kernels.matmul import OVERREAD, MatMul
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
            for buffer in buffers + ([run.scales.buffer] if run.scales else []):
                needs.alignment[buffer] = max(needs.alignment[buffer], run.kernel.alignment)
            if isinstance(run.kernel, MatMul):
                left, right, output = buffers
                needs.overread[left] = OVERREAD
                needs.region1[right] = max(needs.region1[right], Urge.FAST)
                needs.region1[output] = Urge.MUST
                needs.apart.append(Apart(left, output, Urge.MUST, everywhere))
            elif isinstance(run.kernel, cast.Cast):
                needs.apart.append(Apart(buffers[0], buffers[1], Urge.NICE, everywhere, cast.BLOCK))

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
