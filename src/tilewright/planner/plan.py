"""A Plan: tensors, each with one layout, and the steps that fill them.

A step is a kernel, which runs on every tile that holds its result, or a move. A Graph value is not
a tensor but a *view of one*, so reshapes and transposes cost nothing until a move carries them out.
Only a loop's carried tensors, and the target of a concatenation, are written more than once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.errors import CheckError
from tilewright.graph import Origin, Value
from tilewright.kernels import Kernel
from tilewright.layout import Layout, View
from tilewright.layout import segments as s
from tilewright.layout.route import Staging
from tilewright.native import Array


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
    scale: int


@dataclass(frozen=True, eq=False)
class Tensor:
    layout: Layout
    origin: Origin
    contents: Contents | None = None
    stack: "Tensor | None" = None  # set if this is the layer of that tensor that a loop has reached

    @property
    def storage(self) -> "Tensor":
        return self.stack or self


class Place(NamedTuple):
    """Where a value is: `view` takes positions in the value to positions in the tensor."""

    tensor: Tensor
    view: View


@dataclass(frozen=True, eq=False)
class Move:
    """Fills `target` with `view` of `source`. A `partial` move leaves the view's fill untouched."""

    source: Tensor
    view: View
    target: Tensor
    staging: Staging
    origin: Origin
    partial: bool = False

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
    scalar: float
    origin: Origin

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

    def walk(self) -> Iterator[Move | Compute]:
        for step in self.steps:
            yield from step.steps if isinstance(step, Loop) else [step]

    def verify(self, tiles: int) -> None:
        filled = {place.tensor for _, place in self.inputs}
        for step in self.walk():
            tensors = [*step.operands, *step.results]
            if any(x.storage not in filled and not x.storage.contents for x in step.operands):
                raise CheckError(f"{step.origin} reads a tensor that nothing has filled")
            if any(x.layout.last_tile >= tiles for x in tensors):
                raise CheckError(f"{step.origin} uses more tiles than there are")
            if isinstance(step, Move):
                sizes = step.source.layout.size, step.target.layout.size
                if (
                    sizes != (step.view.source_size, step.view.size)
                    or len({x.layout.dtype for x in tensors}) > 1
                ):
                    raise CheckError(f"{step.origin} moves between tensors that do not match")
            elif len({frozenset(x.layout.pieces[:, s.TILE].tolist()) for x in tensors}) > 1:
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
