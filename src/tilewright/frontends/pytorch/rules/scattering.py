"""Adding at positions, and what is made of that: bags of embeddings, segment reductions and histograms."""

import math
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand
from tilewright.graph.composites import scattering
from tilewright.graph.composites.scattering import Rows
from tilewright.graph.constants import neutral, values_of
from tilewright.graph.ops import require

_REDUCTIONS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}
"""PyTorch's names, where they differ from the Graph's."""

_BAG_MODES = ("sum", "mean", "max")
_BAG_ARGUMENTS = 8
"""After the weights, in the overload of `embedding_bag` that ends with `padding_idx`."""


def _with_an_axis(g: Graph, x: Value) -> Value:
    """PyTorch indexes a scalar as if it were a vector."""
    return g.reshape(x, x.shape or (1,))


@rule("index_reduce")
def _index_reduce(
    g: Graph,
    out: Result,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    x, index, source = (_with_an_axis(g, y) for y in (x, index, source))
    rows = Rows.of(g, x, [dim % len(x.shape)], index, composites.move_axis(g, source, dim, 0))
    return g.reshape(
        scattering.reduce_rows(g, _REDUCTIONS.get(reduce, reduce), rows, include_self), out.shape
    )


@rule("index_add")
def _index_add(
    g: Graph, out: Result, x: Value, dim: int, index: Value, source: Value, alpha: float = 1
) -> Value:
    return _index_reduce(g, out, x, dim, index, source if alpha == 1 else g.map("mul", source, alpha), "sum")


@rule("scatter scatter_reduce")
def _scatter(
    g: Graph,
    out: Result,
    x: Value,
    dim: int,
    index: Value,
    src: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if not index.size:
        return x
    x, index = _with_an_axis(g, x), _with_an_axis(g, index)
    values = (
        _with_an_axis(g, src) if isinstance(src, Value) else composites.full(g, index.shape, src, out.dtype)
    )
    for axis, size in enumerate(index.shape):
        values = g.slice(values, axis, 0, size)
    if not reduce:
        return g.reshape(composites.put(g, x, composites.along_axis(g, index, dim), values), out.shape)
    rows = scattering.rows_along(g, x, index, values, dim, wraps=False)
    return g.reshape(
        scattering.reduce_rows(g, _REDUCTIONS.get(reduce, reduce), rows, include_self), out.shape
    )


@rule("scatter_add")
def _scatter_add(g: Graph, out: Result, x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scatter(g, out, x, dim, index, src, "sum")


@rule("put")
def _put(g: Graph, out: Result, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    """At positions that count all the elements in row-major order."""
    x, index, source = (g.reshape(y, (y.size,)) for y in (x, index, source))
    write = scattering.add_at if accumulate else composites.put
    return g.reshape(write(g, x, [index], source), out.shape)


def _checked(g: Graph, offsets: Value, items: int, from_first: bool = False, to_last: bool = False) -> Value:
    """The same offsets, with a warning if they decrease, leave the items, or miss an end that they must meet.

    The chip warns only of what a kernel sees. So each offset looks up a zero to add, in a table of one row,
    and a wrong one looks outside that table.
    """
    if not offsets.size:
        return offsets
    least, most = np.zeros(offsets.size, np.int32), np.full(offsets.size, items, np.int32)
    if from_first:
        most[0] = 0
    if to_last:
        least[-1] = items
    with g.named("invalid_offsets_or_lengths"):
        previous = g.pad(g.slice(offsets, 0, 0, offsets.size - 1), [(1, 0)])
        is_low = g.map("lt", offsets, g.map("max", previous, g.constant(least)))
        is_wrong = g.map("or", is_low, g.map("gt", offsets, g.constant(most)))
        known = values_of(is_wrong)
        require(known is None or not known.any(), f"its offsets or lengths do not fit its {items:,} items")
        zeros = g.gather(g.constant([0], dtype="i32"), g.cast(is_wrong, "i32"))
    return g.map("add", offsets, zeros)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    g: Graph,
    out: Result,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Value]:
    """Only the first result, since the others serve training. Items from a last offset on are in no bag."""
    items = g.gather(weight, indices)
    if per_sample_weights:
        items = g.map("mul", items, g.reshape(per_sample_weights, (indices.size, 1)))
    bags = scattering.segment_numbers(g, _checked(g, offsets, indices.size, from_first=True), indices.size)
    if padding_idx >= 0:
        bags = g.map("select", g.map("eq", indices, padding_idx), -1, bags)
    rows = Rows.of(g, composites.full(g, out.shape, 0, out.dtype), [0], bags, items)
    return [scattering.reduce_rows(g, _BAG_MODES[mode], rows, include_self=False, quietly=True)]


@rule("embedding_bag")
def _public_embedding_bag(g: Graph, out: Result, weight: Value, *args: Any) -> list[Value]:
    """Here a `padding_idx` of -1 is the last row, and None means that there is none."""
    if len(args) == _BAG_ARGUMENTS:
        args = (*args[:-1], -1 if args[-1] is None else args[-1] % weight.shape[0])
    return _embedding_bag(g, out, weight, *args)


def _offsets_of(g: Graph, lengths: Value) -> Value:
    """Where each segment starts, and then where the last one ends."""
    return g.pad(composites.cumulative(g, "sum", lengths, 0), [(1, 0)])


@rule("segment_reduce")
def _segment_reduce(
    g: Graph,
    out: Result,
    data: Value,
    reduce: str,
    lengths: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
    **_: Any,
) -> Value:
    bounds = offsets or lengths
    if not bounds or len(bounds.shape) != 1 or axis % len(data.shape):
        raise UnsupportedError("segments along any axis but the first")
    must_cover = not (offsets or unsafe)
    offsets = _checked(g, offsets or _offsets_of(g, bounds), data.shape[0], to_last=must_cover)
    reduce = _REDUCTIONS.get(reduce, reduce)
    function = "sum" if reduce == "mean" else reduce
    first = composites.full(
        g, out.shape, neutral(function, data.dtype) if initial is None else initial, out.dtype
    )
    segments = scattering.segment_numbers(g, offsets, data.shape[0])
    result = g.scatter(function, first, segments, data, drop_quietly=True)
    if reduce != "mean":
        return result
    counts = g.map("sub", g.slice(offsets, 0, 1), g.slice(offsets, 0, 0, -1))
    counts = counts if initial is None else g.map("max", counts, 1)  # an empty mean is NaN, or `initial`
    return g.map("div", result, g.cast(scattering.by_row(g, counts, result), out.dtype))


@rule("repeat_interleave")
def _repeat_interleave(
    g: Graph, out: Result, x: Value, repeats: Value | int | None = None, dim: int | None = None, **_: Any
) -> Value:
    """Counts that are data need `output_size`. Given only the counts, it repeats their positions."""
    if repeats is None:
        offsets = _checked(g, _offsets_of(g, x), out.shape[0], to_last=True)
        return scattering.segment_numbers(g, g.slice(offsets, 0, 0, -1), out.shape[0])
    x, axis = (g.reshape(x, (x.size,)), 0) if dim is None else (x, dim % len(x.shape))
    if isinstance(repeats, Value) and (repeats.size > 1 or repeats.data is None):
        counts = g.broadcast(repeats, (x.shape[axis],))
        positions = _repeat_interleave(g, Result([(out.shape[axis],)], "i32"), counts)
        return g.gather(x, positions, axis)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    times = out.shape[axis] // max(x.shape[axis], 1)
    return g.reshape(g.broadcast(g.reshape(x, (*before, 1, *after)), (*before, times, *after)), out.shape)


@rule("histc")
def _histogram(g: Graph, out: Result, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    """If the two ends are equal, they are those of the data. The arithmetic is PyTorch's, step for step."""
    x = g.cast(g.reshape(x, (x.size,)), "f32")
    low, high = (g.constant(end, dtype="f32") for end in (min, max))
    if min == max and x.size:
        low, high = g.reduce("min", x), g.reduce("max", x)
        margin = g.cast(g.map("eq", low, high), "f32")
        low, high = g.map("sub", low, margin), g.map("add", high, margin)
    inside = g.map("and", g.map("ge", x, low), g.map("le", x, high))
    above = g.map("sub", composites.clamp(g, x, low, high), low)
    places = g.map("min", g.map("div", g.map("mul", above, bins), g.map("sub", high, low)), bins - 1)
    positions = g.map("select", inside, g.cast(places, "i32"), -1)
    return g.cast(scattering.count_at(g, positions, math.prod(out.shape), quietly=True), out.dtype)
