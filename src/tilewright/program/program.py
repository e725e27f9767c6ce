"""A Program as the chip sees it: columns of NumPy arrays, with no Python object for a tile or a transfer.

It is a list of sections, each run `count` times. A section is a list of supersteps, and a superstep
is batches of kernel calls and then at most one exchange.

Buffers say which bytes are in use when. Their times are *moments*: a section has one at its opening,
one for each batch and each exchange, and one at its close. So a buffer that is born or dies within a
loop does so in every iteration, and one that must outlast the iterations dies at the close or later.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ranks, round_up
from tilewright.errors import CheckError
from tilewright.kernels import Calls, Kernel
from tilewright.numerics import DType
from tilewright.program.phase import Phase, Rows
from tilewright.program.price_list import current_price_list
from tilewright.target import WORD, Target

ROW_ALIGNMENT = 8
"""Bytes."""


class Role(IntEnum):
    TEMPORARY = 0
    PORT = 1  # the host writes or reads it
    CONSTANT = 2  # loaded once from the image, and never written


BUFFER = np.dtype(
    [(name, np.int32) for name in ("tile", "address", "size", "birth", "death", "role", "label")]
    + [("image", np.int64)]  # where a constant's bytes are
)

RUN = np.dtype(
    [("tile", np.int32), ("address", np.int32), ("count", np.int32), ("start", np.int64), ("step", np.int64)]
)
"""`count` elements at `address` are those `step` apart from `start` in the host's array; -1 is padding."""


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    runs: Array


@dataclass(frozen=True, eq=False)
class Batch:
    """Calls of one kernel for one operation, sorted by tile."""

    kernel: Kernel
    calls: Calls
    label: int


@dataclass(frozen=True, eq=False)
class Superstep:
    batches: tuple[Batch, ...]
    exchange: Phase | None = None
    rows: Rows | None = None


@dataclass(frozen=True, eq=False)
class Section:
    supersteps: tuple[Superstep, ...]
    count: int = 1


@dataclass(frozen=True, eq=False)
class Executable:
    """The Program's tables. `tw.Program` wraps one with what a user needs to call it."""

    target: Target
    sections: tuple[Section, ...]
    buffers: Array
    image: Bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    labels: tuple[tuple[str, str], ...]  # the name and source line of each operation and buffer
    price_list: str = field(default_factory=current_price_list)  # which its calls' cycles came from

    def supersteps(self) -> Iterator[tuple[Section, Superstep]]:
        """Each superstep once, in the order that numbers them."""
        return ((section, superstep) for section in self.sections for superstep in section.supersteps)

    def order(self) -> list[int]:
        """The supersteps' numbers in the order in which they run."""
        order: list[int] = []
        first = 0
        for section in self.sections:
            order += list(range(first, first + len(section.supersteps))) * section.count
            first += len(section.supersteps)
        return order

    def moments(self) -> Iterator[range]:
        """For each superstep, the moments of its batches and then of its exchange."""
        moment = 0
        for section in self.sections:
            moment += 1
            for superstep in section.supersteps:
                count = len(superstep.batches) + bool(superstep.exchange)
                yield range(moment, moment + count)
                moment += count
            moment += 1

    def describe(self, label: int) -> str:
        name, source = self.labels[label]
        return f"{name} ({source})" if source else name

    @cached_property
    def _constants(self) -> tuple[Ints, Array]:
        constants = self.buffers[self.buffers["role"] == Role.CONSTANT]
        keys = constants["tile"].astype(np.int64) * self.target.memory.end + constants["address"]
        order = np.argsort(keys)
        return keys[order], constants[order]

    def read_image(self, tiles: Ints, addresses: Ints, sizes: Ints) -> Bytes:
        """Bytes of constants, end to end."""
        keys, constants = self._constants
        found = np.searchsorted(keys, tiles * self.target.memory.end + addresses, "right") - 1
        if (found < 0).any():
            raise CheckError("a call's table is not a constant")
        holders = constants[found]
        offsets = addresses - holders["address"]
        if (holders["tile"] != tiles).any() or (offsets + sizes > holders["size"]).any():
            raise CheckError("a call's table is not a constant")
        taken: Bytes = self.image[np.repeat(holders["image"] + offsets, sizes) + ranks(sizes)]
        return taken

    def __str__(self) -> str:
        lines, number = [], 0
        for section in self.sections:
            lines.append(f"repeat {section.count}:" if section.count > 1 else "once:")
            for superstep in section.supersteps:
                lines.append(f"  superstep {number}")
                for batch in superstep.batches:
                    calls = f"{len(batch.calls)} calls of up to {batch.calls['cycles'].max(initial=0)} cycles"
                    lines.append(f"    {batch.kernel.name}: {calls}  # {self.labels[batch.label][0]}")
                if phase := superstep.exchange:
                    size = f"{len(phase.words)} transfers to {len(phase.transfer)} receivers"
                    time = f"{phase.row_ends(self.target).max()} cycles for {phase.traffic()} words"
                    lines.append(f"    exchange: {size}, {time}")
                number += 1
        return "\n".join(lines)


def code_size(sections: tuple[Section, ...], tiles: int) -> tuple[Ints, Ints]:
    """For each tile, its kernel calls and exchanges, and the bytes of its rows. A loop counts once."""
    steps, row_bytes = np.zeros(tiles, np.int64), np.zeros(tiles, np.int64)
    for superstep in (superstep for section in sections for superstep in section.supersteps):
        for batch in superstep.batches:
            steps += np.bincount(batch.calls["tile"], minlength=tiles)
        if superstep.rows:
            words = np.ones(tiles, np.int64)  # an idle tile's row only returns
            words[superstep.rows.tile] = superstep.rows.length
            steps, row_bytes = steps + 1, row_bytes + round_up(words * WORD, ROW_ALIGNMENT)
    return steps, row_bytes
