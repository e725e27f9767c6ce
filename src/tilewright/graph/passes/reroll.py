"""Roll identical layers into a `repeat`, so that they are planned, and their code stored, once.

A run of nodes whose operations and types recur with some period is a candidate. It becomes a
loop if each operand is wired alike in every layer: to the same node of that layer or of the one
before (carried), to one value outside (invariant), or to something outside that is the layer's own,
such as its weights or its cache (sliced). What is used afterwards must be a carried value of the last
layer, or else be used of every layer (stacked).
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import is_blank, stack_of_blanks
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Op, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.graph.passes.split_loops import joined_product
from tilewright.layout import View

Layers = list[Sequence[Node]]


def reroll(block: Block) -> Block:
    reordered = shared_work_first(block)
    return block if (rolled := _rolled(reordered)) is reordered else rolled


def _rolled(block: Block) -> Block:
    for layers in possible_layers(block):
        if rolled := with_loop(block, layers):
            return _rolled(rolled)
    return block


def possible_layers(block: Block) -> Iterator[Layers]:
    """Each way to divide a recurring stretch of nodes into layers. Its wiring may still rule a loop out."""
    for start, period, count in _candidates(block):
        yield [block.nodes[start + i * period : start + (i + 1) * period] for i in range(count)]


def with_loop(block: Block, layers: Layers) -> Block | None:
    """The block with a loop in place of these layers, if they are wired alike."""
    if not (loop := _roll(block, layers)):
        return None
    start, stop = block.nodes.index(layers[0][0]), block.nodes.index(layers[-1][-1]) + 1
    return replace(block, nodes=(*block.nodes[:start], *loop, *block.nodes[stop:]))


def shared_work_first(block: Block) -> Block:
    """Take what is not a layer's own work out from among the layers.

    Masks, rotary tables and the slices of a cache follow from no norm or product, and go first. They
    would otherwise stand in the first layer that uses them, and make it look unlike the others.
    An operation with effects stays where it is, once the layers have begun.
    """
    main: dict[Node, None] = {}  # an ordered set
    for node in block.nodes:
        heavy = isinstance(node.op, ops.Norm | ops.Repeat) or (
            isinstance(node.op, ops.MatMul) and node.operands[0].shape[-1] > 1
        )
        follows = any(block.producers.get(x) in main for x in node.operands)
        if heavy or follows or (main and node.op.has_effects):
            main[node] = None
    # What leads only to the first of the main nodes may be the start of the first layer, and stays.
    leading = {next(iter(main), None)}
    for node in reversed(block.nodes):
        users = (user for result in node.results for user in block.users[result])
        if node not in main and not node.op.has_effects and leading.issuperset(users):
            leading.add(node)
    return replace(block, nodes=tuple(sorted(block.nodes, key=lambda x: x in main or x in leading)))


def _candidates(block: Block) -> Iterator[tuple[int, int, int]]:
    """The start, period and count of every recurring run with a product in it, most nodes saved first."""
    kinds: dict[object, int] = {}
    signatures = [
        (_without_scales(node.op), *((x.type, x.data is None) for x in node.operands)) for node in block.nodes
    ]
    codes = np.array([kinds.setdefault(signature, len(kinds)) for signature in signatures])
    products = np.cumsum([0] + [isinstance(node.op, ops.MatMul) for node in block.nodes])
    runs = []
    for period in range(1, len(codes) // 2 + 1):
        edges = np.flatnonzero(np.diff(codes[period:] == codes[:-period], prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2] + period
        worthy = (stops - starts >= 2 * period) & (products[starts + period] > products[starts])
        runs += [(start, stop, period) for start, stop in zip(starts[worthy], stops[worthy], strict=True)]
    for start, stop, period in sorted(runs, key=_most_saved_first):
        # The run may begin or end with nodes that only look like part of a layer.
        most = (stop - start) // period
        for count in range(most, max(most - 3, 1), -1):
            firsts = range(start, stop - count * period + 1)
            for first in sorted(firsts, key=lambda first: _crossing(block, first + period, period)):
                yield first, period, count


def _crossing(block: Block, boundary: int, period: int) -> int:
    """The elements that one layer would hand to the next."""
    made = {result for node in block.nodes[boundary - period : boundary] for result in node.results}
    used = {operand for node in block.nodes[boundary : boundary + period] for operand in node.operands}
    return sum(value.size for value in made & used)


def _most_saved_first(run: tuple[int, int, int]) -> tuple[int, int]:
    """A key to sort by. A loop saves the nodes of all its layers but one. Shorter layers win a tie."""
    start, stop, period = run
    layers = (stop - start) // period
    return -(layers - 1) * period, period


class _Wiring(NamedTuple):
    """How values pass between the layers. A result is known by its position among its layer's results."""

    results: list[list[Value]]  # of each layer
    made_at: dict[Value, tuple[int, int]]  # each result's layer and position
    carried: dict[int, Value]  # the positions that the next layer uses, and what the first layer uses instead
    stacked: list[int]  # the positions that are used afterwards of every layer


def _roll(block: Block, layers: Layers) -> list[Node] | None:
    """The layers as one loop, with the nodes that stack its operands and take its results apart."""
    wiring = _wiring_of(block, layers)
    return _LoopBuilder(layers, wiring).build() if wiring else None


def _operands_of(nodes: Sequence[Node]) -> Iterator[tuple[Value, ...]]:
    """For each operand of a node that every layer has, what that operand is in each layer."""
    return zip(*(node.operands for node in nodes), strict=True)


def _wiring_of(block: Block, layers: Layers) -> _Wiring | None:
    """The layers' wiring, or None if it is not one that a loop can have."""
    results = [[result for node in layer for result in node.results] for layer in layers]
    made_at = {result: (i, j) for i, layer in enumerate(results) for j, result in enumerate(layer)}
    carried: dict[int, Value] = {}
    for nodes in zip(*layers, strict=True):
        for values in _operands_of(nodes):
            places = [made_at.get(value) for value in values]
            j = places[-1][1] if places[-1] else None
            if j is None:  # from outside: one value for all the layers, or one for each
                is_shared_or_own = len(set(values)) in (1, len(values)) or values[0].data is not None
                wired = not any(places) and is_shared_or_own
            elif places[0]:  # from the same layer
                wired = places == [(i, j) for i in range(len(layers))]
            else:  # from the layer before
                wired = places[1:] == [(i, j) for i in range(len(layers) - 1)]
                wired &= carried.setdefault(j, values[0]) is values[0]
            if not wired:
                return None
    inside = {node for layer in layers for node in layer}
    escaping = {value for value in made_at if not inside.issuperset(block.users[value])}
    stacked = sorted({made_at[value][1] for value in escaping - {results[-1][j] for j in carried}})
    if not carried or not all(layer[j] in escaping for layer in results[:-1] for j in stacked):
        return None
    return _Wiring(results, made_at, carried, stacked)


class _LoopBuilder:
    """Builds the loop for some layers. Its body is made from the first layer."""

    def __init__(self, layers: Layers, wiring: _Wiring) -> None:
        self.layers = layers
        self.wiring = wiring
        self.origin = _common_origin([layer[-1] for layer in layers])
        self.before = Rewriter()  # the nodes that stack operands
        self.body = Rewriter()
        # The body's inputs:
        self.carried = {j: Value(*x.type, wiring.results[0][j].name) for j, x in wiring.carried.items()}
        self.sliced: dict[Value, Value] = {}  # each with the stack that it is an item of
        self.invariant: dict[Value, None] = {}  # an ordered set
        self._items: dict[tuple[Value, ...], Value] = {}  # so that the same values are stacked only once

    def build(self) -> list[Node]:
        results, _, carried, stacked = self.wiring
        count = len(self.layers)
        for nodes in zip(*self.layers, strict=True):
            operands = [self._operand(values) for values in _operands_of(nodes)]
            made = self.body.emit(_common_op(nodes), operands, _common_origin(nodes))
            self.body.substitute(nodes[0].results, made)
        inputs = (*self.carried.values(), *self.sliced, *self.invariant)
        outputs = tuple(self.body[results[0][j]] for j in (*carried, *stacked))
        stacks = {
            j: Value((count, *results[0][j].shape), results[0][j].dtype, self.origin.name) for j in stacked
        }
        loop = Node(
            ops.Repeat(Block(inputs, tuple(self.body.nodes), outputs), count, len(carried), len(self.sliced)),
            (*carried.values(), *self.sliced.values(), *self.invariant),
            (*(results[-1][j] for j in carried), *stacks.values()),
            self.origin,
        )
        after = [
            self._taking_item(stack, i, layer[j])
            for j, stack in stacks.items()
            for i, layer in enumerate(results)
            if layer[j] not in loop.results
        ]
        return [*self.before.nodes, loop, *after]

    def _operand(self, values: tuple[Value, ...]) -> Value:
        """What the body uses for an operand that is each of these values in turn."""
        first, made_at = values[0], self.wiring.made_at
        if values[-1] in made_at:
            return self.body[first] if first in made_at else self.carried[made_at[values[-1]][1]]
        if first.data is not None:
            return first if _all_equal(values) else self._sliced_constants(values)
        if first is not values[1]:
            return self._sliced_values(values)
        self.invariant[first] = None
        return first

    def _sliced_constants(self, values: tuple[Value, ...]) -> Value:
        item = _item_for(values)
        data = _stack([value.data for value in values if value.data is not None])
        self.sliced[item] = Value(data.shape, item.dtype, item.name, data)
        return item

    def _sliced_values(self, values: tuple[Value, ...]) -> Value:
        if values not in self._items:
            item = self._items[values] = _item_for(values)
            parts = [self.before.reshape(value, (1, *value.shape), self.origin) for value in values]
            (self.sliced[item],) = self.before.emit(ops.Concat(0), parts, self.origin)
        return self._items[values]

    def _taking_item(self, stack: Value, index: int, item: Value) -> Node:
        view = View.strided([item.size], [1], index * item.size, stack.size)
        return Node(ops.Reindex(view, item.shape), (stack,), (item,), self.origin)


def _item_for(values: Sequence[Value]) -> Value:
    """An input of the body that stands for each of some values in turn."""
    return Value(*values[0].type, generalised_name([value.name for value in values]))


def _without_scales(op: Op) -> Op:
    """Products that differ only in their FP8 scales are alike, since each iteration may have its own."""
    return replace(op, scales=((), ())) if isinstance(op, ops.MatMul) and op.scales else op


def _common_op(nodes: Sequence[Node]) -> Op:
    products = [node.op for node in nodes if isinstance(node.op, ops.MatMul)]
    return joined_product(products) if products else nodes[0].op


def _common_origin(nodes: Sequence[Node]) -> Origin:
    names = [node.origin.name for node in nodes]
    return Origin(generalised_name(names), nodes[0].origin.source, tuple(names))


def _all_equal(constants: Sequence[Value]) -> bool:
    first, *others = (distinct(value.data) for value in constants if value.data is not None)
    return all(other is first or np.array_equal(other, first) for other in others)


def _stack(arrays: list[Array]) -> Array:
    """`np.stack` that keeps the items' broadcasts, and the order in memory of the first."""
    shape = np.broadcast_shapes(*(distinct(array).shape for array in arrays))
    order = sorted(range(len(shape)), key=lambda axis: -abs(arrays[0].strides[axis]))
    if any(map(is_blank, arrays)):
        stack = stack_of_blanks([distinct(array) for array in arrays], shape, order)
    else:
        stack = np.empty([len(arrays), *(shape[axis] for axis in order)], np.result_type(*arrays))
        stack = stack.transpose(0, *(1 + order.index(axis) for axis in range(len(shape))))
        for i, array in enumerate(arrays):
            stack[i] = distinct(array)
    return np.broadcast_to(stack, (len(arrays), *arrays[0].shape))


def generalised_name(names: list[str]) -> str:
    """["layer.0.fc1", "layer.1.fc1"] gives "layer.*.fc1". The first layer may begin with another's work."""
    last = re.split(r"(\d+)", names[-1])
    first = next(parts for name in names if (parts := re.split(r"(\d+)", name))[::2] == last[::2])
    return "".join(a if a == b else "*" for a, b in zip(first, last, strict=True))
