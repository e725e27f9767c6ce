"""Types, simple constants, padding, scans, and arithmetic that takes a few steps."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.arrays import shape_along
from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.errors import UnsupportedError
from tilewright.graph.builder import Graph, Operand
from tilewright.graph.constants import neutral, uniform
from tilewright.graph.ir import Value
from tilewright.graph.ops import require
from tilewright.kernels.functions import REDUCTIONS

_CARRIERS = {"float16": "f16", "bfloat16": "f32", "float32": "f32", "bool": "bool"} | {
    f"{sign}int{bits}": "i32" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def dtype_for(name: str) -> str:
    """The Graph's type that carries the one that NumPy calls `name`."""
    if name not in _CARRIERS:
        raise UnsupportedError(f"the type {name}")
    return _CARRIERS[name]


def full(g: Graph, shape: Sequence[int], number: float, dtype: str) -> Value:
    """A constant in which every element is `number`."""
    return g.constant(np.broadcast_to(number, shape), dtype=dtype)


def iota(g: Graph, shape: Sequence[int], axis: int, dtype: str = "i32") -> Value:
    """Each element's position along `axis`."""
    check_shape([shape[axis]], "an iota", MOST_COMPUTED)
    positions = np.arange(shape[axis]).reshape(shape_along(axis, len(shape)))
    return g.constant(np.broadcast_to(positions, shape), "iota", dtype)


def move_axis(g: Graph, x: Value, source: int, destination: int) -> Value:
    order = list(range(len(x.shape)))
    order.insert(destination % len(x.shape), order.pop(source))
    return g.transpose(x, order)


def stack(g: Graph, items: Sequence[Value], axis: int) -> Value:
    """Join values of one shape along a new axis."""
    axis %= len(items[0].shape) + 1
    return g.concat([g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items], axis)


def unstack(g: Graph, x: Value, axis: int) -> list[Value]:
    """The items of an axis, without that axis."""
    axis %= len(x.shape)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [g.reshape(g.slice(x, axis, i, i + 1), shape) for i in range(x.shape[axis])]


def pad(
    g: Graph, x: Value, widths: Sequence[tuple[int, int]], fill: Operand = 0, interior: Sequence[int] = ()
) -> Value:
    """As XLA pads: `interior` elements between neighbours, and then `widths`, which crop if negative.

    `fill` is a number, or a value with one element.
    """
    if isinstance(fill, Value):
        if (number := uniform(fill)) is None:
            inside = pad(g, full(g, x.shape, True, "bool"), widths, False, interior)
            return g.map("select", inside, pad(g, x, widths, 0, interior), g.reshape(fill, ()))
        fill = number
    for axis, gap in enumerate(interior):
        if gap and x.shape[axis] > 1:
            before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
            gaps = [(0, 0)] * len(before) + [(0, gap)] + [(0, 0)] * len(after)
            x = g.pad(g.reshape(x, (*before, 1, *after)), gaps, fill)
            x = g.slice(g.reshape(x, (*before[:-1], before[-1] * (gap + 1), *after)), axis, None, -gap)
    x = g.pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], fill)
    for axis, (first, last) in enumerate(widths):
        x = g.slice(x, axis, max(-first, 0), min(last, 0) or None)
    return x


def pad_axis(g: Graph, x: Value, axis: int, before: int, after: int, fill: Operand = 0) -> Value:
    """Pad one axis. A negative width crops it."""
    widths = [(0, 0)] * len(x.shape)
    widths[axis] = before, after
    return pad(g, x, widths, fill)


def pad_with(g: Graph, x: Value, widths: Sequence[tuple[int, int]], mode: str) -> Value:
    """As `numpy.pad` in the mode "edge", "reflect", "symmetric" or "wrap". A negative width crops first."""
    require(mode in ("edge", "reflect", "symmetric", "wrap"), f"unknown way to pad: {mode!r}")
    x = pad(g, x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, (before, after) in enumerate(widths):
        if max(before, after) > 0:
            require(x.shape[axis], f"an empty axis cannot be padded in the mode {mode!r}")
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = g.concat([strided(g, x, axis, run) for run in even_runs(sources.tolist())], axis)
    return x


def even_runs(positions: Sequence[int]) -> list[list[int]]:
    """The positions, split wherever the step between them changes."""
    runs: list[list[int]] = []
    for position in positions:
        if runs and (len(runs[-1]) == 1 or position - runs[-1][-1] == runs[-1][1] - runs[-1][0]):
            runs[-1].append(position)
        else:
            runs.append([position])
    return runs


def strided(g: Graph, x: Value, axis: int, run: Sequence[int]) -> Value:
    """The items of an axis at evenly spaced positions, as a view."""
    if run[0] == run[-1]:
        item = g.slice(x, axis, run[0], run[0] + 1)
        return g.broadcast(item, (*x.shape[:axis], len(run), *x.shape[axis + 1 :]))
    step = run[1] - run[0]
    return g.slice(x, axis, run[0], run[-1] + step if run[-1] + step >= 0 else None, step)


def cumulative(
    g: Graph, reduction: str, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    """The running sum, prod, max or min, in steps that each double how far back it reaches."""
    size, fill = x.shape[axis], neutral(reduction, x.dtype)

    def shifted(x: Value, distance: int) -> Value:
        before = -distance if reverse else distance
        return pad_axis(g, x, axis, before, -before, fill)

    x = shifted(x, 1) if exclusive else x
    for step in range(max(size - 1, 0).bit_length()):
        x = g.map(REDUCTIONS[reduction], x, shifted(x, 2**step))
    return x


def fold(
    g: Graph, combine: Callable[..., Sequence[Value]], values: Sequence[Value], axes: Sequence[int]
) -> list[Value]:
    """Reduce values of one shape along axes that are not empty, with any associative function.

    `combine(*earlier, *later)` works on whole tensors, and gives as many values as there are `values`.
    """
    shape = values[0].shape
    gone = sorted(axis % len(shape) for axis in axes)
    kept = [axis for axis in range(len(shape)) if axis not in gone]
    sizes, length = [shape[axis] for axis in kept], math.prod(shape[axis] for axis in gone)
    values = [g.reshape(g.transpose(x, gone + kept), (length, *sizes)) for x in values]
    while length > 1:
        paired = length // 2 * 2
        results = combine(*(g.slice(x, 0, first, paired, 2) for first in (0, 1) for x in values))
        values = [
            g.concat([g.broadcast(result, (length // 2, *sizes)), g.slice(x, 0, paired)], 0)
            for result, x in zip(results, values, strict=True)
        ]
        length -= length // 2
    return [g.reshape(x, sizes) for x in values]


def clamp(g: Graph, x: Value, lowest: Operand, highest: Operand) -> Value:
    """`x` moved into a range. If `highest` is below `lowest`, the result is `highest`."""
    return g.map("min", g.map("max", x, lowest), highest)


def is_nan(g: Graph, x: Value) -> Value:
    return g.map("ne", x, x)


def is_finite(g: Graph, x: Value) -> Value:
    return g.map("lt", g.map("abs", x), math.inf) if x.dtype.is_float else full(g, x.shape, True, "bool")


def modulo(g: Graph, x: Operand, y: Operand) -> Value:
    """As Python's %: the result has the sign of `y`."""
    rest = g.map("rem", x, y)
    return g.map("select", _against(g, rest, y), g.map("add", rest, y), rest)


def floor_divide(g: Graph, x: Operand, y: Operand) -> Value:
    """As Python's //, except that a float over 0 is infinite or NaN, as in NumPy and PyTorch."""
    rest = g.map("rem", x, y)
    if rest.dtype.is_float:
        by_zero = g.map("eq", y, 0) if isinstance(y, Value) else g.constant(y == 0)
        multiple = g.map("select", by_zero, x, g.map("sub", x, rest))
        whole = g.map("round", g.map("div", multiple, y))
    else:
        whole = g.map("div", x, y)
    return g.map("sub", whole, g.cast(_against(g, rest, y), str(rest.dtype)))


def _against(g: Graph, rest: Value, divisor: Operand) -> Value:
    """Whether a remainder's sign is opposite to its divisor's."""
    sign = g.map("sign", divisor) if isinstance(divisor, Value) else float(np.sign(divisor))
    return g.map("lt", g.map("mul", g.map("sign", rest), sign), 0)


def power(g: Graph, x: Operand, exponent: Operand) -> Value:
    """`pow`, but by products or a root where the exponent is small and constant, which is far cheaper."""
    number = uniform(exponent) if isinstance(exponent, Value) else exponent
    cheap = (1, 2, 3, 4, *((-2, -1, -0.5, 0.5) if isinstance(x, Value) and x.dtype.is_float else ()))
    if not isinstance(x, Value) or number is None or number not in cheap:
        return g.map("pow", x, exponent)
    if isinstance(exponent, Value):
        x = g.broadcast(x, np.broadcast_shapes(x.shape, exponent.shape))
    if abs(number) == 0.5:
        return g.map("sqrt" if number > 0 else "rsqrt", x)
    result = x
    for _ in range(int(abs(number)) - 1):
        result = g.map("mul", result, x)
    return result if number > 0 else g.map("div", 1, result)


def log_softmax(g: Graph, x: Value, axis: int) -> Value:
    shifted = g.map("sub", x, g.reduce("max", x, axis, keepdims=True))
    return g.map("sub", shifted, g.map("log", g.reduce("sum", g.map("exp", shifted), axis, keepdims=True)))


def leaky_relu(g: Graph, x: Value, slope: float) -> Value:
    if slope == 0:  # an infinity times 0 is NaN, which only the negative one may give
        return g.map("add", g.map("relu", x), g.map("mul", g.map("min", x, 0), 0))
    return g.map("max" if slope <= 1 else "min", x, g.map("mul", x, slope))


def elu(g: Graph, x: Value, alpha: float, steepness: float = 1) -> Value:
    below = g.map("expm1", g.map("mul", g.map("min", x, 0), steepness))
    return g.map("add", g.map("relu", x), g.map("mul", below, alpha))


def softplus(g: Graph, x: Value) -> Value:
    """log(1 + exp x), in a form whose exponential cannot overflow F16."""
    return g.map("add", g.map("relu", x), g.map("log1p", g.map("exp", g.map("neg", g.map("abs", x)))))


def tile(g: Graph, x: Value, repeats: Sequence[int]) -> Value:
    """As `numpy.tile`, with a count for each axis of the result."""
    pairs = list(zip(repeats, (1,) * (len(repeats) - len(x.shape)) + x.shape, strict=True))
    x = g.broadcast(
        g.reshape(x, [n for _, size in pairs for n in (1, size)]), [n for pair in pairs for n in pair]
    )
    return g.reshape(x, [count * size for count, size in pairs])


def triangle(g: Graph, x: Value, diagonal: int, upper: bool) -> Value:
    """As `numpy.triu` or `numpy.tril`."""
    lower = np.tri(x.shape[-2], x.shape[-1], diagonal - upper, bool)
    return g.map("select", g.constant(lower != upper, "triangle"), x, 0)
