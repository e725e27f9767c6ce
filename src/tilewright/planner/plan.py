"""A Plan: tensors, each with one layout, and the steps that fill them.

A step is a kernel, which runs on every tile that holds its result, a move, or a transfer with the
outside of the chip. A Graph value is not a tensor but a *view of one*, so reshapes and transposes cost
nothing until a move carries them out.
A tensor is written once, unless it is the home of a carried value or of state, the target of a
concatenation, or a table that is updated in place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.errors import CheckError
from tilewright.graph import Origin, Value
from tilewright.graph.ops import Scale
from tilewright.kernels import Kernel
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.route import Staging
from tilewright.layout.view import Shape
from tilewright.planner.choices import Choices
from tilewright.planner.supersteps import Join
from tilewright.program.host_reads import Fragments
from tilewright.program.off_chip import Peer

UNSCALED: Scale = (0,)


def factors(scale: Scale, sign: int = 1) -> tuple[float, ...]:
    """The powers of two that an FP8 scale stands for, or with a `sign` of -1 their reciprocals."""
    return tuple(2.0 ** (sign * exponent) for exponent in scale)


class Cost(NamedTuple):
    """An estimate for one run of a step, on the tile that fares worst in each."""

    compute: float = 0
    exchange: float = 0  # 0 if nothing crosses tiles
    code: float = 0  # bytes of calls, rows and tables, which stay for good
    scratch: float = 0  # bytes of outbox and inbox
    traffic: float = 0  # bytes sent or received
    fragments: float = 0

    @property
    def cycles(self) -> float:
        return self.compute + self.exchange


class Assumption(NamedTuple):
    """A kernel that does not exist, on which a step's cost rests. Only the opportunity report makes these."""

    kernel: str
    cycles: float
    instead_of: float  # the cycles of the real kernels that would do the same
    absorbs: "Compute | None" = None  # an earlier step whose work it does too


@dataclass(frozen=True, eq=False)
class Weights:
    """Constant data on the host: one flat array, or if loops slice it, one for each of their iterations.

    Layers are in row-major order: the innermost loop's iteration varies fastest.
    """

    name: str
    layers: Sequence[Array] = field(repr=False)
    source: Array = field(repr=False)  # the constant that the layers came from
    slicings: tuple[tuple[View, Shape], ...] = ()  # what each loop slices: a view of the layers before it
    on_host: bool = False  # whether they stay there, and are read at each use

    @property
    def sliced(self) -> bool:
        return bool(self.slicings)


class Contents(NamedTuple):
    """What a resident tensor is loaded with: each layer of `weights`, through `view`, over 2^`scale`."""

    weights: Weights
    view: View
    scale: Scale


@dataclass(frozen=True, eq=False)
class Tensor:
    layout: Layout
    origin: Origin
    contents: Contents | None = None  # set if it is resident: loaded with the chip, and never freed
    stack: "Tensor | None" = None  # set if this is the layer of that tensor that a loop has reached
    alias: "Tensor | None" = None  # set if this is that tensor's bytes, cut another way or changed in place
    level: int = 0  # of a layer, the depth of the loop that advances it. The outermost is 0
    mutable: bool = False  # whether it is the home of state, so that `contents` are only its first value

    @property
    def storage(self) -> "Tensor":
        """The tensor that owns its bytes."""
        parent = self.stack or self.alias
        return parent.storage if parent else self

    @property
    def is_on_host(self) -> bool:
        """Whether it is weights that the host keeps in this layout. Only a HostReadStep may read them."""
        contents = self.storage.contents
        return contents is not None and contents.weights.on_host

    @property
    def advances(self) -> bool:
        """Whether its address changes with a loop."""
        return self.alias.advances if self.alias else self.stack is not None


class Place(NamedTuple):
    """Where a value is: `view` takes positions in the value to positions in the tensor."""

    tensor: Tensor
    view: View


@dataclass(frozen=True, eq=False)
class Move:
    """Fills `target` with `view` of `source`. A `partial` move leaves the view's fill untouched.

    One that `gathers_partials` brings each owner of `target` its slice of the other tiles' partial sums.
    """

    source: Tensor
    view: View
    target: Tensor
    staging: Staging
    origin: Origin
    cost: Cost
    partial: bool = False
    gathers_partials: bool = False
    join: Join = Join.USUAL
    assumption: Assumption | None = None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.source,)

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (self.target,)

    def __str__(self) -> str:
        text = "move" if self.view.is_identity else f"move{self.view}"
        if self.join is not Join.USUAL:
            text = f"{self.join.name.lower()} {text}"
        return f"{text} staged at {(self.staging.name or '').lower()}" if self.staging else text


@dataclass(frozen=True, eq=False)
class Compute:
    kernel: Kernel
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    scalars: tuple[float, ...]  # one, or one for each iteration of the innermost loop around it
    origin: Origin
    cost: Cost
    assumption: Assumption | None = None
    has_plain_sums: bool = False  # whether it adds or subtracts elementwise, and none of that is masking

    def __str__(self) -> str:
        return self.kernel.name


@dataclass(frozen=True, eq=False)
class OffChipStep:
    """Offers flat tensors to a peer outside the chip, and fills others from it. No work passes this step."""

    peer: Peer
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    code_bytes: Ints  # of each tile's packets
    origin: Origin
    cost: Cost
    assumption: None = None

    def __str__(self) -> str:
        return f"transfer with {self.peer}"


@dataclass(frozen=True, eq=False)
class HostReadStep(OffChipStep):
    """Fills a tensor with weights from the host: all of them, or with a second operand, rows at positions."""

    fragments: Fragments = field(kw_only=True)  # all that each tile reads

    def __str__(self) -> str:
        return "read from host"


@dataclass(frozen=True, eq=False)
class Loop:
    steps: "tuple[Step, ...]"
    count: int


Action = Move | Compute | OffChipStep
Step = Action | Loop


def nested(steps: Sequence[Step], counts: tuple[int, ...] = ()) -> Iterator[tuple[Action, tuple[int, ...]]]:
    """Each move and kernel, with the counts of the loops around it, outermost first."""
    for step in steps:
        if isinstance(step, Loop):
            yield from nested(step.steps, (*counts, step.count))
        else:
            yield step, counts


@dataclass(frozen=True, eq=False)
class EntryPlan:
    """The steps of one entry point. Its state is not among its inputs and outputs."""

    name: str
    inputs: tuple[tuple[Value, Place], ...]
    steps: tuple[Step, ...]
    outputs: tuple[tuple[Value, Place], ...]

    @property
    def estimated_cycles(self) -> int:
        return round(sum(math.prod(counts) * step.cost.cycles for step, counts in nested(self.steps)))


class Outcome(NamedTuple):
    """Why a search stopped where it did."""

    tried: int  # partial plans
    width: int  # of the beam
    full_beams: int  # the operations after which the beam was full, so that plans may have been dropped
    memory: int  # the bytes of `Limits.room` that the best plan is estimated to use
    over_limit: int  # the bytes by which that is over the limit

    def __str__(self) -> str:
        text = f"The search tried {self.tried:,} partial plans"
        if self.full_beams:
            text += f", and stopped at its budget: at {self.full_beams:,} points it kept only {self.width}."
        else:
            text += ", and ran out of ways to try before it reached its budget."
        if self.over_limit:
            text += f" None kept to its limit of memory, and the best is {self.over_limit:,} bytes over."
        return text


@dataclass(frozen=True, eq=False)
class Plan:
    entries: tuple[EntryPlan, ...]
    choices: Choices
    places: dict[Value, Place]  # where each Graph value that is computed first appears
    outcome: Outcome
    notes: tuple[str, ...] = ()  # for the user
    state: tuple[Place, ...] = ()  # the home of each of the Module's states

    @property
    def estimated_cycles(self) -> int:
        """For one run of each entry point."""
        return sum(entry.estimated_cycles for entry in self.entries)

    @property
    def inputs(self) -> tuple[tuple[Value, Place], ...]:
        return tuple(pair for entry in self.entries for pair in entry.inputs)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of all entry points, one after another."""
        return tuple(step for entry in self.entries for step in entry.steps)

    @property
    def outputs(self) -> tuple[tuple[Value, Place], ...]:
        return tuple(pair for entry in self.entries for pair in entry.outputs)

    def walk(self) -> Iterator[Action]:
        return (step for step, _ in nested(self.steps))

    def runs(self) -> Iterator[tuple[Action, int]]:
        """Each move and kernel, and how many times it runs."""
        return ((step, math.prod(counts)) for step, counts in nested(self.steps))

    def verify(self, tiles: int) -> None:
        for entry in self.entries:
            filled = {place.tensor.storage for _, place in entry.inputs}
            for step, counts in nested(entry.steps):
                if any(x.storage not in filled and not x.storage.contents for x in step.operands):
                    raise CheckError(f"{step.origin} reads a tensor that nothing has filled")
                if fault := _fault_of(step, counts, tiles):
                    raise CheckError(f"{step.origin} {fault}")
                filled.update(x.storage for x in step.results)
        if not all(place.view.permutes for _, place in (*self.inputs, *self.outputs)):
            raise CheckError("an input or an output does not have exactly one place for each element")

    def __str__(self) -> str:
        printer = _Printer()
        lines = []
        for entry in self.entries:
            if len(self.entries) > 1:
                lines.append(f"entry {entry.name}:")
            lines += [f"{printer.define(place.tensor)} = input {x.name}" for x, place in entry.inputs]
            lines += printer.lines(entry.steps)
            lines.append(f"return {', '.join(printer.use(place.tensor) for _, place in entry.outputs)}")
        return "\n".join(lines)


def _fault_of(step: Action, counts: tuple[int, ...], tiles: int) -> str | None:
    """The rule that a step breaks, in loops with these counts."""
    tensors = [*step.operands, *step.results]
    if step.assumption:
        return f"needs {step.assumption.kernel}, a kernel that does not exist"
    if any(x.layout.last_tile >= tiles for x in tensors):
        return "uses more tiles than there are"
    if any(x.storage.contents and not x.storage.mutable for x in step.results):
        return "writes to weights"
    if any(x.stack and x.level >= len(counts) for x in tensors):
        return "uses a layer of a stack outside its loop"
    if isinstance(step, HostReadStep):
        return None if step.operands[0].is_on_host else "reads from the host what is not there"
    if any(x.is_on_host for x in tensors):
        return "uses weights that it has not read from the host"
    if isinstance(step, Move):
        sizes = step.source.layout.size, step.target.layout.size
        fits = step.gathers_partials or sizes == (step.view.source_size, step.view.size)
        if not fits or step.source.layout.dtype is not step.target.layout.dtype:
            return "moves between tensors that do not match"
    elif isinstance(step, OffChipStep):
        if any(x.advances or x.layout.slices is None for x in tensors):
            return "transfers a tensor that is not flat, or whose address advances"
    elif len(step.scalars) not in (1, *counts[-1:]):
        return "does not have a scale for each iteration of its loop"
    else:
        working = step.results[0].layout.pieces[:, s.TILE]
        if not all(np.isin(working, x.layout.pieces[:, s.TILE]).all() for x in tensors):
            return "has operands on different tiles"
    return None


class _Printer:
    """Prints steps, and numbers their tensors. The indices of loops are i0, i1 and so on."""

    def __init__(self) -> None:
        self._numbers: dict[Tensor, int] = {}

    def name(self, tensor: Tensor) -> str:
        if tensor.stack:
            return f"{self.name(tensor.stack)}[i{tensor.level}]"
        if contents := tensor.storage.contents:
            return contents.weights.name
        return f"%{self._numbers.setdefault(tensor.storage, len(self._numbers))}"

    def define(self, tensor: Tensor) -> str:
        return f"{self.name(tensor)}: {tensor.layout}"

    def use(self, tensor: Tensor) -> str:
        return self.define(tensor) if tensor.storage.contents else self.name(tensor)

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                yield f"repeat {step.count}:"
                yield from (f"  {line}" for line in self.lines(step.steps))
            else:
                operands = ", ".join(map(self.use, step.operands))
                results = ", ".join(map(self.define, step.results))
                yield f"{results} = {step}({operands})  # {step.origin.name}"
