"""Reading pictures between their pixels, at places that are data, and adding up windows that overlap.

A place is a real number along an axis, at which item i lies at exactly i. Its *taps* are the items around
it. All taps of all places are read by one look-up, and then weighted one axis at a time.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tilewright.arrays import ceil_div
from tilewright.errors import UnsupportedError
from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import clamp, iota, modulo, move_axis, pad, pad_axis, unstack
from tilewright.graph.composites.indexing import MOST_TERMS
from tilewright.graph.composites.windows import Padding
from tilewright.graph.ir import Value
from tilewright.graph.ops import require

_TAPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
"""How far each tap is from the place, once that has been rounded."""

CUBIC = -0.75
"""The parameter of Keys' cubic convolution, as both PyTorch and ONNX fix it for sampling."""


def grid_sample(
    g: Graph, x: Value, grid: Value, mode: str, padding: str, align_corners: bool, reflects_first: bool
) -> Value:
    """Sample `x` [batch, channels, *space] at `grid` [batch, *places, axes], which lists the last axis first.

    The grid runs from -1 to 1. `padding` is "zeros", "border" or "reflection". A place that is halfway
    between two items has a nearest one that depends on whether it is reflected first, or rounded first.
    """
    sizes = x.shape[2:]
    require(
        len(grid.shape) == len(x.shape) and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(sizes)),
        f"cannot sample {x.type} at {grid.type}",
    )
    require(padding in ("zeros", "border", "reflection"), f"unknown padding {padding!r}")
    places = []
    for size, coordinate in zip(sizes, unstack(g, g.cast(grid, "f32"), -1)[::-1], strict=True):
        place = g.map("mul", g.map("add", coordinate, 1), (size - 1 if align_corners else size) / 2)
        place = place if align_corners else g.map("sub", place, 0.5)
        if reflects_first and (mode, padding, align_corners) == ("nearest", "reflection", False):
            from_edge = g.map("rem", g.map("abs", g.map("add", place, 0.5)), 2 * size)
            place = g.map("sub", g.map("min", from_edge, g.map("sub", 2 * size, from_edge)), 0.5)
        places.append(place)
    edges = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    return move_axis(g, sample(g, x, iota(g, grid.shape[:-1], 0), places, mode, edges[padding]), -1, 1)


def sample(g: Graph, x: Value, items: Value, places: Sequence[Value], mode: str, edges: str) -> Value:
    """Interpolate `x` [batch, channels, *space]. The result has the shape of the places, and then channels.

    There is one of `places`, in F32, for each axis of space. `items` says in which item of the batch each
    lies. They all broadcast together. `edges` is "zeros", or "edge", "reflect" or "symmetric" as in NumPy.
    """
    require(mode in _TAPS, f"unknown way to interpolate: {mode!r}")
    if mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedError("interpolating integers")
    shape = np.broadcast_shapes(items.shape, *(place.shape for place in places))
    sizes, table = x.shape[2:], move_axis(g, x, 1, -1)
    if edges == "zeros":  # a frame of zeros, since a weight of 0 would not hide a NaN at the edge
        table = g.pad(table, [(0, 0), *[(1, 1)] * len(sizes), (0, 0)])
    rows, weights = g.broadcast(items, shape), []
    for place, size, length in zip(places, sizes, table.shape[1:], strict=False):
        start, fraction = _rounded(g, place, size, mode, edges)
        offsets = g.constant(np.reshape(_TAPS[mode], (-1, *[1] * len(rows.shape))))
        rows = g.map("add", g.map("mul", rows, length), _within(g, g.map("add", start, offsets), size, edges))
        weights.append([g.reshape(weight, (*weight.shape, 1)) for weight in _weights(g, fraction, mode)])
    result = g.gather(g.reshape(table, (math.prod(table.shape[:-1]), x.shape[1])), rows)
    for shares in reversed(weights):
        taps = unstack(g, result, 0)
        terms = [g.map("mul", tap, g.cast(w, str(x.dtype))) for tap, w in zip(taps, shares, strict=False)]
        result = reduce(partial(g.map, "add"), terms or taps)
    return result


def _period(size: int, edges: str) -> int:
    """After how many items a reflected axis repeats itself, or 0 if it is not reflected."""
    return {"reflect": 2 * size - 2, "symmetric": 2 * size}.get(edges, 0)


def _rounded(g: Graph, place: Value, size: int, mode: str, edges: str) -> tuple[Value, Value]:
    """A place as an integer and the rest. One far outside becomes a nearer one that reads the same."""
    if period := _period(size, edges):
        place = g.map("rem", place, period)
    else:
        reach = len(_TAPS[mode])
        place = clamp(g, place, -reach, size - 1 + reach)
    whole = g.map("round" if mode == "nearest" else "floor", place)
    return g.cast(whole, "i32"), g.map("sub", place, whole)


def _within(g: Graph, taps: Value, size: int, edges: str) -> Value:
    """The positions in the table that taps read."""
    if period := _period(size, edges):
        taps = modulo(g, taps, period)
        return g.map("min", taps, g.map("sub", period if edges == "reflect" else period - 1, taps))
    if edges == "zeros":
        taps, size = g.map("add", taps, 1), size + 2
    return clamp(g, taps, 0, size - 1)


def _weights(g: Graph, fraction: Value, mode: str) -> list[Value]:
    """The weight of each tap. The nearest item needs none."""
    if mode == "nearest":
        return []
    rest = g.map("sub", 1, fraction)
    if mode == "linear":
        return [rest, fraction]

    def near(d: Value) -> Value:
        slope = g.map("sub", g.map("mul", d, CUBIC + 2), CUBIC + 3)
        return g.map("add", g.map("mul", g.map("mul", slope, d), d), 1)

    both = g.map("mul", g.map("mul", fraction, rest), CUBIC)
    return [g.map("mul", both, rest), near(fraction), near(rest), g.map("mul", both, fraction)]


def overlap_add(g: Graph, x: Value, stride: int, dilation: int = 1) -> Value:
    """Add up windows [..., count, size] that start `stride` apart. The result is [..., length].

    Each window is cut into pieces of one stride. The first pieces of all windows, end to end, make one row,
    the second pieces the next, and so on. Reading the rows as if they were one piece shorter shifts each
    by a piece more than the one before, and then they only have to be added.
    """
    *outer, count, size = x.shape
    reach = (size - 1) * dilation + 1
    pieces = ceil_div(reach, stride)
    widths = [(0, 0)] * len(outer) + [(0, pieces), (0, pieces * stride - reach)]
    gaps = [0] * (len(outer) + 1) + [dilation - 1]
    x = pad(g, x, widths, interior=gaps)
    x = move_axis(g, g.reshape(x, (*outer, count + pieces, pieces, stride)), -2, -3)
    width = (count + pieces - 1) * stride
    x = g.slice(g.reshape(x, (*outer, pieces * (width + stride))), -1, 0, pieces * width)
    rows = g.slice(g.reshape(x, (*outer, pieces, width)), -1, 0, (count - 1) * stride + reach)
    if pieces > MOST_TERMS:
        return g.reduce("sum", rows, -2)
    return reduce(partial(g.map, "add"), unstack(g, rows, -2))


def columns_to_image(
    g: Graph,
    x: Value,
    lengths: Sequence[int],
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
) -> Value:
    """As `torch.nn.Fold`: from [..., channels × taps, windows] to the sum [..., channels, *lengths]."""
    axes = list(zip(lengths, sizes, strides, padding, dilations, strict=True))
    counts = [(n + sum(pair) - step * (size - 1) - 1) // stride + 1 for n, size, stride, pair, step in axes]
    require(
        x.shape[-1] == math.prod(counts) and x.shape[-2] % math.prod(sizes) == 0,
        f"{x.type} is not {counts} windows of {list(sizes)}",
    )
    first = len(x.shape) - 1
    x = g.reshape(x, (*x.shape[:-2], x.shape[-2] // math.prod(sizes), *sizes, *counts))
    for done, (length, _, stride, (before, _), dilation) in enumerate(axes):
        x = move_axis(g, move_axis(g, x, first + len(axes) - done, -1), first, -1)
        x = overlap_add(g, x, stride, dilation)
        x = pad_axis(g, x, -1, -before, before + length - x.shape[-1])
    return x
