"""A Plan in DOT, with the conventions of osmarks/ipu-stack's opportunity graphs.

A box is a tensor: its number and the Graph value that it is a copy of, its shape, its type and order,
and its owners and replicas. Results are bold. An ellipse is a step, with its optimistic and conservative
cycles for one run, and the assumptions that those rest on. It is red if there are any.
"""

from collections.abc import Iterator

from tilewright.graph import Value
from tilewright.kernels.cast import CAST_FP8, Cast
from tilewright.kernels.transpose import Transpose
from tilewright.planner import Plan
from tilewright.planner.missing import CAUTION
from tilewright.planner.plan import Compute, Loop, Move, Tensor


def draw(plan: Plan) -> str:
    return "\n".join(["digraph plan {", *(f"  {line}" for line in _Drawing(plan).lines()), "}"])


def _quoted(*lines: str) -> str:
    """As text, whatever it holds: Graphviz reads backslashes and HTML's entities in a label."""
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'


def _kind(step: Move | Compute) -> str:
    if isinstance(step, Move):
        return "Redistribute" if step.cost.exchange else "Pack"
    if isinstance(step.kernel, Cast) and not (step.assumption and step.assumption.absorbs):
        return "Cast" if step.kernel is CAST_FP8 and not step.assumption else "CastAndPack"
    return step.assumption.kernel if step.assumption else step.kernel.name


class _Drawing:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.results = plan, {place.tensor.storage for _, place in plan.outputs}
        self.values = {place.tensor.storage: value for value, place in (*plan.inputs, *plan.places.items())}
        self.absorbed = {step.assumption.absorbs for step in plan.walk() if step.assumption}
        self.boxes: dict[Tensor, str] = {}
        self.copy_of: dict[Tensor, tuple[int, Value | None]] = {}
        self.steps = self.originals = 0

    def lines(self) -> Iterator[str]:
        yield from ("rankdir=TB; nodesep=0.2; ranksep=0.35;", "node [fontname=monospace,fontsize=11];")
        for _, place in self.plan.inputs:
            yield from self._box(place.tensor)
        for number, step in enumerate(self.plan.steps):
            if isinstance(step, Loop):
                yield f'subgraph cluster_{number} {{ label="repeat {step.count}";'
                yield from (f"  {line}" for inner in step.steps for line in self._step(inner))
                yield "}"
            else:
                yield from self._step(step)

    def _box(self, tensor: Tensor, original: Tensor | None = None) -> Iterator[str]:
        layout, stored = tensor.layout, tensor.storage
        if stored in self.boxes:
            return
        self.boxes[stored] = name = f"v{len(self.boxes)}"
        if original:
            self.copy_of[stored] = self.copy_of[original.storage]
        else:
            self.copy_of[stored], self.originals = (
                (self.originals, self.values.get(stored)),
                self.originals + 1,
            )
        high, value = self.copy_of[stored]
        shape = (
            value.shape
            if value and value.size == layout.size
            else [cut.size for cut in layout.cuts if cut.size > 1]
        )
        label = _quoted(
            f"{name} / high {high}",
            str(list(shape)),
            f"{str(layout.dtype).upper()} {layout.order}",
            f"{len(layout.pieces)} owners, {layout.replicas} replicas",
        )
        yield f"{name} [shape=box,label={label},tooltip={_quoted(str(tensor.origin))}];"
        if stored in self.results:
            yield f"{name} [penwidth=3];"

    def _step(self, step: Move | Compute) -> Iterator[str]:
        if step in self.absorbed:
            return
        assumed, operands, results = step.assumption, step.operands, step.results
        if assumed and (earlier := assumed.absorbs):
            operands = (*earlier.operands, *(x for x in operands if x not in earlier.results))
            results = (*earlier.results, *results)
        copies = isinstance(step, Move) or (isinstance(step.kernel, Cast | Transpose) and len(results) == 1)
        for tensor in operands:
            yield from self._box(tensor)
        for tensor in results:
            yield from self._box(tensor, operands[0] if copies else None)
        least = step.cost.exchange + (assumed.cycles if assumed else step.cost.compute)
        most = least + (CAUTION - 1) * (assumed.cycles if assumed else 0)
        assumptions = f'{{MissingKernel("{assumed.kernel}")}}' if assumed else "{}"
        label = _quoted(_kind(step), f"{round(least)} / {round(most)} cycles", assumptions)
        name, operation, self.steps = f"s{self.steps}", _quoted(step.origin.name), self.steps + 1
        color = "red" if assumed else "black"
        yield f"{name} [label={label},color={color},operation={operation},xlabel={operation}];"
        yield from (f"{self.boxes[x.storage]} -> {name};" for x in operands)
        yield from (f"{name} -> {self.boxes[x.storage]};" for x in results)
