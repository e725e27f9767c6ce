"""The `Loop` that PyTorch's exporter writes for an `nn.EmbeddingBag`.

    for i in range(count):
        bag = slice(starts[i], ends[i])
        yield reduce(table[indices[bag]] * weights[bag, None])

The length of each slice depends on data. So every item is looked up once, and a mask [bag, item] says which
items each bag has. That is the same for any offsets, even those of bags that overlap.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from tilewright.frontends.onnx.tensors import Computed, Tensor, array_of
from tilewright.graph import Graph, Value, composites

_REDUCTIONS = {"ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "max"}


class Bags(NamedTuple):
    """What such a loop computes."""

    reduction: str
    tensors: list[Tensor]  # the table, the indices, the starts, the ends, and the weights if there are any


class _OtherLoopError(Exception):
    """The body is not that of an embedding bag."""


def _require(condition: object) -> None:
    if not condition:
        raise _OtherLoopError


def find_bags(body: onnx.GraphProto, outer: Mapping[str, Tensor | None]) -> Bags | None:
    """None for any other loop, and for one whose offsets are constants, which can be written out."""
    try:
        return _Matcher(body, outer).bags()
    except _OtherLoopError:
        return None


class _Matcher:
    """Follows a body back from its result."""

    def __init__(self, body: onnx.GraphProto, outer: Mapping[str, Tensor | None]) -> None:
        self.body, self.outer = body, outer
        self.makers = {name: node for node in body.node for name in node.output if not node.domain}

    def bags(self) -> Bags:
        _require((len(self.body.input), len(self.body.output)) == (2, 2) and not self.body.initializer)
        condition, result = (x.name for x in self.body.output)
        _require(self._numbers(condition) == [True])
        reduction = self._maker(result, *_REDUCTIONS)
        _require(self._axes(reduction) == [0] and _attribute(reduction, "keepdims", 1) == 0)
        items, weights = self._maker(reduction.input[0], "Gather", "Mul"), None
        if items.op_type == "Mul":
            weights = self._unsqueezed(items.input[1], 1)
            items = self._maker(items.input[0], "Gather")
        _require(_attribute(items, "axis", 0) == 0)
        indices, *bounds = self._slice(items.input[1])
        vectors = [indices, *map(self._of_each_iteration, bounds)]
        if weights:
            weights, *same_bounds = self._slice(weights)
            _require(same_bounds == bounds)
            vectors.append(weights)
        tensors = [self._tensor(items.input[0], 2), *(self._tensor(name, 1) for name in vectors)]
        _require(not weights or tensors[-1].shape == tensors[1].shape)
        _require(any(isinstance(x, Computed) for x in tensors[2:4]))
        return Bags(_REDUCTIONS[reduction.op_type], tensors)

    def _maker(self, name: str, *op_types: str) -> onnx.NodeProto:
        _require(name in self.makers and self.makers[name].op_type in op_types)
        return self.makers[name]

    def _tensor(self, name: str, rank: int) -> Tensor:
        tensor = self.outer.get(name)
        if tensor is None or len(tensor.shape) != rank:
            raise _OtherLoopError
        return tensor

    def _numbers(self, name: str) -> object:
        """The values of a constant, of the body's own or from outside it."""
        tensor, node = self.outer.get(name), self.makers.get(name)
        if node and node.op_type == "Cast" and _attribute(node, "to", 0) == onnx.TensorProto.BOOL:
            return self._numbers(node.input[0])
        if node and node.op_type == "Constant" and node.attribute[0].name == "value":
            tensor = array_of(node.attribute[0].t)
        return tensor.ravel().tolist() if isinstance(tensor, np.ndarray) else None

    def _axes(self, node: onnx.NodeProto) -> object:
        """Later opsets have them as an input."""
        return self._numbers(node.input[1]) if len(node.input) > 1 else _attribute(node, "axes", None)

    def _unsqueezed(self, name: str, axis: int) -> str:
        node = self._maker(name, "Unsqueeze")
        _require(self._axes(node) == [axis])
        return str(node.input[0])

    def _slice(self, name: str) -> Sequence[str]:
        """The vector, the start and the end of a slice without a step."""
        inputs = list(self._maker(name, "Slice").input)
        _require(len(inputs) == 4 and self._numbers(inputs[3]) == [0])
        return inputs[:3]

    def _of_each_iteration(self, name: str) -> str:
        """The vector whose item for this iteration is `name`."""
        vector, position = self._maker(self._unsqueezed(name, 0), "Gather").input
        _require(position == self.body.input[0].name)
        return str(vector)


def _attribute(node: onnx.NodeProto, name: str, default: object) -> object:
    return next((onnx.helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


def reduce_bags(g: Graph, reduction: str, count: int, operands: Sequence[Value]) -> Value:
    """As in ONNX Runtime, an empty bag has a sum and a mean of 0, and a maximum of minus infinity."""
    table, indices, starts, ends, *weights = operands
    items = composites.take(g, table, indices, 0)
    if weights:
        items = g.map("mul", items, g.reshape(weights[0], (-1, 1)))

    def bound(offsets: Value) -> Value:
        column = g.reshape(g.slice(offsets, 0, 0, count), (count, 1))
        return composites.from_the_end(g, column, indices.size)

    positions = composites.iota(g, (1, indices.size), 1)
    is_member = g.map("and", g.map("ge", positions, bound(starts)), g.map("lt", positions, bound(ends)))
    if reduction == "max":
        candidates = g.map("select", g.reshape(is_member, (count, -1, 1)), items, -np.inf)
        return g.reduce("max", candidates, 1)
    shares = g.cast(is_member, str(items.dtype))
    sums = g.matmul(shares, items, fp8=False)
    if reduction == "sum":
        return sums
    sizes = g.map("max", g.reduce("sum", g.cast(is_member, "i32")), 1)
    return g.map("div", sums, g.cast(g.reshape(sizes, (count, 1)), str(items.dtype)))
