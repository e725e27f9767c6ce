"""Indexing with values, in the ways that frameworks spell it. All come down to `gather` and `update`."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tilewright.arrays import Array
from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import clamp, even_runs, full, iota, strided
from tilewright.graph.constants import values_of
from tilewright.graph.ir import Value
from tilewright.graph.ops import require
from tilewright.layout.view import strides_of

MOST_SLICES = 8
"""Constant positions that make no more runs than this are taken as slices, which need no look-up."""

MOST_TERMS = 4
"""Resizing adds up to this many terms one by one, and more by a reduction, which is slow on short rows."""


def from_the_end(g: Graph, positions: Value, size: int) -> Value:
    """Positions in which -1 is the last, as plain ones."""
    return g.map("select", g.map("lt", positions, 0), g.map("add", positions, size), positions)


def take(g: Graph, x: Value, positions: Value, axis: int = 0) -> Value:
    """`Graph.gather`, in which negative positions count from the end."""
    require(-len(x.shape) <= axis < len(x.shape), f"{x.type} has no axis {axis}")
    return _take(g, x, from_the_end(g, positions, x.shape[axis]), axis % len(x.shape))


def _take(g: Graph, x: Value, positions: Value, axis: int) -> Value:
    if (known := values_of(positions)) is not None and positions.size:
        inside = known.min() >= 0 and known.max() < x.shape[axis]
        require(inside, f"a constant position is outside axis {axis} of {x.type}")
        runs = even_runs(known.reshape(-1).tolist())
        if len(runs) <= MOST_SLICES:
            items = g.concat([strided(g, x, axis, run) for run in runs], axis)
            return g.reshape(items, x.shape[:axis] + positions.shape + x.shape[axis + 1 :])
    return g.gather(x, positions, axis)


def flat_positions(g: Graph, sizes: Sequence[int], positions: Sequence[Value], wraps: bool = True) -> Value:
    """Positions along several axes as row-major ones. One that is beyond its own axis is beyond them all.

    Negative positions count from the end if it `wraps`.
    """
    if wraps and len(positions) == 1:
        return from_the_end(g, positions[0], sizes[0])
    if len(positions) == 1:
        return positions[0]
    flat = full(g, (), 0, "i32")
    for position, size, stride in zip(positions, sizes, strides_of(sizes), strict=True):
        position = from_the_end(g, position, size) if wraps else position
        inside = g.map("and", g.map("ge", position, 0), g.map("lt", position, size))
        flat = g.map("add", flat, g.map("select", inside, g.map("mul", position, stride), math.prod(sizes)))
    return flat


def index(g: Graph, x: Value, positions: Sequence[Value]) -> Value:
    """`x[positions]` as NumPy has it: they broadcast together, and stand for the leading axes."""
    sizes, rest = x.shape[: len(positions)], x.shape[len(positions) :]
    return _take(g, g.reshape(x, (math.prod(sizes), *rest)), flat_positions(g, sizes, positions), 0)


def put(g: Graph, x: Value, positions: Sequence[Value], values: Value) -> Value:
    """A copy of `x` after `x[positions] = values`."""
    sizes, rest = x.shape[: len(positions)], x.shape[len(positions) :]
    flat = flat_positions(g, sizes, positions)
    rows = g.reshape(g.broadcast(values, flat.shape + rest), (flat.size, *rest))
    return g.reshape(g.update(g.reshape(x, (math.prod(sizes), *rest)), g.reshape(flat, (-1,)), rows), x.shape)


def along_axis(g: Graph, positions: Value, axis: int) -> list[Value]:
    """For `index` or `put`: `positions` along one axis, and each element's own along the others."""
    axes = range(len(positions.shape))
    return [positions if a == axes[axis] else iota(g, positions.shape, a) for a in axes]


def take_along_axis(g: Graph, x: Value, positions: Value, axis: int) -> Value:
    """As `torch.gather` and ONNX's GatherElements: the result has the shape of `positions`."""
    require(len(x.shape) == len(positions.shape), f"cannot index {x.type} with {positions.type}")
    return index(g, x, along_axis(g, positions, axis))


def gather_slices(g: Graph, x: Value, starts: Sequence[Value | None], sizes: Sequence[int]) -> Value:
    """A slice of `sizes` for each element of `starts`, as XLA's gather: the shape is theirs + `sizes`.

    There is one of `starts` for each axis, or None for 0. They broadcast together, and are moved as
    far as it takes for the slice to fit.
    """
    batch = np.broadcast_shapes(*(start.shape for start in starts if start))
    moving = {axis: start for axis, start in enumerate(starts) if start and sizes[axis] < x.shape[axis]}
    still = [axis for axis in range(len(sizes)) if axis not in moving]
    for axis in still:
        x = g.slice(x, axis, 0, sizes[axis])
    if not moving:
        return g.broadcast(x, (*batch, *sizes))
    lengths, window = [x.shape[axis] for axis in moving], [sizes[axis] for axis in moving]
    flat = full(g, (), 0, "i32")
    for i, (start, stride) in enumerate(zip(moving.values(), strides_of(lengths), strict=True)):
        start = g.reshape(clamp(g, start, 0, lengths[i] - window[i]), start.shape + (1,) * len(window))
        flat = g.map("add", flat, g.map("mul", g.map("add", start, iota(g, window, i)), stride))
    table = g.reshape(g.transpose(x, [*moving, *still]), (math.prod(lengths), *(sizes[a] for a in still)))
    slices = g.gather(table, g.broadcast(flat, (*batch, *window)))
    return g.transpose(slices, [*range(len(batch)), *(len(batch) + np.argsort([*moving, *still])).tolist()])


def dynamic_slice(g: Graph, x: Value, starts: Sequence[Value], sizes: Sequence[int]) -> Value:
    """As XLA's: a scalar start for each axis, moved as far as it takes for the slice to fit."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        if size < x.shape[axis]:
            start = clamp(g, g.reshape(start, ()), 0, x.shape[axis] - size)
            if (first := values_of(start)) is None:
                x = g.gather(x, g.map("add", start, iota(g, (size,), 0)), axis)
            else:
                x = g.slice(x, axis, int(first), int(first) + size)
    return x


def dynamic_update_slice(g: Graph, x: Value, window: Value, starts: Sequence[Value]) -> Value:
    """As XLA's: `x` with `window` written from `starts`, which are moved as far as it takes to fit."""
    partial = [axis for axis, size in enumerate(window.shape) if size < x.shape[axis]]
    if not partial:
        return window
    axis, size = partial[0], window.shape[partial[0]]
    if len(partial) > 1:  # first complete the window along the other axes, with what is there now
        slab = dynamic_slice(g, x, starts, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
        window = dynamic_update_slice(g, slab, window, starts)
    start = clamp(g, g.reshape(starts[axis], ()), 0, x.shape[axis] - size)
    if (first := values_of(start)) is None:
        return g.update(x, start, window, axis)
    return g.concat([g.slice(x, axis, 0, int(first)), window, g.slice(x, axis, int(first) + size)], axis)


def resample(g: Graph, x: Value, matrix: Array, axis: int, reads: Array | None = None) -> Value:
    """Resize an axis: new item j is the sum over i of old item i times `matrix[i, j]`.

    Each new item reads only the old ones that it has a weight for. A product with the whole matrix would
    spread one NaN or infinity along the axis, through 0 × NaN. Where the framework reads a neighbour even
    at a weight of 0, `reads` may say so, in booleans of the matrix's shape.
    """
    axis %= len(x.shape)
    if not matrix.size:
        return full(g, (*x.shape[:axis], matrix.shape[1], *x.shape[axis + 1 :]), 0, str(x.dtype))
    positions, weights = _taps(matrix, matrix != 0 if reads is None else reads)
    if len(positions) == 1 and (weights == 1).all():
        return take(g, x, g.constant(positions[0]), axis)
    ones = (1,) * (len(x.shape) - 1 - axis)
    shares = g.constant(weights.reshape(*weights.shape, *ones), "resizing", str(x.dtype))
    if len(positions) > MOST_TERMS:
        return g.reduce("sum", g.map("mul", take(g, x, g.constant(positions), axis), shares), axis)
    terms = [
        g.map("mul", take(g, x, g.constant(row), axis), take(g, shares, g.constant(tap)))
        for tap, row in enumerate(positions)
    ]
    return reduce(partial(g.map, "add"), terms)


def _taps(matrix: Array, reads: Array) -> tuple[Array, Array]:
    """The positions and the weights, each [tap, column], of the entries of a matrix that are read.

    A column that has fewer than the others repeats its largest entry, whose weight the repeats share.
    """
    counts = np.maximum(np.count_nonzero(reads, axis=0), 1)
    positions = np.argsort(~reads, axis=0, kind="stable")[: counts.max()]
    largest = np.abs(matrix).argmax(axis=0)
    positions = np.where(np.arange(len(positions))[:, None] < counts, positions, largest)
    repeats = np.where(positions == largest, 1 + len(positions) - counts, 1)
    return positions, np.take_along_axis(matrix, positions, axis=0) / repeats
