"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewright.arrays import ceil_div
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.graph import Graph, Value, composites

Sizes = Sequence[int]
Padding = list[tuple[int, int]]


def _reaches(sizes: Sizes, dilations: Sizes) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(sizes, dilations or [1] * len(sizes), strict=True)]


def _halves(totals: Sizes, more_after: bool) -> Padding:
    return [(n // 2, n - n // 2) if more_after else (n - n // 2, n // 2) for n in totals]


def _padding(lengths: Sizes, reaches: Sizes, strides: Sizes, pads: Sizes, auto_pad: str) -> Padding:
    if not auto_pad.startswith("SAME"):
        pads = pads if pads and auto_pad != "VALID" else [0] * 2 * len(lengths)
        return list(zip(pads[: len(lengths)], pads[len(lengths) :], strict=True))
    axes = zip(lengths, reaches, strides or [1] * len(lengths), strict=True)
    totals = [max((ceil_div(n, stride) - 1) * stride + reach - n, 0) for n, reach, stride in axes]
    return _halves(totals, auto_pad == "SAME_UPPER")


def convolution(
    matmul: Callable[[Graph, Value, Value], Value],
    n: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    padding = _padding(x.shape[2:], _reaches(weights.shape[2:], dilations), strides, pads, auto_pad)
    return composites.convolution(n.g, x, weights, bias, strides, padding, dilations, (), group, matmul)


rule("Conv")(partial(convolution, Graph.matmul))


@rule("ConvTranspose")
def _transposed_convolution(
    n: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    lengths, reaches = np.array(x.shape[2:]), _reaches(weights.shape[2:], dilations)
    steps, extras = np.array(strides or 1), np.broadcast_to(output_padding or 0, len(lengths))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = np.array(output_shape[-len(lengths) :]) if output_shape else lengths * steps
        totals = steps * (lengths - 1) + extras + reaches - wanted
        halves = _halves(np.maximum(totals, 0).tolist(), auto_pad == "SAME_UPPER")
        cropping, extras = halves, extras - np.minimum(totals, 0)
    else:
        cropping = _padding(x.shape[2:], reaches, strides, pads, auto_pad)
    cropping = [(a, b - int(extra)) for (a, b), extra in zip(cropping, extras, strict=True)]
    return composites.transposed_convolution(n.g, x, weights, bias, strides, cropping, dilations, group)


def _pool(
    kind: str,
    n: Call,
    x: Value,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Value | list[Value]:
    """`ceil_mode` adds a window that hangs over the end, unless it would start in the padding."""
    g, lengths, reaches = n.g, x.shape[2:], _reaches(kernel_shape, dilations)
    declared, padding = _padding(lengths, reaches, strides, pads, auto_pad), []
    for length, reach, stride, (a, b) in zip(
        lengths, reaches, strides or [1] * len(lengths), declared, strict=True
    ):
        last = ceil_div(a + length + b - reach, stride) * stride
        hangs = ceil_mode and not auto_pad.startswith("SAME") and last < a + length
        padding.append((a, last + reach - a - length if hangs else b))
    window = kernel_shape, strides, padding, dilations
    if kind == "average":
        if count_include_pad and padding != declared and max(dilations, default=1) > 1:
            raise UnsupportedError("counting a dilated window beyond the padding, on which runtimes differ")
        return composites.average_pool(g, x, *window, declared if count_include_pad else ())
    if kind == "max":
        largest = composites.reduce_window(g, "max", x, *window)
        return [largest, _positions_of(n, largest, x, window, storage_order)] if n.outputs > 1 else largest
    sums = composites.reduce_window(g, "sum", composites.power(g, g.map("abs", x), p), *window)
    return composites.power(g, sums, 1 / p)


def _positions_of(
    n: Call, largest: Value, x: Value, window: tuple[Sizes, Sizes, Padding, Sizes], by_columns: int
) -> Value:
    """Where in all of `x` each window first has its largest element, or a NaN."""
    g, lengths, area = n.g, x.shape[2:], math.prod(x.shape[2:])
    elements = composites.window_view(g, x, *window)
    places = composites.window_view(g, g.constant(np.arange(area).reshape(lengths)), *window, fill=area)
    is_largest = g.map("eq", elements, g.reshape(largest, largest.shape + (1,) * len(lengths)))
    candidates = g.map("select", g.map("or", is_largest, composites.is_nan(g, elements)), places, area)
    found = g.reduce("min", candidates, range(-len(lengths), 0))
    if by_columns:
        found = g.gather(g.constant(np.arange(area).reshape(lengths[::-1]).T.ravel()), found)
    planes = np.arange(0, x.size, area).reshape(*x.shape[:2], *[1] * len(lengths))
    return g.map("add", found, g.constant(planes))


for _kind in ("Average", "Max", "Lp"):
    rule(f"{_kind}Pool")(partial(_pool, _kind.lower()))
