"""Roll identical layers into a `repeat`, so that they are planned, and their code stored, once.

A stretch of nodes whose operations and types recur with some period is a candidate. It becomes a
loop if each operand is wired alike in every layer: to the same node of that layer or of the one
before (carried), to one value outside (invariant), or to something outside that is the layer's own,
such as its weights or its cache (sliced). What is used afterwards must be a carried value of the last
layer, or else be used of every layer (stacked).
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    """The start, period and count of every recurring stretch with a product in it, most nodes saved first."""
    kinds: dict[object, int] = {}
    signatures = [
        (_without_scales(node.op), *((x.type, x.data is None) for x in node.operands)) for node in block.nodes
    ]
    codes = np.array([kinds.setdefault(signature, len(kinds)) for signature in signatures])
    products = np.cumsum([0] + [isinstance(node.op, ops.MatMul) for node in block.nodes])
    stretches = []
    for period in range(1, len(codes) // 2 + 1):
        edges = np.flatnonzero(np.diff(codes[period:] == codes[:-period], prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2] + period
        worthy = (stops - starts >= 2 * period) & (products[starts + period] > products[starts])
        stretches += [
            (start, stop, period) for start, stop in zip(starts[worthy], stops[worthy], strict=True)
        ]
    for start, stop, period in sorted(stretches, key=lambda s: (s[2] - (s[1] - s[0]) // s[2] * s[2], s[2])):
        # The stretch may begin or end with nodes that only look like part of a layer.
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


def _roll(block: Block, layers: Layers) -> list[Node] | None:
    """The layers as one loop, with the nodes that stack its operands and take its results apart."""
    results = [[result for node in layer for result in node.results] for layer in layers]
    made_at = {result: (i, j) for i, layer in enumerate(results) for j, result in enumerate(layer)}
    carried: dict[int, Value] = {}  # which result of the layer before, and what stands for it in the first
    uses: list[list[tuple[Value, ...]]] = []
    for nodes in zip(*layers, strict=True):
        uses.append(list(zip(*(node.operands for node in nodes), strict=True)))
        for values in uses[-1]:
            places = [made_at.get(value) for value in values]
            j = places[-1][1] if places[-1] else None
            if j is None:
                wired = not any(places) and (
                    len(set(values)) in (1, len(values)) or values[0].data is not None
                )
            elif places[0]:
                wired = places == [(i, j) for i in range(len(layers))]
            else:
                wired = places[1:] == [(i, j) for i in range(len(layers) - 1)]
                wired &= carried.setdefault(j, values[0]) is values[0]
            if not wired:
                return None
    inside = {node for layer in layers for node in layer}
    escaping = {value for value in made_at if not inside.issuperset(block.users[value])}
    stacked = sorted({made_at[value][1] for value in escaping - {results[-1][j] for j in carried}})
    if not carried or not all(layer[j] in escaping for layer in results[:-1] for j in stacked):
        return None

    states = {j: Value(*first.type, results[0][j].name) for j, first in carried.items()}
    sliced: dict[Value, Value] = {}
    items: dict[tuple[Value, ...], Value] = {}
    invariant: dict[Value, None] = {}
    outer, body, origin = Rewriter(), Rewriter(), _common_origin([layer[-1] for layer in layers])

    def operand(values: tuple[Value, ...]) -> Value:
        if values[-1] in made_at:
            return body[values[0]] if values[0] in made_at else states[made_at[values[-1]][1]]
        if values[0].data is None and values[0] is not values[1]:
            if values not in items:
                parts = [outer.reshape(value, (1, *value.shape), origin) for value in values]
                items[values] = Value(*values[0].type, generalised_name([value.name for value in values]))
                (sliced[items[values]],) = outer.emit(ops.Concat(0), parts, origin)
            return items[values]
        if values[0].data is None:
            invariant[values[0]] = None
        elif not _all_equal(values):
            data = _stack([value.data for value in values if value.data is not None])
            item = Value(*values[0].type, generalised_name([value.name for value in values]))
            sliced[item] = Value(data.shape, item.dtype, item.name, data)
            return item
        return values[0]

    for nodes, node_uses in zip(zip(*layers, strict=True), uses, strict=True):
        operands = [operand(use) for use in node_uses]
        body.substitute(nodes[0].results, body.emit(_common_op(nodes), operands, _common_origin(nodes)))
    outputs = tuple(body[results[0][j]] for j in (*carried, *stacked))
    loop = Block((*states.values(), *sliced, *invariant), tuple(body.nodes), outputs)
    stacks = {
        j: Value((len(layers), *results[0][j].shape), results[0][j].dtype, origin.name) for j in stacked
    }
    whole = Node(
        ops.Repeat(loop, len(layers), len(carried), len(sliced)),
        (*carried.values(), *sliced.values(), *invariant),
        (*(results[-1][j] for j in carried), *stacks.values()),
        origin,
    )
    parts = [
        Node(
            ops.Reindex(View.strided([x.size], [1], i * x.size, stack.size), x.shape), (stack,), (x,), origin
        )
        for j, stack in stacks.items()
        for i, x in enumerate(layer[j] for layer in results)
        if x not in whole.results
    ]
    return [*outer.nodes, whole, *parts]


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
