"""Convolution and pooling: a view of sliding windows, and then a product or a reduction.

`strides`, `padding`, `dilations` and `input_dilations` mean what they do in XLA. They are given for the
last axes, as many as the window has, and an empty one means none. Padding may be negative.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tilewright.arrays import ceil_div
from tilewright.graph.builder import Graph, Operand
from tilewright.graph.composites.arrays import full, move_axis, pad
from tilewright.graph.constants import neutral
from tilewright.graph.ir import Value
from tilewright.graph.ops import require

Padding = Sequence[tuple[int, int]]

MOST_TAPS = 49
"""The largest window of a depthwise convolution that is written out, since each tap takes code."""


def window_view(
    g: Graph,
    x: Value,
    sizes: Sequence[int],
    strides: Sequence[int] = (),
    padding: Padding = (),
    dilations: Sequence[int] = (),
    input_dilations: Sequence[int] = (),
    fill: Operand = 0,
) -> Value:
    """The last axes of `x` come to count the windows, and new ones of `sizes` run within each."""
    first, ones = len(x.shape) - len(sizes), [1] * len(sizes)
    gaps = [0] * first + [dilation - 1 for dilation in input_dilations]
    x = pad(g, x, [(0, 0)] * first + list(padding or [(0, 0)] * len(sizes)), fill, gaps)
    for axis, (size, stride, dilation) in enumerate(
        zip(sizes, strides or ones, dilations or ones, strict=True), first
    ):
        if x.shape[axis] > dilation * (size - 1):
            x = g.windows(x, axis, size, stride, dilation)
        else:
            x = full(g, (*x.shape[:axis], 0, *x.shape[axis + 1 :], size), 0, str(x.dtype))
    return x


def reduce_window(
    g: Graph,
    reduction: str,
    x: Value,
    sizes: Sequence[int],
    strides: Sequence[int] = (),
    padding: Padding = (),
    dilations: Sequence[int] = (),
    input_dilations: Sequence[int] = (),
) -> Value:
    """The sum, prod, max or min of each window. Padding takes no part."""
    if max(input_dilations, default=1) == 1:
        sizes, padding = _without_idle_taps(x, sizes, strides, padding, dilations)
    windows = window_view(
        g, x, sizes, strides, padding, dilations, input_dilations, neutral(reduction, x.dtype)
    )
    return g.reduce(reduction, windows, range(len(x.shape), len(windows.shape)))


def _axes(
    x: Value, sizes: Sequence[int], strides: Sequence[int], padding: Padding, dilations: Sequence[int]
) -> Iterator[tuple[int, int, int, tuple[int, int], int]]:
    """For each axis of the window: the length of `x`, and the size, stride, padding and dilation."""
    ones, lengths = [1] * len(sizes), x.shape[len(x.shape) - len(sizes) :]
    return zip(
        lengths, sizes, strides or ones, padding or [(0, 0)] * len(sizes), dilations or ones, strict=True
    )


def _without_idle_taps(
    x: Value, sizes: Sequence[int], strides: Sequence[int], padding: Padding, dilations: Sequence[int]
) -> tuple[list[int], Padding]:
    """Sizes and padding without the places at either end of the window that only ever see padding."""
    new_sizes, new_padding = [], []
    for length, size, stride, (before, after), dilation in _axes(x, sizes, strides, padding, dilations):
        last_start = (before + length + after - dilation * (size - 1) - 1) // stride * stride
        first = max(ceil_div(before - last_start, dilation), 0)
        last = min((before + length - 1) // dilation, size - 1)
        if last_start < 0 or first > last:  # there is no window, or none that sees anything
            first, last = 0, size - 1
        new_sizes.append(last - first + 1)
        new_padding.append((before - first * dilation, after - (size - 1 - last) * dilation))
    return new_sizes, new_padding


def average_pool(
    g: Graph,
    x: Value,
    sizes: Sequence[int],
    strides: Sequence[int] = (),
    padding: Padding = (),
    dilations: Sequence[int] = (),
    counted: Padding = (),
) -> Value:
    """The mean of each window. Only the `counted` part of the padding takes part, as zeros."""
    counts = np.ones(())
    axes = zip(_axes(x, sizes, strides, padding, dilations), counted or [(0, 0)] * len(sizes), strict=True)
    for (length, size, stride, (before, after), dilation), (low, high) in axes:
        starts = np.arange(-before, length + after - dilation * (size - 1), stride)
        first = np.maximum(ceil_div(-low - starts, dilation), 0)
        last = np.minimum((length + high - 1 - starts) // dilation, size - 1)
        counts = np.multiply.outer(counts, np.maximum(last - first + 1, 0))
    sizes, padding = _without_idle_taps(x, sizes, strides, padding, dilations)
    windows = window_view(g, x, sizes, strides, padding, dilations)
    means = g.reduce("mean", windows, range(-len(sizes), 0))
    if (counts == math.prod(sizes)).all():
        return means
    factors = g.map("div", math.prod(sizes), g.constant(counts))
    return g.map("mul", means, g.cast(factors, str(x.dtype)))


def convolution(
    g: Graph,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    strides: Sequence[int] = (),
    padding: Padding = (),
    dilations: Sequence[int] = (),
    input_dilations: Sequence[int] = (),
    groups: int = 1,
    matmul: Callable[[Graph, Value, Value], Value] = Graph.matmul,
) -> Value:
    """[batch, inputs, *space] with weights [outputs, inputs / groups, *window] and a bias [outputs].

    The result is [batch, outputs, *space]. The product is made with channels last, and a window's
    elements in that order too, so that one convolution reads long runs of what the one before it left.
    """
    in_groups = "1 group" if groups == 1 else f"{groups} groups"
    require(
        len(x.shape) == len(weights.shape) >= 2
        and x.shape[1] == groups * weights.shape[1]
        and weights.shape[0] % groups == 0,
        f"cannot convolve {x.type} with {weights.type} in {in_groups}",
    )
    outputs, inputs, *sizes = weights.shape
    if inputs == 1 and groups > 1 and 1 <= math.prod(sizes) <= MOST_TAPS:
        result = _depthwise(g, x, weights, (strides, padding, dilations, input_dilations))
        return by_channel(g, result, None, bias)
    batch, rank, inner = x.shape[0], len(sizes), inputs * math.prod(sizes)
    space, within = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    x = g.reshape(x, (batch, groups, inputs, *x.shape[2:]))
    x = window_view(g, x, sizes, strides, padding, dilations, input_dilations)
    places = [x.shape[axis] for axis in space]
    # Where there are few channels, as in a picture, the window's own rows are the longer runs.
    order = (2, *within) if inputs <= max(sizes, default=0) else (*within, 2)
    patches = g.reshape(g.transpose(x, (1, 0, *space, *order)), (groups, batch * math.prod(places), inner))
    filters = g.reshape(weights, (groups, outputs // groups, inputs, *sizes))
    filters = g.transpose(filters, (0, *(axis if axis == 2 else axis - rank for axis in order), 1))
    product = matmul(g, patches, g.reshape(filters, (groups, inner, outputs // groups)))
    if bias:
        product = g.map("add", product, g.reshape(bias, (groups, 1, outputs // groups)))
    product = g.reshape(product, (groups, batch, math.prod(places), outputs // groups))
    return g.reshape(g.transpose(product, (1, 0, 3, 2)), (batch, outputs, *places))


def _depthwise(
    g: Graph, x: Value, weights: Value, window: tuple[Sequence[int], Padding, Sequence[int], Sequence[int]]
) -> Value:
    """A sum of shifted products, with channels last. One channel's windows are very short runs."""
    (batch, groups, *space), (outputs, _, *sizes) = x.shape, weights.shape
    x = g.broadcast(
        g.reshape(move_axis(g, x, 1, -1), (batch, *space, groups, 1)),
        (batch, *space, groups, outputs // groups),
    )
    x, taps, total = g.reshape(x, (batch, *space, outputs)), g.reshape(weights, (outputs, -1)), None
    for tap in range(taps.shape[1]):
        term = move_axis(g, g.map("mul", x, g.reshape(g.slice(taps, 1, tap, tap + 1), (outputs,))), -1, 1)
        term = window_view(g, term, sizes, *window)
        places = term.shape[: len(x.shape)]
        term = g.reshape(g.slice(g.reshape(term, (*places, taps.shape[1])), -1, tap, tap + 1), places)
        term = move_axis(g, term, 1, -1)
        total = g.map("add", total, term) if total else term
    assert total
    return move_axis(g, total, -1, 1)


def transposed_convolution(
    g: Graph,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    strides: Sequence[int] = (),
    cropping: Padding = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Value:
    """As PyTorch's and ONNX's, with weights [inputs, outputs / groups, *window].

    `cropping` is their padding, with the output padding taken from the second of each pair.
    """
    inputs, outputs, *sizes = weights.shape
    weights = g.reshape(weights, (groups, inputs // groups, outputs, *sizes))
    weights = g.transpose(weights, (0, 2, 1, *range(3, len(weights.shape))))
    weights = g.reshape(weights, (groups * outputs, inputs // groups, *sizes))
    for axis in range(2, len(weights.shape)):
        weights = g.slice(weights, axis, step=-1)
    reaches = [
        (size - 1) * dilation for size, dilation in zip(sizes, dilations or [1] * len(sizes), strict=True)
    ]
    padding = [(n - a, n - b) for n, (a, b) in zip(reaches, cropping or [(0, 0)] * len(sizes), strict=True)]
    return convolution(g, x, weights, bias, (), padding, dilations, strides, groups)


def by_channel(g: Graph, x: Value, scales: Value | None, biases: Value | None) -> Value:
    """[batch, channels, *space] times `scales`, plus `biases`."""
    for function, operand in (("mul", scales), ("add", biases)):
        x = g.map(function, x, g.reshape(operand, (-1, *[1] * (len(x.shape) - 2)))) if operand else x
    return x


def batch_norm(
    g: Graph,
    x: Value,
    scales: Value | None,
    biases: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value:
    factors = g.map("rsqrt", g.map("add", variance, epsilon))
    factors = g.map("mul", factors, scales) if scales else factors
    return by_channel(g, x, factors, g.map("sub", biases or 0, g.map("mul", mean, factors)))


def group_norm(
    g: Graph, x: Value, groups: int, scales: Value | None, biases: Value | None, epsilon: float
) -> Value:
    normed = g.norm(g.reshape(x, (x.shape[0], groups, -1)), epsilon=epsilon)
    return by_channel(g, g.reshape(normed, x.shape), scales, biases)
