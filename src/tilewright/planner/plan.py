"""A Plan: tensors, each with one layout, and the steps that fill them.

A step is a kernel, which runs on every tile that holds its result, or a move. A Graph value is not
a tensor but a *view of one*, so reshapes and transposes cost nothing until a move carries them out.
Only a loop's carried tensors, and the target of a concatenation, are written more than once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.arrays import Array
from tilewright.errors import CheckError
from tilewright.graph import Origin, Value
from tilewright.graph.ops import Scale
from tilewright.kernels import Kernel
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.route import Staging
from tilewright.planner.choices import Choices


def factors(scale: Scale, sign: int = 1) -> tuple[float, ...]:
    return tuple(2.0 ** (sign * exponent) for exponent in scale)


class Cost(NamedTuple):
    """An estimate for one run of a step, on the tile that fares worst in each."""

    compute: float = 0
    exchange: float = 0  # 0 if nothing crosses tiles
    code: float = 0  # bytes of calls, rows and tables, which stay for good
    scratch: float = 0  # bytes of outbox and inbox
    copied: float = 0  # bytes that local copies move
    traffic: float = 0  # bytes sent or received
    fragments: float = 0

    @property
    def cycles(self) -> float:
        return self.compute + self.exchange


class Assumption(NamedTuple):
    """A kernel that does not exist, on which a step's cost rests. It may do an earlier step's work too."""

    kernel: str
    cycles: float
    instead_of: float  # the cycles of the real kernels that would do the same
    absorbs: "Compute | None" = None


@dataclass(frozen=True, eq=False)
class Weights:
    """Constant data on the host: one flat array, or one for each iteration of a loop."""

    name: str
    layers: Sequence[Array] = field(repr=False)
    sliced: bool


class Contents(NamedTuple):
    """What a resident tensor is loaded with: each layer of `weights`, through `view`, over 2^`scale`."""

    weights: Weights
    view: View
    scale: Scale


@dataclass(frozen=True, eq=False)
class Tensor:
    layout: Layout
    origin: Origin
    contents: Contents | None = None
    stack: "Tensor | None" = None  # set if this is the layer of that tensor that a loop has reached
    alias: "Tensor | None" = None  # set if this is that tensor's bytes, where they are, cut in another way

    @property
    def storage(self) -> "Tensor":
        return self.stack or self.alias or self


class Place(NamedTuple):
    """Where a value is: `view` takes positions in the value to positions in the tensor."""

    tensor: Tensor
    view: View


@dataclass(frozen=True, eq=False)
class Move:
    """Fills `target` with `view` of `source`. A `partial` move leaves the view's fill untouched.

    One that `gathers_partials` brings each holder of `target` its stretch of the other tiles' partial sums.
    """

    source: Tensor
    view: View
    target: Tensor
    staging: Staging
    origin: Origin
    cost: Cost
    partial: bool = False
    gathers_partials: bool = False
    assumption: Assumption | None = None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.source,)

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (self.target,)

    def __str__(self) -> str:
        staged = f" staged at {(self.staging.name or '').lower()}" * bool(self.staging)
        return "move" + f"{self.view}" * (not self.view.is_identity) + staged


@dataclass(frozen=True, eq=False)
class Compute:
    kernel: Kernel
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    scalars: tuple[float, ...]  # one, or one for each iteration of a loop
    origin: Origin
    cost: Cost
    assumption: Assumption | None = None

    def __str__(self) -> str:
        return self.kernel.name


@dataclass(frozen=True, eq=False)
class Loop:
    steps: tuple[Move | Compute, ...]
    count: int


Step = Move | Compute | Loop


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: tuple[tuple[Value, Place], ...]
    steps: tuple[Step, ...]
    outputs: tuple[tuple[Value, Place], ...]
    estimated_cycles: int
    choices: Choices
    places: dict[Value, Place]  # where each Graph value that is computed first appears

    def walk(self) -> Iterator[Move | Compute]:
        return (step for step, _ in self.runs())

    def runs(self) -> Iterator[tuple[Move | Compute, int]]:
        """Each step, and how many times it runs."""
        for step in self.steps:
            yield from ((x, step.count) for x in step.steps) if isinstance(step, Loop) else [(step, 1)]

    def verify(self, tiles: int) -> None:
        filled = {place.tensor.storage for _, place in self.inputs}
        for step in self.walk():
            tensors = [*step.operands, *step.results]
            if step.assumption:
                raise CheckError(
                    f"{step.origin} needs {step.assumption.kernel}, a kernel that does not exist"
                )
            if any(x.storage not in filled and not x.storage.contents for x in step.operands):
                raise CheckError(f"{step.origin} reads a tensor that nothing has filled")
            if any(x.layout.last_tile >= tiles for x in tensors):
                raise CheckError(f"{step.origin} uses more tiles than there are")
            if isinstance(step, Move):
                sizes = step.source.layout.size, step.target.layout.size
                fits = step.gathers_partials or sizes == (step.view.source_size, step.view.size)
                if not fits or len({x.layout.dtype for x in tensors}) > 1:
                    raise CheckError(f"{step.origin} moves between tensors that do not match")
            elif not all(_tiles(step.results[0]) <= _tiles(x) for x in tensors):
                raise CheckError(f"{step.origin} has operands on different tiles")
            filled.update(x.storage for x in step.results)
        if not all(place.view.permutes for _, place in (*self.inputs, *self.outputs)):
            raise CheckError("an input or an output does not have exactly one place for each element")

    def __str__(self) -> str:
        numbers: dict[Tensor, int] = {}

        def use(tensor: Tensor) -> str:
            if contents := tensor.storage.contents:
                return f"{contents.weights.name}: {tensor.layout}"
            return f"%{numbers.setdefault(tensor.storage, len(numbers))}" + "[i]" * bool(tensor.stack)

        def lines(steps: Sequence[Step]) -> Iterator[str]:
            for step in steps:
                if isinstance(step, Loop):
                    yield from (f"repeat {step.count}:", *(f"  {line}" for line in lines(step.steps)))
                else:
                    operands = ", ".join(map(use, step.operands))
                    results = ", ".join(f"{use(x)}: {x.layout}" for x in step.results)
                    yield f"{results} = {step}({operands})  # {step.origin.name}"

        inputs = [f"{use(place.tensor)}: {place.tensor.layout} = input {x.name}" for x, place in self.inputs]
        steps = list(lines(self.steps))
        return "\n".join(
            [*inputs, *steps, f"return {', '.join(use(place.tensor) for _, place in self.outputs)}"]
        )


def _tiles(tensor: Tensor) -> set[int]:
    return set(tensor.layout.pieces[:, s.TILE].tolist())
