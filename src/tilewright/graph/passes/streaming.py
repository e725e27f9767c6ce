"""Leave some constants on the host, and cut the products whose weights are too large to read at once.

A constant that is `on_host` is read each time that it is used. A product's weights are cut along the axis
that becomes the result's, into a part that stays resident and *chunks* that are read one after another:

    x @ W   ->   concat(x @ W[:, :kept], repeat(x @ chunk), x @ W[:, tail:])

That changes no sum. Only where a narrow strip is still too large is the inner axis cut too, and then the
chunks' products are added in F32. Within a loop of layers, each layer's weights are cut alike.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, ceil_div, round_up
from tilewright.graph import ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.module import Module
from tilewright.graph.packed import Packed
from tilewright.graph.passes.scopes import Scope, Stack, stacks_in_body
from tilewright.kernels.matmul import PANEL_COLUMNS
from tilewright.layout import View
from tilewright.layout.view import Shape
from tilewright.numerics import DType

GRAIN = 32
"""Chunks are multiples of this many elements, which are whole panels in every format."""
MOST_CHUNKS_AT_ONCE = 2
"""Weights that are no larger than this many chunks are read whole."""
PACKED_SHARES = 16
"""Packed weights keep a whole number of this many equal shares resident."""


def stream_constants(module: Module, kept: Mapping[int, float], chunk_bytes: int) -> Module:
    """Leave on the host each constant whose array's `id` is in `kept`, but for the share that this gives.

    Only a constant that nothing but products use may keep a share.
    """
    streamer = _Streamer(kept, chunk_bytes)
    return module.map(lambda block: streamer.rewrite(block, Scope(), {}))


def only_rearranges(node: Node) -> bool:
    """Whether a node is a view that weights can be followed through, and cut behind."""
    return isinstance(node.op, ops.Reindex) and not node.op.view.fills and not node.op.view.repeats


@dataclass(frozen=True)
class _Stack(Stack):
    """A stack that may be streamed."""

    kept: float  # the share of it that stays resident: 1 unless it is streamed


class _Product(NamedTuple):
    op: ops.MatMul
    side: int  # which operand is the weights
    origin: Origin

    @property
    def outer_axis(self) -> int:
        """The axis of the weights that the result has too. It is the other operand's inner axis."""
        return -1 if self.side else -2

    @property
    def inner_axis(self) -> int:
        return -2 if self.side else -1

    def ordered(self, weights: Value, other: Value) -> list[Value]:
        return [other, weights] if self.side else [weights, other]


def _accumulate(scope: Scope, total: Value | None, term: Value, origin: Origin) -> Value:
    """Add a term to a sum, which is in F32 if it is floating-point."""
    term = scope.cast(term, _sum_type(term.dtype), origin)
    return scope.emit(ops.Map("add"), [total, term], origin)[0] if total else term


def _move_axis(scope: Scope, x: Value, shape: Shape, source: int, destination: int, origin: Origin) -> Value:
    """`x` in another shape, and then with one axis moved."""
    order = list(range(len(shape)))
    order.insert(destination, order.pop(source))
    view = ops.Reindex(View.transpose(shape, order), tuple(shape[axis] for axis in order))
    return scope.emit(view, [x], origin)[0]


def _sum_type(dtype: DType) -> DType:
    return DType.F32 if dtype.is_float else dtype


class _Run(NamedTuple):
    """Equal parts of an axis, one after another."""

    start: int
    width: int
    parts: int = 1
    on_host: bool = True


class _Streamer:
    def __init__(self, kept: Mapping[int, float], chunk_bytes: int) -> None:
        self._kept = kept
        self._chunk_bytes = chunk_bytes
        # Entry points must get the very same arrays, by which the planner knows that they share them.
        self._arrays: dict[tuple[object, ...], tuple[Array, Array]] = {}

    # Following constants to their products

    def rewrite(self, block: Block, scope: Scope, stacks: dict[Value, _Stack]) -> Block:
        """`stacks` has the block's inputs that are constants."""
        for value in block.users:
            if value.data is not None:
                stacks[value] = _Stack(value, (), self._kept.get(id(value.data), 1))
                if stacks[value].kept < 1:
                    scope.substitute([value], [replace(value, on_host=True)])
        for node in block.nodes:
            streamed = [i for i, x in enumerate(node.operands) if x in stacks and stacks[x].kept < 1]
            if isinstance(node.op, ops.Repeat):
                scope.substitute(node.results, self._loop(node, node.op, scope, stacks))
            elif isinstance(node.op, ops.MatMul) and streamed:
                side = max(streamed, key=lambda i: node.operands[i].size)
                weights, other = stacks[node.operands[side]], scope[node.operands[1 - side]]
                product = _Product(node.op, side, node.origin)
                scope.substitute(node.results, [self._multiply(product, weights, other, scope)])
            elif isinstance(node.op, Packed) and 1 in streamed and stacks[node.operands[1]].kept:
                arrays = [stacks[x] for x in node.operands[1:]]
                scope.substitute(node.results, [self._multiply_packed(node, node.op, arrays, scope)])
            else:
                scope.copy(node)
                if streamed and only_rearranges(node):
                    stacks[node.results[0]] = self._viewed(stacks[node.operands[0]], node)
        return scope.finish(block)

    def _loop(
        self, node: Node, loop: ops.Repeat, scope: Scope, stacks: Mapping[Value, _Stack]
    ) -> tuple[Value, ...]:
        inside = scope.body_of(node, loop)
        inner_stacks = stacks_in_body(node, loop, stacks, inside.level)
        return inside.close(replace(loop, body=self.rewrite(loop.body, inside, inner_stacks)), node.origin)

    def _viewed(self, stack: _Stack, node: Node) -> _Stack:
        assert isinstance(node.op, ops.Reindex)
        view = stack.view_of_each(node.op)

        def viewed(_: Array) -> Array:
            (folded,) = fold(view, [stack.constant])
            assert folded.data is not None
            return folded.data

        return replace(stack, constant=self._derived(stack.constant, view, viewed))

    def _derived(self, constant: Value, key: object, make: Callable[[Array], Array]) -> Value:
        assert constant.data is not None
        if (id(constant.data), key) not in self._arrays:
            self._arrays[id(constant.data), key] = constant.data, make(constant.data)
        _, data = self._arrays[id(constant.data), key]
        return replace(constant, shape=data.shape, data=data)

    # Cutting a product

    def _multiply(self, product: _Product, weights: _Stack, other: Value, scope: Scope) -> Value:
        """The product, in as many parts as its weights need."""
        size = math.prod(weights.item_shape) * (1 if product.op.scales else weights.constant.dtype.bytes)
        axes = [axis for axis in (product.outer_axis, product.inner_axis) if weights.item_shape[axis] > GRAIN]
        if not axes or (size <= MOST_CHUNKS_AT_ONCE * self._chunk_bytes and not weights.kept):
            return _whole(product, weights, other, scope, on_host=True)

        axis, origin = axes[0], product.origin
        length = weights.item_shape[axis]
        runs = _runs(length, weights.kept, length * self._chunk_bytes // size)
        # FP8 scales that differ from layer to layer follow the innermost loop, which must stay the layers'.
        if any(len(scale) > 1 for scale in product.op.scales or ()):
            runs = [x._replace(start=x.start + i * x.width, parts=1) for x in runs for i in range(x.parts)]
        parts = (self._part(product, weights, other, scope, axis, run) for run in runs)
        if axis == product.outer_axis:
            joined = list(parts)
            concat = ops.Concat(len(joined[0].shape) + axis)
            return scope.emit(concat, joined, origin)[0] if len(joined) > 1 else joined[0]
        total = None
        for part in parts:
            total = _accumulate(scope, total, part, origin)
        assert total
        item = Value(weights.item_shape, weights.constant.dtype)
        (result,) = product.op.infer(*(x.type for x in product.ordered(item, other)))
        return scope.cast(total, result.dtype, origin)

    def _part(
        self, product: _Product, weights: _Stack, other: Value, scope: Scope, axis: int, run: _Run
    ) -> Value:
        """The product with one run of the weights' axis."""
        origin, is_inner = product.origin, axis == product.inner_axis
        weights = self._cut(weights, axis, run, scope.level + 1)
        at = len(other.shape) + product.outer_axis  # the other operand's inner axis
        if is_inner:
            other = scope.slice(other, at, run.start, run.start + run.parts * run.width, origin)
        if not run.on_host:
            return _whole(product, weights, other, scope, on_host=False)
        if run.parts == 1:
            return self._multiply(product, weights, other, scope)

        inside = Scope(scope)
        if is_inner:
            split = (*other.shape[:at], run.parts, run.width, *other.shape[at + 1 :])
            other = _move_axis(scope, other, split, at, 0, origin)
        result = self._multiply(product, weights, inside.take(other, is_inner), inside)
        if is_inner:
            total = Value(result.shape, _sum_type(result.dtype), origin.name)
            inside.carried[total] = replace(
                total, data=np.broadcast_to(np.zeros((), total.dtype.wide), total.shape)
            )
            result = _accumulate(inside, total, result, origin)
        loop = ops.Repeat(Block((), tuple(inside.nodes), (result,)), run.parts, carried=0, sliced=0)
        (results,) = inside.close(loop, origin)
        if is_inner:
            return results
        at = len(result.shape) + axis
        side_by_side = _move_axis(scope, results, results.shape, 0, at, origin)
        shape = (*result.shape[:at], run.parts * run.width, *result.shape[at + 1 :])
        return scope.reshape(side_by_side, shape, origin)

    def _multiply_packed(self, node: Node, op: Packed, arrays: Sequence[_Stack], scope: Scope) -> Value:
        """The product with the resident rows of packed weights, joined to that with the other rows.

        Those need no chunks, since packed weights are expanded in as many rounds as memory demands. The
        rounds must divide the rows evenly, so the cut is at a simple fraction of them.
        """
        words, axis = arrays[0], -1 if op.side else -2
        rows, size = words.item_shape[-2], op.weights.shape[axis]
        resident = rows * int(PACKED_SHARES * words.kept) // PACKED_SHARES // PANEL_COLUMNS * PANEL_COLUMNS
        if not 0 < resident < size:
            return scope.emit(op, scope.operands(node), node.origin)[0]
        parts = []
        for run in (_Run(0, resident, on_host=False), _Run(resident, rows - resident)):
            shape = list(op.weights.shape)
            shape[axis] = min(run.width, size - run.start)
            operands = [scope[node.operands[0]]]
            for array in arrays:
                on_host = run.on_host if array is words else array.kept < 1
                cut = replace(self._cut(array, -2, run, scope.level).constant, on_host=on_host)
                operands.append(scope.item_of(cut, array.levels))
            part = replace(op, weights=op.weights._replace(shape=tuple(shape)))
            parts.append(scope.emit(part, operands, node.origin)[0])
        return scope.emit(ops.Concat(len(parts[0].shape) + axis), parts, node.origin)[0]

    def _cut(self, weights: _Stack, axis: int, run: _Run, level: int) -> _Stack:
        """One run of the weights. If it has several parts, they are for a loop at `level` to slice."""

        def cut(data: Array) -> Array:
            at = data.ndim + axis
            data = data[(*[slice(None)] * at, slice(run.start, run.start + run.parts * run.width))]
            if run.parts == 1:
                return data
            parts = data.reshape(*data.shape[:at], run.parts, run.width, *data.shape[at + 1 :])
            order = list(range(parts.ndim))
            order.insert(len(weights.levels), order.pop(at))
            return parts.transpose(order)

        levels = (*weights.levels, level) if run.parts > 1 else weights.levels
        return _Stack(self._derived(weights.constant, (axis, run, len(weights.levels)), cut), levels, 0)


def _whole(product: _Product, weights: _Stack, other: Value, scope: Scope, on_host: bool) -> Value:
    item = scope.item_of(replace(weights.constant, on_host=on_host), weights.levels)
    return scope.emit(product.op, product.ordered(item, other), product.origin)[0]


def _runs(size: int, kept: float, chunk: int) -> Sequence[_Run]:
    """Cut an axis into a resident share, equal parts of about a `chunk` or less, and any remainder."""
    resident = int(size * kept) // PANEL_COLUMNS * PANEL_COLUMNS
    rest, widest = size - resident, max(chunk // GRAIN * GRAIN, GRAIN)
    runs = [_Run(0, resident, on_host=False)] if resident else []
    if rest <= MOST_CHUNKS_AT_ONCE * chunk or rest <= GRAIN:
        return [*runs, _Run(resident, rest)]
    # A width that leaves no remainder saves the code of one more product.
    even = [width for width in range(widest, widest // 2, -GRAIN) if rest % width == 0]
    width = even[0] if even else round_up(ceil_div(rest, ceil_div(rest, widest)), GRAIN)
    runs.append(_Run(resident, width, rest // width))
    if tail := rest % width:
        runs.append(_Run(size - tail, tail))
    return runs
