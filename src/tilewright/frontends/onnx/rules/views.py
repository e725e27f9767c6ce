"""Operators that only rearrange elements, and those that make a tensor from attributes or a shape."""

import math
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array, ceil_div
from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.frontends.onnx.tensors import type_name
from tilewright.graph import Value, composites
from tilewright.graph.ops import require


@rule("Constant")
def _constant(
    n: Call,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Array:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    require(value_float is not None or value_floats is not None, "it has no value")
    return np.array(value_floats if value_float is None else value_float, np.float32)


@rule("Shape")
def _shape(n: Call, x: Value, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@rule("Size")
def _size(n: Call, x: Value) -> Array:
    return np.array(x.size, np.int64)


@rule("EyeLike")
def _eye(n: Call, x: Value, dtype: int = 0, k: int = 0) -> Array:
    check_shape(x.shape, "an identity matrix", MOST_COMPUTED)
    rows, columns = x.shape
    return np.eye(rows, columns, k, np.dtype(type_name(dtype) if dtype else n.types[0]))


@rule("Identity")
def _identity(n: Call, x: Value) -> Value:
    return x


@rule("Dropout", static=[2])
def _dropout(
    n: Call, x: Value, ratio: Value | float | None = None, training: Array | None = None, seed: int = 0
) -> list[Value]:
    if training is not None and training.any():
        raise UnsupportedError("only inference is compiled, and this dropout is active")
    return [x, composites.full(n.g, x.shape, True, "bool")]


@rule("Reshape", static=[1])
def _reshape(n: Call, x: Value, shape: Array, allowzero: int = 0) -> Value:
    return n.g.reshape(
        x, [size if size or allowzero else x.shape[i] for i, size in enumerate(integers(shape))]
    )


@rule("Flatten")
def _flatten(n: Call, x: Value, axis: int = 1) -> Value:
    return n.g.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze", static=[1])
def _squeeze(n: Call, x: Value, axes: ArrayLike | None = None) -> Value:
    return n.g.reshape(x, np.squeeze(np.broadcast_to(0, x.shape), tuple(integers(axes)) or None).shape)


@rule("Unsqueeze", static=[1])
def _unsqueeze(n: Call, x: Value, axes: ArrayLike) -> Value:
    return n.g.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), integers(axes)).shape)


@rule("Transpose")
def _transpose(n: Call, x: Value, perm: list[int] | None = None) -> Value:
    return n.g.transpose(x, perm or range(len(x.shape))[::-1])


@rule("Expand", static=[1])
def _expand(n: Call, x: Value, shape: Array) -> Value:
    return n.g.broadcast(x, np.broadcast_shapes(x.shape, integers(shape)))


@rule("ConstantOfShape", static=[0])
def _full(n: Call, shape: Array, value: Array | None = None) -> Array:
    check_shape(integers(shape), "a constant")
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape))


@rule("Range", static=[0, 1, 2])
def _range(n: Call, start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Array:
    length, step = limit.item() - start.item(), delta.item()
    count = max(ceil_div(length, step) if isinstance(step, int) else math.ceil(length / step), 0)
    check_shape([count], "a range", MOST_COMPUTED)
    return np.asarray(start.item() + np.arange(count) * step, start.dtype)


@rule("Tile", static=[1])
def _tile(n: Call, x: Value, repeats: Array) -> Value:
    return composites.tile(n.g, x, integers(repeats))


@rule("Concat")
def _concat(n: Call, *parts: Value, axis: int) -> Value:
    return n.g.concat(parts, axis)


@rule("Split", static=[1])
def _split(
    n: Call, x: Value, split: ArrayLike | None = None, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    length, sizes = x.shape[axis], integers(split)
    require(not sizes or (sum(sizes) == length and min(sizes) >= 0), f"{sizes} are not parts of {length}")
    sizes = sizes or [ceil_div(length, n.outputs)] * n.outputs
    return [n.g.slice(x, axis, start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


@rule("Slice", static=[1, 2, 3, 4])
def _slice(
    n: Call, x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Value:
    count = starts.size
    for start, end, axis, step in zip(
        integers(starts),
        integers(ends),
        integers(axes) or range(count),
        integers(steps) or [1] * count,
        strict=True,
    ):
        x = n.g.slice(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@rule("Pad", static=[1, 3])
def _pad(
    n: Call,
    x: Value,
    pads: Array,
    fill: Value | None = None,
    axes: Array | None = None,
    mode: str = "constant",
) -> Value:
    widths, amounts = [(0, 0)] * len(x.shape), integers(pads)
    for i, axis in enumerate(range(len(x.shape)) if axes is None else integers(axes)):
        widths[axis] = amounts[i], amounts[len(amounts) // 2 + i]
    if mode == "constant":
        return composites.pad(n.g, x, widths, fill if fill and fill.size else 0)
    return composites.pad_with(n.g, x, widths, mode)


@rule("Trilu", static=[1])
def _triangle(n: Call, x: Value, k: Array | None = None, upper: int = 1) -> Value:
    diagonal = min(max(sum(integers(k)), -x.shape[-2]), x.shape[-1])
    return composites.triangle(n.g, x, diagonal, bool(upper))


def _blocks(mode: str) -> bool:
    """Whether a block's elements are neighbouring channels."""
    require(mode in ("DCR", "CRD"), f"unknown mode {mode!r}")
    return mode == "CRD"


@rule("DepthToSpace")
def _depth_to_space(n: Call, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, _, height, width), side = x.shape, blocksize
    channels, order = (
        ((-1, side, side), (0, 1, 4, 2, 5, 3)) if _blocks(mode) else ((side, side, -1), (0, 3, 4, 1, 5, 2))
    )
    x = n.g.transpose(n.g.reshape(x, (batch, *channels, height, width)), order)
    return n.g.reshape(x, (batch, -1, height * side, width * side))


@rule("SpaceToDepth")
def _space_to_depth(n: Call, x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), side = x.shape, blocksize
    x = n.g.reshape(x, (batch, channels, height // side, side, width // side, side))
    x = n.g.transpose(x, (0, 1, 3, 5, 2, 4) if _blocks(mode) else (0, 3, 5, 1, 2, 4))
    return n.g.reshape(x, (batch, -1, height // side, width // side))
