"""A Program as the chip sees it: columns of NumPy arrays, with no Python object for a tile or a transfer.

It has one or more entry points, each a tree of loops and supersteps (see `regions.py`). They share the
*resident* buffers, which are weights, tables and state. Every other buffer belongs to one entry point, and
has a live range of that entry point's program points.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ranks, round_up
from tilewright.errors import CheckError, InputError
from tilewright.kernels import Calls, Kernel
from tilewright.kernels.copies_asm import AssembledPatch
from tilewright.kernels.user import UserKernel
from tilewright.numerics import DType
from tilewright.program.host_reads import HostRead
from tilewright.program.off_chip import OffChip
from tilewright.program.phase import Phase, Rows
from tilewright.program.price_list import current_price_list
from tilewright.program.regions import Iteration, LoopSite, Numbering, Region, Site, leaves
from tilewright.target import WORD, Memory, Target

ROW_ALIGNMENT = 8
"""Bytes."""


class Role(IntEnum):
    TEMPORARY = 0
    PORT = 1  # the host writes or reads it
    CONSTANT = 2  # loaded once from the image, and never written
    STATE = 3  # loaded from the image, and then kept from each run to the next

    @property
    def is_resident(self) -> bool:
        return self in (Role.CONSTANT, Role.STATE)


BUFFER = np.dtype(
    [(name, np.int32) for name in ("tile", "address", "size", "first", "last", "role", "label")]
    + [("image", np.int64)]
)
"""A buffer is live from the program point `first` to `last`. A resident one's bytes start at `image`."""

ABSENT = -(2**62)
"""The `image` of weights and state in a Program that was compiled without its weights."""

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
    """Calls of one kernel for one operation, sorted by tile.

    `strides[call, operand, level]` is the bytes that an address advances in each iteration of a loop around
    it, where level 0 is the outermost. The calls have the addresses of the first iteration.
    """

    kernel: Kernel
    calls: Calls
    strides: Array
    label: int

    def calls_in(self, iteration: Iteration) -> Calls:
        """The calls, with their addresses in one iteration."""
        if not (any(iteration) and self.advances):
            return self.calls
        calls = self.calls.copy()
        calls["address"][:, : self.strides.shape[1]] += self.strides @ np.array(iteration, np.int32)
        return calls

    @cached_property
    def advances(self) -> bool:
        return bool(self.strides.any())


@dataclass(frozen=True, eq=False)
class Superstep:
    """Kernel calls, and then perhaps a barrier and either an exchange or a transfer with the outside."""

    batches: tuple[Batch, ...]
    exchange: Phase | None = None
    rows: Rows | None = None
    off_chip: OffChip | None = None

    @property
    def has_barrier(self) -> bool:
        return self.exchange is not None or self.off_chip is not None

    @property
    def event_count(self) -> int:
        return len(self.batches) + 1 if self.has_barrier else len(self.batches)

    @property
    def link(self) -> OffChip | None:
        """The chip's side of a link phase, if it ends in one."""
        return self.off_chip if self.off_chip and self.off_chip.is_link else None

    @property
    def host_read(self) -> HostRead | None:
        return self.off_chip if isinstance(self.off_chip, HostRead) else None


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """One thing that the host can ask the chip to run."""

    name: str
    body: Region[Superstep]
    buffers: Array
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.body)

    @cached_property
    def supersteps(self) -> tuple[Superstep, ...]:
        """Each superstep once, by its number."""
        return tuple(leaves(self.body))

    @cached_property
    def link_runs(self) -> list[OffChip]:
        """The chip's side of each link phase that it enters, in the order of time."""
        links = [step.link for step in self.supersteps]
        if not any(links):
            return []
        return [link for site, _ in self.numbering.runs() if (link := links[site.number])]


class CodeSize(NamedTuple):
    """What each tile's code is made of. A loop's body counts once."""

    steps: Ints  # kernel calls and exchanges
    row_bytes: Ints  # with the packets of transfers with the outside
    kernel_bytes: Ints  # the machine code of the kernels that it calls, where they have any
    published: bool  # whether any kernel has none, so that the published kernels need room too
    patch_bytes: Ints | int = 0  # the tables that `patch` reads, where it has machine code

    def patches_after_rows(self, memory: Memory) -> Ints:
        """The bytes of each tile's patch tables, or 0 where they fit in the runtime's second range."""
        start, end = memory.runtime[-1]
        return np.where(self.patch_bytes > end - start, self.patch_bytes, 0)

    def end(self, memory: Memory) -> Ints:
        """The first address after each tile's code and rows."""
        row_bytes = self.row_bytes + self.patches_after_rows(memory)
        return memory.code_end(self.steps, row_bytes, self.kernel_bytes, self.published)


@dataclass(frozen=True, eq=False)
class Executable:
    """A Program's tables, with one entry point selected to run and to report on.

    `tw.Program` wraps one with what a user needs to call it.
    """

    target: Target
    entries: tuple[EntryPoint, ...]
    residents: Array  # buffers, whose live ranges mean nothing
    image: Bytes
    labels: tuple[tuple[str, str], ...]  # the name and source line of each operation and buffer
    price_list: str = field(default_factory=current_price_list)  # which its calls' cycles came from
    selected: int = 0

    def select(self, name: str) -> "Executable":
        """The same Program, with another entry point selected."""
        number = entry_number([entry.name for entry in self.entries], name)
        return self if number == self.selected else replace(self, selected=number)

    # The selected entry point

    @property
    def entry(self) -> EntryPoint:
        return self.entries[self.selected]

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.entry.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.entry.outputs

    @property
    def numbering(self) -> Numbering:
        return self.entry.numbering

    @cached_property
    def buffers(self) -> Array:
        """The entry point's own buffers, and then the resident ones, which are live throughout."""
        buffers = np.concatenate([self.entry.buffers, self.residents])
        residents = buffers[len(self.entry.buffers) :]
        residents["first"], residents["last"] = 0, self.numbering.end
        return buffers

    def supersteps(self) -> Iterator[tuple[Site, Superstep]]:
        """Each superstep once, with where it is, in the order that numbers them."""
        return zip(self.numbering.sites, self.entry.supersteps, strict=True)

    def order(self) -> list[int]:
        """The supersteps' numbers in the order in which they run."""
        return [site.number for site, _ in self.numbering.runs()]

    # All entry points

    @property
    def all_supersteps(self) -> list[Superstep]:
        return [step for entry in self.entries for step in entry.supersteps]

    @property
    def has_state(self) -> bool:
        return bool((self.residents["role"] == Role.STATE).any())

    @property
    def has_weights(self) -> bool:
        """False if it was compiled from shapes alone. Then it can be checked and reported on, but not run."""
        reads = [step.host_read for step in self.all_supersteps]
        starts = [self.residents["image"], *(read.received["offset"] for read in reads if read)]
        return not any((each == ABSENT).any() for each in starts)

    def require_weights(self) -> None:
        if not self.has_weights:
            raise InputError(
                "the program was compiled without its weights, so it has cycles and memory to report, but "
                "cannot run. To run it, compile the model with its weights, and without --no-weights"
            )

    @property
    def goes_off_chip(self) -> bool:
        """Whether any superstep ends in a transfer with the outside."""
        return any(step.off_chip for step in self.all_supersteps)

    @cached_property
    def code_size(self) -> CodeSize:
        return code_size(self.all_supersteps, self.target.tiles)

    @property
    def code_end(self) -> Ints:
        """The first address after each tile's code and rows."""
        return self.code_size.end(self.target.memory)

    def describe(self, label: int) -> str:
        name, source = self.labels[label]
        return f"{name} ({source})" if source else name

    @cached_property
    def _constants(self) -> tuple[Ints, Array]:
        constants = self.residents[self.residents["role"] == Role.CONSTANT]
        keys = constants["tile"].astype(np.int64) * self.target.memory.end + constants["address"]
        order = np.argsort(keys)
        return keys[order], constants[order]

    def read_image(self, tiles: Ints, addresses: Ints, sizes: Ints) -> Bytes:
        """Bytes of constants, end to end."""
        keys, constants = self._constants
        found = np.searchsorted(keys, tiles * self.target.memory.end + addresses, "right") - 1
        if (found < 0).any():
            raise CheckError("a call's table is not a constant")
        owners = constants[found]
        offsets = addresses - owners["address"]
        if (owners["tile"] != tiles).any() or (offsets + sizes > owners["size"]).any():
            raise CheckError("a call's table is not a constant")
        if (owners["image"] == ABSENT).any():
            raise CheckError("a call's table is not in the image")
        taken: Bytes = self.image[np.repeat(owners["image"] + offsets, sizes) + ranks(sizes)]
        return taken

    def __str__(self) -> str:
        lines = []
        for entry in self.entries:
            lines += [f"{entry.name}:", *self._lines(entry.numbering.tree, entry.supersteps)]
        return "\n".join(lines)

    def _lines(self, tree: Iterable[Site | LoopSite], supersteps: Sequence[Superstep]) -> Iterator[str]:
        for item in tree:
            if isinstance(item, LoopSite):
                yield f"  repeat {item.iterations}:"
                yield from (f"  {line}" for line in self._lines(item.body, supersteps))
                continue
            yield f"  superstep {item.number}"
            for batch in supersteps[item.number].batches:
                calls = f"{len(batch.calls)} calls of up to {batch.calls['cycles'].max(initial=0)} cycles"
                yield f"    {batch.kernel.name}: {calls}  # {self.labels[batch.label][0]}"
            if phase := supersteps[item.number].exchange:
                size = f"{len(phase.words)} transfers to {len(phase.transfer)} receivers"
                time = f"{phase.row_ends(self.target).max()} cycles for {phase.traffic()} words"
                yield f"    exchange: {size}, {time}"
            if transfer := supersteps[item.number].off_chip:
                yield f"    {transfer}  # {self.labels[transfer.label][0]}"


def entry_number(names: list[str], name: str) -> int:
    """The position of an entry point that the user has named."""
    if name not in names:
        raise InputError(f"the program has no entry point named {name!r}; it has: {', '.join(names)}")
    return names.index(name)


def user_kernels(program: Executable) -> list[UserKernel]:
    """The user's own kernels in any entry point. A program knows them by name, so no two may share one."""
    batches = [batch for step in program.all_supersteps for batch in step.batches]
    found: dict[str, UserKernel] = {}
    for kernel in (batch.kernel.routine for batch in batches):
        if isinstance(kernel, UserKernel) and found.setdefault(kernel.name, kernel) != kernel:
            raise InputError(f"two different kernels are both named {kernel.definition.signature.name}")
    return list(found.values())


def code_size(supersteps: Iterable[Superstep], tiles: int) -> CodeSize:
    steps, row_bytes = np.zeros(tiles, np.int64), np.zeros(tiles, np.int64)
    patch_bytes = np.zeros(tiles, np.int64)
    kernels: set[Kernel] = set()
    for superstep in supersteps:
        for batch in superstep.batches:
            steps += np.bincount(batch.calls["tile"], minlength=tiles)
            kernels.add(batch.kernel)
            if isinstance(batch.kernel, AssembledPatch):
                np.add.at(patch_bytes, batch.calls["tile"], batch.kernel.table_bytes(batch.calls))
        if superstep.rows:
            words = np.ones(tiles, np.int64)  # an idle tile's row only returns
            words[superstep.rows.tile] = superstep.rows.length
            steps += 1
            row_bytes += round_up(words * WORD, ROW_ALIGNMENT)
        if superstep.off_chip:
            steps += 1
            row_bytes += superstep.off_chip.code_bytes
    return with_kernels(steps, row_bytes, kernels)._replace(patch_bytes=patch_bytes)


def with_kernels(steps: Ints, row_bytes: Ints, kernels: Iterable[Kernel]) -> CodeSize:
    """Every tile has the machine code of all the program's kernels, at the same addresses."""
    sizes = [kernel.code_bytes for kernel in {kernel.routine for kernel in kernels}]
    return CodeSize(steps, row_bytes, np.full_like(steps, sum(sizes)), published=not all(sizes))
