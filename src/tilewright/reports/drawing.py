"""Turning a Plan into a Diagram, labelled as osmarks/ipu-stack labels its opportunity graphs.

A tensor shows its number and that of the Graph value that it is a copy of, its shape, its type and order,
and its owners and replicas. A step shows its kind, its cycles for one run, and any kernel that it assumes.
"""

from collections.abc import Sequence

from tilewright.diagram import Diagram, Group, Node
from tilewright.graph import Value
from tilewright.kernels.cast import CAST_FP8, Cast
from tilewright.kernels.transpose import Transpose
from tilewright.planner import Plan
from tilewright.planner.imagined import CAUTION
from tilewright.planner.plan import Action, Compute, Loop, Move, OffChipStep, Step, Tensor


def draw(plan: Plan) -> Diagram:
    """The plan's tensors and steps as nodes, with a group for each loop."""
    drawing = _Drawing(plan)
    for _, place in plan.inputs:
        drawing.add_tensor(place.tensor, None)
    drawing.add_steps(plan.steps, None)
    return Diagram(tuple(drawing.nodes), tuple(drawing.edges), tuple(drawing.groups))


def _kind(step: Action) -> str:
    if isinstance(step, Move):
        return "Redistribute" if step.cost.exchange else "Pack"
    if isinstance(step, OffChipStep):
        return f"Transfer with {step.peer}"
    if isinstance(step.kernel, Cast) and not (step.assumption and step.assumption.absorbs):
        return "Cast" if step.kernel is CAST_FP8 and not step.assumption else "CastAndPack"
    return step.assumption.kernel if step.assumption else step.kernel.name


class _Drawing:
    """A Diagram that is being built."""

    def __init__(self, plan: Plan) -> None:
        self.results = {place.tensor.storage for _, place in plan.outputs}
        self.values = {place.tensor.storage: value for value, place in (*plan.inputs, *plan.places.items())}
        self.absorbed = {step.assumption.absorbs for step in plan.walk() if step.assumption}
        self.nodes: list[Node] = []
        self.edges: list[tuple[int, int]] = []
        self.groups: list[Group] = []
        self.node_of: dict[Tensor, int] = {}
        self.copy_of: dict[Tensor, tuple[int, Value | None]] = {}  # the original's number and value
        self.originals = 0

    def add_steps(self, steps: Sequence[Step], group: int | None) -> None:
        for step in steps:
            if isinstance(step, Loop):
                self.groups.append(Group(f"repeat {step.count}", step.count, group))
                self.add_steps(step.steps, len(self.groups) - 1)
            elif step not in self.absorbed:
                self._add_step(step, group)

    def add_tensor(self, tensor: Tensor, group: int | None, original: Tensor | None = None) -> int:
        """The index of the tensor's node, which is added when the tensor is first seen."""
        layout, stored = tensor.layout, tensor.storage
        if stored in self.node_of:
            return self.node_of[stored]
        if original:
            self.copy_of[stored] = self.copy_of[original.storage]
        else:
            self.copy_of[stored] = self.originals, self.values.get(stored)
            self.originals += 1
        number, value = self.copy_of[stored]
        if value and value.size == layout.size:
            shape = list(value.shape)
        else:
            shape = [cut.size for cut in layout.cuts if cut.size > 1]
        lines = (
            f"v{len(self.node_of)} / high {number}",
            str(shape),
            f"{str(layout.dtype).upper()} {layout.order}",
            f"{len(layout.pieces)} owners, {layout.replicas} replicas",
        )
        origin, is_result = tensor.origin, stored in self.results
        self.node_of[stored] = len(self.nodes)
        self.nodes.append(Node(lines, False, origin.name, origin.source, is_result=is_result, group=group))
        return self.node_of[stored]

    def _add_step(self, step: Action, group: int | None) -> None:
        operands, results = step.operands, step.results
        if step.assumption and (earlier := step.assumption.absorbs):
            operands = (*earlier.operands, *(x for x in operands if x not in earlier.results))
            results = (*earlier.results, *results)
        converts = isinstance(step, Compute) and isinstance(step.kernel, Cast | Transpose)
        copies = isinstance(step, Move) or (converts and len(results) == 1)
        read = [self.add_tensor(tensor, group) for tensor in operands]
        written = [self.add_tensor(tensor, group, operands[0] if copies else None) for tensor in results]
        self.edges += [(tensor, len(self.nodes)) for tensor in read]
        self.edges += [(len(self.nodes), tensor) for tensor in written]
        self.nodes.append(_step_node(step, group))


def _step_node(step: Action, group: int | None) -> Node:
    optimistic = conservative = round(step.cost.cycles)
    missing_kernel = ""
    if step.assumption:
        missing_kernel = step.assumption.kernel
        optimistic = round(step.cost.exchange + step.assumption.cycles)
        conservative = round(step.cost.exchange + CAUTION * step.assumption.cycles)
    lines = [_kind(step), f"{optimistic} / {conservative} cycles"]
    if missing_kernel:
        lines.append(f'{{MissingKernel("{missing_kernel}")}}')
    cycles = optimistic, conservative
    return Node(tuple(lines), True, step.origin.name, "", cycles, missing_kernel, group=group)
