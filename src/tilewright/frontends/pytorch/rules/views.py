"""Operations that only rearrange elements, by a pattern that is known while compiling."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand

_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@rule("view _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
@rule("clone contiguous alias detach lift_fresh_copy")
@rule("item _local_scalar_dense")
def _reshape(g: Graph, out: Result, x: Value, *arguments: Any, **_: Any) -> Value:
    if any(isinstance(argument, torch.dtype) for argument in arguments):
        raise UnsupportedError("reading bits as another type")
    return g.reshape(x, out.shape)


@rule("to _to_copy type_as")
def _cast(g: Graph, out: Result, x: Value, *_: Any, **__: Any) -> Value:
    return x  # the change of type has happened on the way in


@rule("dropout feature_dropout alpha_dropout")
def _dropout(g: Graph, out: Result, x: Value, p: float, train: bool) -> Value:
    if train and p:
        raise UnsupportedError("only inference is compiled, and this dropout is active")
    return x


@rule("expand expand_as broadcast_to")
def _expand(g: Graph, out: Result, x: Value, *_: Any, **__: Any) -> Value:
    return g.broadcast(x, out.shape)


@rule("copy fill")
def _copy(g: Graph, out: Result, x: Value, src: Operand, non_blocking: bool = False) -> Value:
    return (
        g.broadcast(src, out.shape)
        if isinstance(src, Value)
        else composites.full(g, out.shape, src, out.dtype)
    )


@rule("repeat")
def _repeat(g: Graph, out: Result, x: Value, repeats: Sequence[int]) -> Value:
    return composites.tile(g, x, repeats)


@rule("permute")
def _permute(g: Graph, out: Result, x: Value, dims: Sequence[int]) -> Value:
    return g.transpose(x, dims)


@rule("transpose t")
def _transpose(g: Graph, out: Result, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(len(x.shape)))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return g.transpose(x, order)


@rule("slice")
def _slice(
    g: Graph,
    out: Result,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return g.slice(x, dim, start, end, step)


@rule("select")
def _select(g: Graph, out: Result, x: Value, dim: int, index: int | Value) -> Value:
    if isinstance(index, Value):
        return composites.take(g, x, index, dim)
    return g.reshape(g.slice(x, dim, index, index + 1 or None), out.shape)


@rule("flip")
def _flip(g: Graph, out: Result, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.shape else ():
        x = g.slice(x, dim, step=-1)
    return x


@rule("roll")
def _roll(g: Graph, out: Result, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    x = x if dims else g.reshape(x, (-1,))
    for shift, dim in zip(shifts, dims or [0], strict=True):
        cut = -shift % max(x.shape[dim], 1)
        x = g.concat([g.slice(x, dim, cut), g.slice(x, dim, 0, cut)], dim)
    return g.reshape(x, out.shape)


@rule("unfold")
def _unfold(g: Graph, out: Result, x: Value, dimension: int, size: int, step: int) -> Value:
    if 0 in out.shape:
        return composites.full(g, out.shape, 0, out.dtype)
    return g.reshape(g.windows(g.reshape(x, x.shape or (1,)), dimension, size, step), out.shape)


@rule("diagonal")
def _diagonal(g: Graph, out: Result, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    pair = [dim % len(x.shape) for dim in (dim1, dim2)]
    height, width = (x.shape[dim] for dim in pair)
    x = g.transpose(x, [*(axis for axis in range(len(x.shape)) if axis not in pair), *pair])
    x = g.slice(
        g.reshape(x, (*out.shape[:-1], height * width)), -1, max(offset, -offset * width), step=width + 1
    )
    return g.slice(x, -1, 0, out.shape[-1])


@rule("split split_with_sizes chunk")
def _split(g: Graph, out: Result, x: Value, sizes: object, dim: int = 0) -> list[Value]:
    edges = accumulate((shape[dim] for shape in out.shapes), initial=0)
    return [g.slice(x, dim, start, stop) for start, stop in pairwise(edges)]


@rule("unbind")
def _unbind(g: Graph, out: Result, x: Value, dim: int = 0) -> list[Value]:
    return [_select(g, out, x, dim, i) for i in range(x.shape[dim])]


@rule("cat concat concatenate")
def _cat(g: Graph, out: Result, tensors: Sequence[Value], dim: int = 0) -> Value:
    return g.concat([x for x in tensors if x.shape != (0,)] or tensors, dim)  # PyTorch skips these too


@rule("stack")
def _stack(g: Graph, out: Result, tensors: Sequence[Value], dim: int = 0) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return g.concat([g.reshape(x, shape) for x in tensors], dim)


@rule("slice_scatter")
def _slice_scatter(
    g: Graph,
    out: Result,
    x: Value,
    src: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    places = range(x.shape[dim])[start:end:step]
    if step > 1:
        return g.update(x, g.constant(np.array(places, np.int32)), src, dim)
    return g.concat([g.slice(x, dim, 0, places.start), src, g.slice(x, dim, places.start + len(places))], dim)


@rule("select_scatter")
def _select_scatter(g: Graph, out: Result, x: Value, src: Value, dim: int, index: int | Value) -> Value:
    item = _stack(g, out, [src], dim)
    if isinstance(index, Value):
        return g.update(x, composites.from_the_end(g, index, x.shape[dim]), item, dim)
    return _slice_scatter(g, out, x, item, dim, index, index + 1 or None)


@rule("diagonal_scatter")
def _diagonal_scatter(
    g: Graph, out: Result, x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    pair = [dim % len(x.shape) for dim in (dim1, dim2)]
    others = [axis for axis in range(len(x.shape)) if axis not in pair]
    height, width = (x.shape[dim] for dim in pair)
    first = max(offset, -offset * width)
    places = g.constant(first + (width + 1) * np.arange(src.shape[-1]))
    x = g.transpose(x, [*others, *pair])
    written = g.update(g.reshape(x, (*src.shape[:-1], height * width)), places, src, -1)
    return g.transpose(g.reshape(written, x.shape), np.argsort([*others, *pair]).tolist())


@rule("as_strided")
def _as_strided(
    g: Graph, out: Result, vector: Value, size: Sequence[int], stride: Sequence[int], storage_offset: int = 0
) -> Value:
    """Each axis becomes a window over the vector. Long strides go first, which keeps the views small."""
    if 0 in size:
        return composites.full(g, size, 0, out.dtype)
    moving = sorted((axis for axis in range(len(size)) if stride[axis]), key=lambda axis: -stride[axis])
    reach = sum((size[axis] - 1) * stride[axis] for axis in moving)
    x = g.slice(vector, 0, storage_offset, storage_offset + reach + 1)
    for axis in moving:
        x = g.windows(x, 0, size[axis], dilation=stride[axis])
    x = g.transpose(x, [0, *(1 + np.argsort(moving)).tolist()])
    return g.broadcast(g.reshape(x, [n if step else 1 for n, step in zip(size, stride, strict=True)]), size)


@rule("as_strided_scatter")
def _as_strided_scatter(g: Graph, out: Result, vector: Value, src: Value, *place: Any) -> Value:
    everywhere = composites.iota(g, vector.shape, 0)
    places = _as_strided(g, out._replace(dtype="i32"), everywhere, *place)
    return g.update(vector, g.reshape(places, (-1,)), g.reshape(src, (-1,)))


@rule("pad")
def _pad(
    g: Graph, out: Result, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    widths = [(0, 0)] * (len(x.shape) - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return composites.pad(g, x, widths, value or 0)
    if mode == "circular":  # which crops first, where the other modes crop last
        return composites.pad_with(g, x, widths, _MODES[mode])
    x = composites.pad_with(g, x, [(max(before, 0), max(after, 0)) for before, after in widths], _MODES[mode])
    return composites.pad(g, x, [(min(before, 0), min(after, 0)) for before, after in widths])


@rule("constant_pad_nd")
def _constant_pad(g: Graph, out: Result, x: Value, pad: Sequence[int], value: float = 0) -> Value:
    return _pad(g, out, x, pad, value=value)


rule("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad, mode="reflect"))
rule("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad, mode="replicate"))
