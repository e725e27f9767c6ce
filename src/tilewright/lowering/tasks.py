"""The form that `lower` gives: *tasks*, on buffers that have no address yet.

A task is a batch of kernel calls, the transfers of one move, or a transfer with the outside. Its addresses
count from the start of each buffer on each tile.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeVar, cast

from tilewright.arrays import Array, Ints
from tilewright.errors import CheckError
from tilewright.graph import Origin, Value
from tilewright.kernels import Calls, Kernel, Library
from tilewright.planner.plan import Cost, Tensor
from tilewright.planner.supersteps import Join
from tilewright.program import Loop, Role
from tilewright.program.host_reads import Fragments, HostTable
from tilewright.program.off_chip import Peer
from tilewright.program.regions import Region, leaves

Leaf = TypeVar("Leaf")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory on many tiles that is in use over the same time. A constant is a `tensor` or a `table`."""

    origin: Origin
    sizes: Ints  # bytes on each tile
    role: Role = Role.TEMPORARY
    tensor: Tensor | None = None
    table: Array | None = field(default=None, repr=False)  # every tile's rows, in the tiles' order
    is_landing: bool = False  # whether a read from the host fills it, at the start of the host window

    def __str__(self) -> str:
        return f"{self.origin.name}[{self.sizes.max():,} bytes]"


class Use(NamedTuple):
    """A task's use of a buffer.

    `strides` has an entry for each loop that advances the address: the loop's level, where 0 is the
    outermost, and the bytes by which it advances on each tile.
    """

    buffer: Buffer
    strides: Mapping[int, Ints] = MappingProxyType({})

    def __str__(self) -> str:
        return str(self.buffer) + "".join(f"[i{level}]" for level in sorted(self.strides))


@dataclass(frozen=True, eq=False)
class CallTask:
    """Calls of one kernel. `uses` has a buffer for each of the kernel's operands."""

    kernel: Kernel
    calls: Calls
    uses: tuple[Use, ...]
    origin: Origin
    echo_of: "SendTask | None" = None  # the multicasts that can deliver these copies instead
    join: Join = Join.USUAL  # that of its move

    @property
    def reads(self) -> list[Use]:
        return [
            use for use, operand in zip(self.uses, self.kernel.operands, strict=True) if not operand.writes
        ]

    @property
    def writes(self) -> list[Use]:
        return [use for use, operand in zip(self.uses, self.kernel.operands, strict=True) if operand.writes]

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.writes))} = {self.kernel}({', '.join(map(str, self.reads))})"


@dataclass(frozen=True, eq=False)
class SendTask:
    """Segments of whole words to send, in bytes.

    A tile that needs words which it also multicasts can receive its own multicast, but only if the source and
    the target share no SRAM element, which is not known before placement. Such a segment is an *echo*. Each
    tile has calls in a `CallTask` that copy its echoes instead, and the linker keeps one of the two.
    """

    source: Use
    target: Buffer
    segments: Ints
    origin: Origin
    estimate: Cost
    echoes: Ints | None = None
    echo_target: Buffer | None = None  # where those land
    join: Join = Join.USUAL  # that of its move

    @property
    def reads(self) -> list[Use]:
        return [self.source]

    @property
    def writes(self) -> list[Use]:
        return [Use(buffer) for buffer in dict.fromkeys([self.target, self.echo_target]) if buffer]

    def __str__(self) -> str:
        return f"{self.target} = send({self.source}) in {len(self.segments):,} segments"


@dataclass(frozen=True, eq=False)
class OffChipTask:
    """A transfer with the outside. Each buffer is one vector, whose pieces are in the order of the tiles."""

    peer: Peer
    reads: list[Use]
    writes: list[Use]
    code_bytes: Ints  # of each tile's packets
    origin: Origin

    def __str__(self) -> str:
        sent, received = (", ".join(map(str, uses)) for uses in (self.reads, self.writes))
        return f"{received} = transfer with {self.peer}({sent})"


@dataclass(frozen=True, eq=False, kw_only=True)
class HostReadTask(OffChipTask):
    """One transfer from the host. It writes a landing buffer, and reads any positions of rows."""

    weights: Use  # a buffer that is only in the image
    fragments: Fragments
    offsets: Ints  # where each tile's fragment starts: in its own part of the weights, or in a row
    first_positions: Ints  # for each tile that reads rows, how many of its positions earlier transfers took
    table: HostTable | None

    def __str__(self) -> str:
        return f"{self.writes[0]} = read from host({', '.join(map(str, [self.weights, *self.reads]))})"


Task = CallTask | SendTask | OffChipTask
Step = list[Task]
"""The tasks of one step of a Plan, in order."""


class HostTensor(NamedTuple):
    """An input or an output, and the segments in elements that take the host's array to its buffer."""

    value: Value
    buffer: Buffer
    segments: Ints


class LoweredEntry(NamedTuple):
    name: str
    body: Region[Step]
    inputs: list[HostTensor]
    outputs: list[HostTensor]


@dataclass(frozen=True)
class Lowered:
    entries: list[LoweredEntry]
    state: list[Buffer]
    library: Library

    def verify(self) -> None:
        for entry in self.entries:
            verify_order((task for step in leaves(entry.body) for task in step), entry.inputs)

    def __str__(self) -> str:
        lines = []
        for entry in self.entries:
            lines += [f"{entry.name}:", *print_region(entry.body, lambda step: map(str, step))]
        return "\n".join(lines)


def verify_order(tasks: Iterable[Task], inputs: Iterable[HostTensor]) -> None:
    """No task may read a buffer that nothing before it has written, or write a constant."""
    written = {tensor.buffer for tensor in inputs}
    for task in tasks:
        if any(use.buffer not in written and not use.buffer.role.is_resident for use in task.reads):
            raise CheckError(f"{task.origin} reads a buffer that no earlier task writes")
        if any(use.buffer.role is Role.CONSTANT for use in task.writes):
            raise CheckError(f"{task.origin} writes to a constant")
        written.update(use.buffer for use in task.writes)


def print_region(region: Region[Leaf], lines_of: Callable[[Leaf], Iterable[str]]) -> Iterator[str]:
    for item in region:
        if isinstance(item, Loop):
            yield f"  repeat {item.count}:"
            yield from (f"  {line}" for line in print_region(cast(Region[Leaf], item.body), lines_of))
        else:
            yield from (f"  {line}" for line in lines_of(item))
