"""Expand packed weights just before they are used, in as many rounds as memory demands.

A product's weights are expanded whole if there is room. Otherwise a loop expands some of their rows at a
time, and stacks the results. A look-up finds the packed rows that it wants, and expands only those.

A table that is also a product's weights, as a tied head is, is cut by columns instead. Its look-ups then run
in the same rounds and read the same copy, and the product adds up its rounds' results.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.graph import Block, Node, Op, Origin, Value, ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Type
from tilewright.graph.module import Module
from tilewright.graph.packed import Expand, GatherCodes, Packed
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.layout import View
from tilewright.layout.view import Shape, strides_of
from tilewright.numerics import DType
from tilewright.numerics.packing import PANEL
from tilewright.planner.capacity import live_bytes_in
from tilewright.planner.choices import Choice, Choices, Key
from tilewright.planner.keys import name_operations
from tilewright.planner.limits import Limits

MOST_SHARE = 0.5
"""The share of a tile's free memory that an expansion may take. The product needs the rest."""


class _Rounds(NamedTuple):
    """How one matrix is expanded, wherever it is used."""

    number: int
    is_tied: bool  # whether it is both looked up and multiplied


def expand_weights(module: Module, limits: Limits) -> tuple[Module, Choices]:
    """The model without `Packed` operations, and the choices that made it."""
    keys = name_operations(*module.blocks)
    users: dict[tuple[int, Shape], list[Node]] = defaultdict(list)
    for node in keys:
        if isinstance(node.op, Packed):
            users[node.op.matrix, node.operands[1].shape].append(node)
    chosen = {key: Choice(packed=False) for key in keys.values() if limits.fixed[key].packed is False}
    if not users:
        return module, Choices(chosen)
    live = live_bytes_in(module)
    rounds: dict[Node, _Rounds] = {}
    for nodes in users.values():
        rounds |= dict.fromkeys(nodes, _choose_rounds(nodes, keys, live, limits))
    chosen |= {
        keys[node]: Choice(packed=True, expansions=x.number if node.op.kind == "matmul" else None)
        for node, x in rounds.items()
    }
    return module.map(_Expander(rounds).rewrite), Choices(chosen)


def _choose_rounds(
    nodes: list[Node], keys: dict[Node, Key], live: dict[Node, int], limits: Limits
) -> _Rounds:
    """The fewest rounds that leave every product with these weights enough room."""
    products = [node for node in nodes if node.op.kind == "matmul"]
    if not products:
        return _Rounds(1, False)
    op = products[0].op
    words = products[0].operands[1]
    is_tied = len(products) < len(nodes)
    assert isinstance(op, Packed)
    units = words.shape[-1] * op.packing.per_word // op.packing.grain if is_tied else words.shape[-2]
    counts = [n for n in range(1, units + 1) if units % n == 0]
    for key in (keys[node] for node in products):
        if fixed := limits.fixed[key].expansions:
            if fixed not in counts:
                raise limits.fixed.refusal(key, f"its expansions must be a number that divides {units:,}")
            return _Rounds(fixed, is_tied)
    # The weights are live twice over: where they were expanded, and where they are multiplied.
    tiles = limits.target.tiles
    needed = 2 * words.size * op.packing.per_word * op.weights.dtype.bytes / tiles
    room = max(limits.room - max(live[node] for node in products) // tiles, limits.room // 4)
    useful = counts if is_tied else [n for n in counts if n == 1 or units // n >= PANEL]
    return _Rounds(next((n for n in useful if needed / n <= MOST_SHARE * room), useful[-1]), is_tied)


class _Nodes(Rewriter):
    """Makes the nodes of one operation."""

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.origin = origin

    def add(self, op: Op, *operands: Value) -> Value:
        return self.emit(op, operands, self.origin)[0]

    def view(self, x: Value, view: View, shape: Shape) -> Value:
        return x if view.is_identity and shape == x.shape else self.add(ops.Reindex(view, shape), x)

    def weights(
        self, expand: Expand, arrays: Sequence[Value], dtype: DType, shape: Shape, side: int
    ) -> Value:
        """Expanded rows as an operand of `shape`: cropped, broadcast, and perhaps transposed."""
        rows = self.add(expand, *arrays)
        if dtype is not rows.dtype:
            rows = self.add(ops.Cast(dtype), rows)
        strides = [
            step if size > 1 else 0 for size, step in zip(rows.shape, strides_of(rows.shape), strict=True)
        ]
        if side:
            strides[-2:] = strides[-1], strides[-2]
        return self.view(rows, View.strided(shape, strides, 0, rows.size), shape)

    def loop(
        self,
        body: Callable[..., Value],
        stacks: Sequence[Value],
        invariant: Sequence[Value],
        carried: Sequence[Value] = (),
    ) -> Value:
        """A loop with one result. `body` takes a `_Nodes`, and what it sees of each operand in turn."""
        inner = _Nodes(self.origin)
        inputs = [Value(*x.type, x.name) for x in carried]
        inputs += [Value(x.shape[1:], x.dtype, x.name) for x in stacks]
        inputs += [Value(*x.type, x.name) for x in invariant]
        result = body(inner, *inputs)
        block = Block(tuple(inputs), tuple(inner.nodes), (result,))
        loop = ops.Repeat(block, stacks[0].shape[0], len(carried), len(stacks))
        return self.add(loop, *carried, *stacks, *invariant)

    def zeros(self, x: Value, wanted: Type) -> Value:
        """Zeros, as the padding after `x`. The cache could not make a new constant again."""
        padding = View.strided(wanted.shape, [0] * len(wanted.shape), x.size, x.size + 1)
        zeros = self.view(x, View.pad((x.size,), [(0, 1)]).then(padding), wanted.shape)
        return zeros if zeros.dtype is wanted.dtype else self.add(ops.Cast(wanted.dtype), zeros)

    def joined(self, stack: Value, axis: int, shape: Shape) -> Value:
        """A stack's items end to end along a negative `axis`, cropped to `shape`."""
        order = list(range(1, len(stack.shape)))
        order.insert(len(order) + axis, 0)
        whole = list(stack.shape[1:])
        whole[axis] *= stack.shape[0]
        cropping = View.strided(shape, strides_of(whole), 0, stack.size)
        return self.view(stack, View.transpose(stack.shape, order).then(cropping), shape)


class _Expander:
    def __init__(self, rounds: dict[Node, _Rounds]) -> None:
        self.rounds = rounds
        self._stacks: dict[tuple[int, Op], Value] = {}  # so that all users of a constant share its stack

    def rewrite(self, block: Block) -> Block:
        graph = Rewriter()
        for node in block.nodes:
            op = node.op
            if isinstance(op, ops.Repeat):
                graph.copy(node, replace(op, body=self.rewrite(op.body)))
            elif isinstance(op, Packed):
                made = _Nodes(node.origin)
                other, *arrays = graph.operands(node)
                rounds = self.rounds[node]
                if isinstance(op.op, ops.Gather):
                    result = self._look_up(made, op, other, arrays, rounds)
                elif rounds.number == 1:
                    result = _multiply(made, op, other, arrays, op.weights.shape, rounds.is_tied)
                elif rounds.is_tied:
                    result = self._multiply_by_columns(
                        made, op, other, arrays, rounds.number, node.results[0]
                    )
                else:
                    result = self._multiply_by_rows(made, op, other, arrays, rounds.number, node.results[0])
                graph.nodes += made.nodes
                graph.substitute(node.results, [result])
            else:
                graph.copy(node)
        return graph.finish(block)

    def _split(self, made: _Nodes, x: Value, axis: int, count: int) -> Value:
        """A value in `count` equal parts along a negative `axis`, as a stack."""
        shape, strides = list(x.shape), strides_of(x.shape)
        shape[axis] //= count
        view = View.strided([count, *shape], [shape[axis] * strides[axis], *strides], 0, x.size)
        op = ops.Reindex(view, (count, *shape))
        if x.data is None:
            return made.add(op, x)
        return self._stacks.setdefault((id(x.data), op), fold(op, [x])[0])

    def _multiply_by_rows(
        self, made: _Nodes, op: Packed, x: Value, arrays: list[Value], count: int, result: Value
    ) -> Value:
        axis, shape = -1 if op.side else -2, list(op.weights.shape)
        shape[axis] = arrays[0].shape[-2] // count

        def body(inner: _Nodes, *inputs: Value) -> Value:
            return _multiply(inner, op, inputs[-1], inputs[:-1], tuple(shape), looked_up=False)

        stack = made.loop(body, [self._split(made, array, -2, count) for array in arrays], [x])
        return made.joined(stack, axis, result.shape)

    def _multiply_by_columns(
        self, made: _Nodes, op: Packed, x: Value, arrays: list[Value], count: int, result: Value
    ) -> Value:
        width = arrays[0].shape[-1] * op.packing.per_word
        shape = list(op.weights.shape)
        axis, own_axis = (-1, -2) if op.side else (-2, -1)
        shape[own_axis] = width // count
        widths, padded = [(0, 0)] * len(x.shape), list(x.shape)
        widths[axis], padded[axis] = (0, width - x.shape[axis]), width
        x = made.view(x, View.pad(x.shape, widths), tuple(padded))
        cut = len(arrays) if op.packing.group else 1  # a whole row's scale serves every round

        def body(inner: _Nodes, total: Value, part: Value, *own: Value) -> Value:
            product = _multiply(inner, op, part, own, tuple(shape), looked_up=True)
            return inner.add(ops.Map("add"), total, product)

        stacks = [self._split(made, x, axis, count), *(self._split(made, y, -1, count) for y in arrays[:cut])]
        return made.loop(body, stacks, arrays[cut:], [made.zeros(x, result.type)])

    def _look_up(
        self, made: _Nodes, op: Packed, positions: Value, arrays: list[Value], rounds: _Rounds
    ) -> Value:
        words, *by_group = arrays
        gather = GatherCodes(op.packing) if rounds.is_tied else op.op
        if rounds.number == 1:
            found = made.add(gather, words, positions)
        else:
            parts = self._split(made, words, -1, rounds.number)
            stack = made.loop(lambda inner, *inputs: inner.add(gather, *inputs), [parts], [positions])
            found = made.joined(stack, -1, (positions.size, words.shape[-1]))
        origin = made.origin._replace(name=f"{made.origin.name}.scales", layers=())
        others = [made.emit(op.op, [table, positions], origin)[0] for table in by_group]
        shape = positions.size, op.weights.shape[-1]
        return made.weights(Expand(op.packing), [found, *others], op.weights.dtype, shape, op.side)


def _multiply(
    made: _Nodes, op: Packed, x: Value, arrays: Sequence[Value], shape: Shape, looked_up: bool
) -> Value:
    weights = made.weights(Expand(op.packing, looked_up), arrays, op.weights.dtype, shape, op.side)
    return made.add(op.op, *((x, weights) if op.side else (weights, x)))
