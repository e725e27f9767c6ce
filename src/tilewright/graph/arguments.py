"""Checks of the shapes, types and axes that users give to the Graph's methods."""

import operator
from collections.abc import Sequence

import numpy as np

from tilewright.errors import InputError
from tilewright.graph.ir import Value
from tilewright.graph.ops import require
from tilewright.layout.view import Shape
from tilewright.numerics import VALUE_TYPES, DType


def checked_shape(sizes: Sequence[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise InputError(f"a shape is a sequence of whole numbers, not {sizes!r}") from None
    require(all(size >= 0 for size in shape), f"the shape {list(shape)} has a negative size")
    return shape


def checked_dtype(name: str) -> DType:
    require(name in map(str, VALUE_TYPES), f"a value's type is 'f32', 'f16', 'i32' or 'bool', not {name!r}")
    return DType[name.upper()]


def checked_axis(x: Value, axis: int) -> int:
    require(-len(x.shape) <= axis < len(x.shape), f"{x.type} has no axis {axis}")
    return axis % len(x.shape)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"cannot broadcast {' with '.join(str(list(shape)) for shape in shapes)}") from None
