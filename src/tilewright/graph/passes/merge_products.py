"""Merge products of one value with several weights, such as Q, K and V, into one wide product.

The value then crosses the chip once. Their biases merge too, with zeros for a product that has none.
In a loop, weights may also be the slices of a constant stack.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import as_array
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter, concatenate
from tilewright.numerics.errors import largest

MOST_RATIO = 2**6
"""How many times larger than another's the largest weight of a merged product may be. FP8 spans 2^15."""


def merge_products(block: Block) -> Block:
    return _Merger(block, {}).merged()


class _Merger:
    """`stacks` has the data that each of a loop's inputs is sliced from, and gains the merged ones."""

    def __init__(self, block: Block, stacks: dict[Value, Array]) -> None:
        self.block, self.stacks, self.graph = block, stacks, Rewriter()

    def merged(self) -> Block:
        siblings: dict[Value, list[Node]] = defaultdict(list)
        for node in filter(self._has_weights, self.block.nodes):
            siblings[node.operands[0]].append(node)
        groups = {
            node: group for nodes in siblings.values() for group in self._alike(nodes) for node in group
        }
        for node in self.block.nodes:
            if node.results and node.results[0] in self.graph:
                continue
            if isinstance(node.op, ops.Repeat):
                self._merge_inside(node, node.op)
            elif len(groups.get(node, ())) > 1:
                self._merge(groups[node])
            else:
                self.graph.copy(node)
        return self.graph.finish(self.block)

    def _alike(self, products: list[Node]) -> list[list[Node]]:
        """The products in groups whose weights are of like size, since merged weights share an FP8 scale."""
        if len(products) == 1:
            return [products]
        sizes = {x: largest(distinct(as_array(self._data(x.operands[1])))) for x in products}
        groups: dict[float, list[Node]] = defaultdict(list)
        for product, size in sizes.items():
            like = (first for first in groups if max(first, size) <= MOST_RATIO * min(first, size))
            groups[next(like, size)].append(product)
        return list(groups.values())

    def _merge_inside(self, node: Node, loop: ops.Repeat) -> None:
        inputs, operands, at = loop.body.inputs, self.graph.operands(node), loop.carried
        pairs = list(zip(inputs, operands, strict=True))[at : at + loop.sliced]
        stacks = {item: stack.data for item, stack in pairs if stack.data is not None}
        body = _Merger(loop.body, stacks).merged()
        items = [item for item in stacks if item not in inputs]
        operands[at:at] = [Value(stacks[x].shape, x.dtype, x.name, stacks[x]) for x in items]
        body = replace(body, inputs=(*inputs[:at], *items, *inputs[at:]))
        loop = replace(loop, body=body, sliced=loop.sliced + len(items))
        self.graph.substitute(node.results, self.graph.emit(loop, operands, node.origin))

    def _data(self, value: Value) -> Array | None:
        return self.stacks.get(value, value.data)

    def _has_weights(self, node: Node) -> bool:
        if node.op != ops.MatMul():
            return False
        weights = node.operands[1]
        return self._data(weights) is not None and len(weights.shape) == 2

    def _bias(self, product: Node) -> tuple[Node, Value] | None:
        """The addition of a constant that is a product's only use, and that constant."""
        user = self.block.sole_user(product.results[0])
        constants = [x for x in user.operands if self._data(x) is not None] if user else []
        return (user, constants[0]) if user and user.op == ops.Map("add") and constants else None

    def _merge(self, products: list[Node]) -> None:
        origin = Origin(_joined([product.origin.name for product in products]), products[0].origin.source)
        weights = self._side_by_side([product.operands[1] for product in products])
        (wide,) = self.graph.emit(ops.MatMul(), [self.graph[products[0].operands[0]], weights], origin)
        biases = [self._bias(product) for product in products]
        if any(biases):
            pairs = zip(biases, products, strict=True)
            terms = [bias[1] if bias else _zeros_like(product.results[0]) for bias, product in pairs]
            (wide,) = self.graph.emit(ops.Map("add"), [wide, self._side_by_side(terms)], origin)
        start = 0
        for product, bias in zip(products, biases, strict=True):
            node, stop = bias[0] if bias else product, start + product.results[0].shape[-1]
            part = self.graph.slice(wide, len(wide.shape) - 1, start, stop, node.origin)
            self.graph.substitute([*product.results, *node.results], [part, part])
            start = stop

    def _side_by_side(self, parts: list[Value]) -> Value:
        """Constants, joined along the last axis."""
        count = max((self.stacks[x].shape[:1] for x in parts if x in self.stacks), default=())
        arrays = [np.broadcast_to(as_array(self._data(x)), count + x.shape) for x in parts]
        data, name = concatenate(arrays, arrays[0].ndim - 1), _joined([x.name for x in parts if x.name])
        joined = Value(data.shape[len(count) :], parts[0].dtype, name, None if count else data)
        if count:
            self.stacks[joined] = data
        return joined


def _zeros_like(x: Value) -> Value:
    return Value(*x.type, data=np.broadcast_to(np.float32(0), x.shape))


def _joined(names: list[str]) -> str:
    """One name for merged things: "a.q.w" and "a.k.w" give "a.q+k.w"."""
    paths = [name.split(".") for name in names]
    if len({len(path) for path in paths}) > 1:
        return "+".join(names)
    return ".".join("+".join(dict.fromkeys(parts)) for parts in zip(*paths, strict=True))
