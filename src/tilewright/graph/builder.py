"""`tw.Graph`: the typed builder that users, front ends and built-in models all write models with."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array
from tilewright.blank import is_blank
from tilewright.bounds import check_depth, check_iterations, check_length, check_runs, check_shape
from tilewright.errors import UnsupportedError
from tilewright.graph import ops
from tilewright.graph.arguments import checked_axis, checked_dtype, checked_shape, common_shape
from tilewright.graph.constants import fold, make_constant, neutral
from tilewright.graph.ir import Block, Node, Op, Origin, State, Value
from tilewright.graph.ops import require
from tilewright.graph.user_kernel import Kernel, use_of
from tilewright.layout import View
from tilewright.layout.view import Shape, strides_of
from tilewright.numerics import DType

Operand = Value | float

_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_FRONT_ENDS = f"{Path(__file__).parents[1] / 'frontends'}{os.sep}"


class Graph:
    """A model, built an operation at a time. Shapes are static, and follow NumPy's broadcasting.

    A value's type is "f32", "f16", "i32" (which carries every integer type) or "bool". Nothing is
    promoted: operands must agree, and `cast` makes them. An operation on constants is computed at once,
    so its result has `data`; so has every result that is empty.

    >>> g = Graph()
    >>> x = g.input("x", (8, 16))
    >>> g.output(g.map("relu", g.matmul(x, g.constant(np.ones((16, 4), np.float32)))))
    """

    def __init__(self) -> None:
        self._inputs: list[Value] = []
        self._outputs: dict[str, Value] = {}
        self._state: dict[Value, State] = {}
        self._next_state: dict[Value, Value] = {}
        self._nodes: list[Node] = []
        self._visible: set[Value] = set()
        self._names = Counter[str]()
        self._origin: Origin | None = None
        self._counts: tuple[int, ...] = ()  # of the loops that are being built, the outermost first

    # Inputs, constants and outputs

    def input(self, name: str, shape: Sequence[int], dtype: str = "f32") -> Value:
        require(
            all(name != value.name for value in self._inputs), f"there is already an input named {name!r}"
        )
        value = Value(checked_shape(shape), checked_dtype(dtype), name)
        check_shape(value.shape, f"the input {name}")
        self._inputs.append(value)
        self._visible.add(value)
        return value if value.size else self._full(value.shape, 0, value.dtype)

    def constant(self, data: ArrayLike, name: str = "", dtype: str | None = None) -> Value:
        """A weight, by default of the type nearest to that of `data`, which is not copied needlessly.

        An integer that 32 bits cannot hold is refused.
        """
        return make_constant(data, name, checked_dtype(dtype) if dtype else None)

    def output(self, value: Value, name: str | None = None) -> None:
        name = name or f"output{len(self._outputs)}"
        require(name not in self._outputs, f"there is already an output named {name!r}")
        self._check_visible(value)
        self._outputs[name] = value

    def state(
        self, name: str, initial: ArrayLike, dtype: str | None = None, *, key: Hashable = None
    ) -> Value:
        """A tensor that stays on the chip from run to run. This gives its value when a run begins.

        It starts as a copy of `initial`, and again after `Program.reset`. Entry points share the state that
        has the same `key`, which by default is its name.
        """
        require(all(name != x.name for x in self._state), f"there is already a state named {name!r}")
        require(not self._counts, "state cannot be declared within a loop")
        first = self.constant(initial if is_blank(initial) else np.array(initial), name, dtype)
        require(first.size, f"the state {name} is empty")
        assert first.data is not None
        value = Value(first.shape, first.dtype, name)
        self._state[value] = State(name, value.type, first.data, name if key is None else key)
        self._visible.add(value)
        return value

    def update_state(self, state: Value, value: Value) -> None:
        """Make `value` what the next run finds in `state`, which must be as `Graph.state` gave it."""
        self._check_visible(state, value)
        require(state in self._state, f"{state.name} is not a state: declare one with Graph.state")
        require(not self._counts, "state cannot be updated within a loop: carry it, and update it afterwards")
        require(state not in self._next_state, f"the state {state.name} has already been updated")
        require(
            value.type == state.type,
            f"the state {state.name} is {state.type}, and cannot become {value.type}",
        )
        self._next_state[state] = value

    @contextmanager
    def named(self, name: str, source: str = "") -> Iterator[None]:
        """Give the operations made in this context a name, and a source line, for errors and profiles."""
        outer = self._origin
        self._origin = Origin(f"{outer.name}.{name}" if outer else name, source)
        try:
            yield
        finally:
            self._origin = outer

    # Views

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        known = math.prod(size for size in shape if size != -1)
        full = checked_shape([x.size // (known or 1) if size == -1 else size for size in shape])
        require(math.prod(full) == x.size, f"cannot view {x.type} as {list(shape)}")
        return self._view(x, View.identity(x.size), full)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        axes = [checked_axis(x, axis) for axis in order]
        require(
            sorted(axes) == list(range(len(x.shape))),
            f"{list(order)} is not an order of the axes of {x.type}",
        )
        return self._view(x, View.transpose(x.shape, axes), tuple(x.shape[axis] for axis in axes))

    def slice(
        self, x: Value, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
    ) -> Value:
        """As Python slices; a negative step reverses."""
        require(step != 0, "a slice's step cannot be 0")
        axis, strides = checked_axis(x, axis), strides_of(x.shape)
        taken = range(x.shape[axis])[start:stop:step]
        shape = checked_shape([*x.shape[:axis], len(taken), *x.shape[axis + 1 :]])
        offset, strides[axis] = taken.start * strides[axis], step * strides[axis]
        return self._view(x, View.strided(shape, strides, offset, x.size), shape)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        full = checked_shape(shape)
        own = (1,) * (len(full) - len(x.shape)) + x.shape
        require(
            len(own) == len(full) and all(have in (1, want) for have, want in zip(own, full, strict=True)),
            f"cannot broadcast {x.type} to {list(full)}",
        )
        strides = [stride if size > 1 else 0 for size, stride in zip(own, strides_of(own), strict=True)]
        return self._view(x, View.strided(full, strides, 0, x.size), full)

    def pad(self, x: Value, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> Value:
        """`widths` has the elements to add before and after on each axis."""
        require(
            len(widths) == len(x.shape) and all(min(pair) >= 0 for pair in widths),
            f"padding {x.type} takes a pair of widths, neither negative, for each axis",
        )
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        if not x.size:
            return self._full(shape, fill, x.dtype)
        if fill and not x.dtype.is_float and shape != x.shape:  # the chip fills only with floats, or zeros
            return self.map("xor", self.pad(self.map("xor", x, fill), widths), fill)
        return self._view(x, View.pad(x.shape, widths, float(fill)), shape)

    def windows(self, x: Value, axis: int, size: int, step: int = 1, dilation: int = 1) -> Value:
        """Sliding windows: `axis` comes to count the windows, and a new last axis runs within each."""
        axis, strides = checked_axis(x, axis), strides_of(x.shape)
        room = x.shape[axis] - dilation * (size - 1)
        require(min(size, step, dilation, room) >= 1, f"no window of {size} fits axis {axis} of {x.type}")
        shape = (*x.shape[:axis], (room - 1) // step + 1, *x.shape[axis + 1 :], size)
        strides = [*strides[:axis], step * strides[axis], *strides[axis + 1 :], dilation * strides[axis]]
        return self._view(x, View.strided(shape, strides, 0, x.size), shape)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        require(values, "there is nothing to concatenate")
        op = ops.Concat(checked_axis(values[0], axis))
        op.infer(*(value.type for value in values))
        values = [value for value in values if value.size] or values
        return values[0] if len(values) == 1 else self._emit(op, *values)

    # Positions that are data

    def gather(self, x: Value, positions: Value, axis: int = 0) -> Value:
        """As `numpy.take`: the axes of `positions` take the place of `axis`.

        A position outside [0, size), even a negative one, gives zeros and a `SaturationWarning`.
        """
        self._check_visible(x, positions)
        axis, rank = checked_axis(x, axis), len(positions.shape)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if not x.size:
            return self._full(before + positions.shape + after, 0, x.dtype)
        rows = self._emit(ops.Gather(), self._as_table(x, axis), self.reshape(positions, (-1,)))
        order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, rank + len(x.shape) - 1)]
        return self.transpose(self.reshape(rows, positions.shape + before + after), order)

    def update(self, x: Value, positions: Value, values: Value, axis: int = 0) -> Value:
        """A copy of `x` with `values`, which differs from it only in the length of `axis`, written in.

        `positions` is a vector that says where each item of `values` goes, and the last one to name a
        place wins; or a scalar, from which they go end to end. What falls outside `x` is dropped, with a
        `SaturationWarning`.
        """
        self._check_visible(x, positions, values)
        axis = checked_axis(x, axis)
        length = values.shape[axis : axis + 1]
        require(
            values.shape == x.shape[:axis] + length + x.shape[axis + 1 :] and positions.shape in ((), length),
            f"cannot write {values.type} into axis {axis} of {x.type} at {positions.type}",
        )
        if not (x.size and values.size):
            return x
        windows = self.reshape(self._as_table(values, axis), (positions.size, -1, x.size // x.shape[axis]))
        table = self._emit(ops.Update(), self._as_table(x, axis), self.reshape(positions, (-1,)), windows)
        return self._from_table(table, x.shape, axis)

    def scatter(
        self,
        function: str,
        x: Value,
        positions: Value,
        values: Value,
        axis: int = 0,
        *,
        drop_quietly: bool = False,
    ) -> Value:
        """A copy of `x` with each item of `values` combined into it, by "sum", "prod", "max" or "min".

        `positions` is a vector that says where along `axis` each item goes, and may name a place any number
        of times. What falls outside `x` is dropped, with a `SaturationWarning` unless `drop_quietly`.
        """
        self._check_visible(x, positions, values)
        axis = checked_axis(x, axis)
        require(
            len(positions.shape) == 1
            and values.shape == x.shape[:axis] + positions.shape + x.shape[axis + 1 :],
            f"cannot scatter {values.type} into axis {axis} of {x.type} at {positions.type}",
        )
        if not (x.size and values.size):
            return x
        if x.dtype is values.dtype is DType.BOOL:
            x, values = self.cast(x, "i32"), self.cast(values, "i32")
            return self.cast(
                self.scatter(function, x, positions, values, axis, drop_quietly=drop_quietly), "bool"
            )
        if positions.data is not None and not drop_quietly:
            inside = positions.data.min() >= 0 and positions.data.max() < x.shape[axis]
            require(inside, f"a constant position is outside axis {axis} of {x.type}")
        op = ops.Scatter(function, drop_quietly)
        table = self._emit(op, self._as_table(x, axis), positions, self._as_table(values, axis))
        return self._from_table(table, x.shape, axis)

    def _from_table(self, table: Value, shape: Shape, axis: int) -> Value:
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape))]
        return self.transpose(self.reshape(table, (shape[axis], *shape[:axis], *shape[axis + 1 :])), order)

    def _as_table(self, x: Value, axis: int) -> Value:
        order = [axis, *(other for other in range(len(x.shape)) if other != axis)]
        return self.reshape(self.transpose(x, order), (x.shape[axis], -1))

    # Arithmetic

    def map(self, function: str, *operands: Operand) -> Value:
        """An elementwise function. An operand may be a Python number, which takes the others' type.

        Of any type: max, min; eq, ne, lt, le, gt, ge, which give booleans; select(condition, x, y).
        Of floats and integers: add, sub, mul, div and rem (both towards zero), pow, neg, abs, sign, relu.
        Of integers and booleans: and, or, xor, not.
        Of integers: shift_left, shift_right, shift_right_logical.
        Of floats: floor, ceil, round (halves to even), round_away, exp, expm1, log, log2, log10, log1p,
        sqrt, rsqrt, cbrt, sigmoid, erf, erfc, gelu, gelu_tanh, sin, cos, tan, asin, acos, atan, atan2,
        sinh, cosh, tanh, asinh, acosh, atanh.

        An integer that overflows wraps around, with a `SaturationWarning`.
        """
        typed = [x for x in operands[function == "select" :] if isinstance(x, Value)]
        require(typed, f"{function} needs at least one operand that is a value of the graph, for its type")
        values = [x if isinstance(x, Value) else make_constant(x, "", typed[0].dtype) for x in operands]
        shape = common_shape([value.shape for value in values])
        return self._emit(ops.Map(function), *(self.broadcast(value, shape) for value in values))

    def cast(self, x: Value, dtype: str) -> Value:
        """To "i32": towards zero and saturating, with 0 for NaN. To "bool": whether it is not zero."""
        return x if x.dtype is checked_dtype(dtype) else self._emit(ops.Cast(checked_dtype(dtype)), x)

    def reduce(
        self, function: str, x: Value, axes: int | Sequence[int] = -1, keepdims: bool = False
    ) -> Value:
        """The sum, prod, mean, max, min, any, all, argmax or argmin.

        The last two count in row-major order, and give the first of equals, or the first NaN.
        """
        gone = sorted({checked_axis(x, axis) for axis in (axes if isinstance(axes, Sequence) else [axes])})
        kept = [axis for axis in range(len(x.shape)) if axis not in gone]
        shape, length = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in gone)
        result = self._reduce_rows(function, self.reshape(self.transpose(x, kept + gone), (*shape, length)))
        return self.reshape(
            result, [1 if a in gone else n for a, n in enumerate(x.shape)] if keepdims else shape
        )

    def _reduce_rows(self, function: str, rows: Value) -> Value:
        shape, length = rows.shape[:-1], rows.shape[-1]
        if function in ("any", "all"):
            return self._reduce_rows("max" if function == "any" else "min", self.cast(rows, "bool"))
        if function in ("argmax", "argmin"):
            require(length, f"an empty axis has no {function}")
            best = self.map("eq", rows, self.reshape(self._reduce_rows(function[3:], rows), (*shape, 1)))
            if rows.dtype.is_float:
                best = self.map("or", best, self.map("ne", rows, rows))
            return self._reduce_rows(
                "min", self.map("select", best, self.constant(np.arange(length)), length)
            )
        if not length:
            return self._full(
                shape, math.nan if function == "mean" else neutral(function, rows.dtype), rows.dtype
            )
        return self._emit(ops.Reduce("sum", 1 / length) if function == "mean" else ops.Reduce(function), rows)

    def matmul(self, left: Value, right: Value, *, fp8: bool = True) -> Value:
        """As `numpy.matmul`. Without `fp8`, no precision rounds its operands to FP8.

        The matrix unit takes no integers, so those are multiplied and then summed.
        """
        self._check_visible(left, right)
        require(left.shape and right.shape, f"cannot multiply {left.type} by {right.type}")
        if len(right.shape) == 1:
            product = self.matmul(left, self.reshape(right, (*right.shape, 1)), fp8=fp8)
            return self.reshape(product, left.shape[:-1])
        if len(left.shape) == 1:
            product = self.matmul(self.reshape(left, (1, *left.shape)), right, fp8=fp8)
            return self.reshape(product, right.shape[:-2] + right.shape[-1:])
        batch = common_shape([left.shape[:-2], right.shape[:-2]])
        if not (left.dtype.is_float and left.shape[-1]):
            require(left.shape[-1] == right.shape[-2], f"cannot multiply {left.type} by {right.type}")
            columns = self.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
            return self.reduce("sum", self.map("mul", self.reshape(left, (*left.shape, 1)), columns), -2)
        shared = math.prod(right.shape[:-2]) == 1
        right = (
            self.reshape(right, right.shape[-2:])
            if shared
            else self.broadcast(right, batch + right.shape[-2:])
        )
        return self._emit(ops.MatMul(roundable=fp8), self.broadcast(left, batch + left.shape[-2:]), right)

    def norm(
        self,
        x: Value,
        scales: Value | None = None,
        biases: Value | None = None,
        epsilon: float = 1e-5,
        centred: bool = True,
    ) -> Value:
        """Layer norm along the last axis, or RMS norm if not `centred`."""
        scales = scales or self.constant(np.ones(x.shape[-1:]), dtype=str(x.dtype))
        biases = biases or self.constant(np.zeros(x.shape[-1:]), dtype=str(x.dtype))
        return self._emit(ops.Norm(float(epsilon), centred), x, scales, biases)

    def softmax(self, x: Value, axis: int = -1, scale: float = 1.0) -> Value:
        """The softmax of `scale` times `x`."""
        order = list(range(len(x.shape)))
        order[-1], order[axis] = checked_axis(x, axis), len(order) - 1
        return self.transpose(self._emit(ops.Softmax(float(scale)), self.transpose(x, order)), order)

    def call(self, kernel: Kernel, *operands: Value) -> Value:
        """Run a `Kernel` of your own. Operands are broadcast, but for its vectors.

        They are cast to the kernel's type, and the result is cast back to theirs.
        """
        require(isinstance(kernel, Kernel), f"call takes a tw.Kernel, not {type(kernel).__name__}")
        self._check_visible(*operands)
        op, shapes, fill = use_of(kernel, [x.type for x in operands])
        values = [self.cast(x, str(op.kernel.dtype)) for x in operands]
        values = [self.broadcast(x, shape) for x, shape in zip(values, shapes, strict=True)]
        size = values[0].size
        spare = -(op.columns or size) % op.kernel.lanes  # the kernel takes whole words
        if spare and not op.columns:
            values = [self.reshape(x, [size]) for x in values]
        values = [self.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(0, spare)], fill) for x in values]
        result = self._emit(op, *values)
        if spare and not op.columns:
            result = self.reshape(self.slice(result, 0, 0, size), shapes[0])
        return self.cast(result, str(operands[0].dtype))

    # Loops

    def repeat(
        self,
        count: int,
        body: Callable[..., Value | Sequence[Value]],
        carried: Sequence[Value],
        sliced: Sequence[Value] = (),
    ) -> list[Value]:
        """A loop whose body is compiled and stored once.

        Iteration i calls `body(i, *carried, *items)`, where i is an i32 scalar and `items` has item i
        of each of `sliced`. The body may also use any value from outside. It returns the next carried
        values, and then any others. The result is the last carried values, then the others stacked.
        """
        require(isinstance(count, int) and count >= 1, f"a loop runs a whole number of times, not {count!r}")
        check_iterations(count)
        check_depth(len(self._counts) + 1, "loops")
        check_runs(math.prod(self._counts) * count)
        for value in sliced:
            require(value.shape[:1] == (count,), f"cannot take {count} slices of {value.type}")
        if not all(value.size for value in (*carried, *sliced)):
            raise UnsupportedError("a loop cannot carry or slice an empty value")
        sliced = [self.constant(np.arange(count), "iteration"), *sliced]
        states = [Value(*value.type, value.name) for value in carried]
        index, *items = (Value(value.shape[1:], value.dtype, value.name) for value in sliced)
        outer_nodes, outer = self._nodes, self._visible
        self._nodes, self._visible = [], outer | {*states, index, *items}
        self._counts = (*self._counts, count)
        try:
            returned = body(index, *states, *items)
            outputs = list(returned) if isinstance(returned, Sequence) else [returned]
            self._check_visible(*outputs)
            if not all(value.size for value in outputs):
                raise UnsupportedError("a loop cannot return an empty value")
            nodes = self._nodes
        finally:
            self._nodes, self._visible = outer_nodes, outer
            self._counts = self._counts[:-1]
        used = [operand for node in nodes for operand in node.operands] + outputs
        invariant = list(dict.fromkeys(value for value in used if value in outer))
        block = Block((*states, index, *items, *invariant), tuple(nodes), tuple(outputs))
        op = ops.Repeat(block, count, len(carried), len(sliced))
        return list(self._node(op, [*carried, *sliced, *invariant]).results)

    # The finished model

    def evaluate(self, *inputs: ArrayLike) -> list[Array]:
        """The outputs as NumPy computes them, with floats in F32: the reference for the chip's first run."""
        shapes, wanted = [np.shape(x) for x in inputs], [value.shape for value in self._inputs]
        require(shapes == wanted, f"the graph takes inputs of shapes {wanted}, not {shapes}")
        return finish(self)[0].first_run(*(np.asarray(x) for x in inputs))

    def __str__(self) -> str:
        return str(self._block())

    def _block(self) -> Block:
        inputs = (*self._inputs, *self._state)
        outputs = (*self._outputs.values(), *(self._next_state.get(x, x) for x in self._state))
        return Block(inputs, tuple(self._nodes), outputs, tuple(self._state.values()))

    def _view(self, x: Value, view: View, shape: Shape) -> Value:
        if 0 in shape:
            return self._full(shape, 0, x.dtype)
        return x if view.is_identity and shape == x.shape else self._emit(ops.Reindex(view, shape), x)

    def _full(self, shape: Shape, number: float, dtype: DType) -> Value:
        return make_constant(np.broadcast_to(number, shape), "", dtype)

    def _emit(self, op: Op, *operands: Value) -> Value:
        self._check_visible(*operands)
        (result,) = op.infer(*(operand.type for operand in operands))
        if 0 in result.shape:
            return self._full(result.shape, 0, result.dtype)
        if all(operand.data is not None for operand in operands):
            return fold(op, operands)[0]
        return self._node(op, operands).results[0]

    def _node(self, op: Op, operands: Sequence[Value]) -> Node:
        self._check_visible(*operands)
        name, source, _ = self._origin or Origin(self._fresh_name(op))
        node = Node.make(op, operands, Origin(name, source or _calling_line()))
        for result in node.results:
            check_shape(result.shape, f"the result of {node.origin}")
        self._nodes.append(node)
        check_length(len(self._nodes))
        self._visible.update(node.results)
        return node

    def _fresh_name(self, op: Op) -> str:
        kind = str(op).partition("[")[0]
        self._names[kind] += 1
        return f"{kind}{self._names[kind]}"

    def _check_visible(self, *values: Value) -> None:
        for value in values:
            require(isinstance(value, Value), f"expected a value of the graph, not {type(value).__name__}")
            require(
                value.data is not None or value in self._visible,
                f"{value.name} belongs to another graph, or to the body of a loop that has ended",
            )


def finish(graph: Graph) -> tuple[Block, list[str]]:
    """What has been built, and the names of its outputs."""
    require(graph._outputs or graph._next_state, "the graph has no outputs: name one with Graph.output")
    return graph._block(), list(graph._outputs)


def apply(graph: Graph, op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
    """Add an operation for which the Graph has no method of its own, and return all its results."""
    if all(operand.data is not None for operand in operands):
        return fold(op, operands)
    return graph._node(op, operands).results


def inline(graph: Graph, block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Add a copy of a block's operations to a graph, and return the values of the block's outputs."""
    known = dict(zip(block.inputs, arguments, strict=True))
    for node in block.nodes:
        with graph.named(node.origin.name, node.origin.source):
            results = graph._node(node.op, [known.get(x, x) for x in node.operands]).results
        known.update(zip(node.results, results, strict=True))
    return [known.get(x, x) for x in block.outputs]


def sources_of(graph: Graph, x: Value) -> Array:
    """For each element of an integer `x`, the one that its views take it from, or -1 for fill."""
    views = []
    for node in reversed(graph._nodes):
        if x in node.results:
            if not isinstance(node.op, ops.Reindex):
                break
            views.append(node.op)
            (x,) = node.operands
    numbers = np.arange(1, x.size + 1, dtype=np.int32).reshape(x.shape)
    for op in reversed(views):
        (numbers,) = op.evaluate(numbers)  # a view of integers fills with 0
    return numbers - 1


def _calling_line() -> str:
    """The line that called the builder. That of a front end would mean nothing to the model's author."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if not frame or frame.f_code.co_filename.startswith(_FRONT_ENDS):
        return ""
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
