"""Names for NumPy's array types, integer arithmetic for numbers and arrays alike, and small helpers."""

from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Array = NDArray[Any]

Count = TypeVar("Count", int, Ints)


@overload
def ceil_div(count: int, divisor: int) -> int: ...
@overload
def ceil_div(count: Array, divisor: int | Array) -> Ints: ...
@overload
def ceil_div(count: int, divisor: Array) -> Ints: ...
def ceil_div(count: int | Array, divisor: int | Array) -> int | Array:
    return -(-count // divisor)


def round_up(count: Count, multiple: int) -> Count:
    return ceil_div(count, multiple) * multiple


def ranks(counts: Array) -> Ints:
    """Each element's place in its group after `np.repeat(..., counts)`: [2, 3] gives [0, 1, 0, 1, 2]."""
    places: Ints = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def shape_along(axis: int, rank: int) -> tuple[int, ...]:
    """The shape to give a vector so that it lies along `axis` when it is broadcast to `rank` axes."""
    later_axes = rank - 1 - axis % rank
    return (-1, *[1] * later_axes)


def distinct(array: Array) -> Array:
    """The array with each axis that it is broadcast along cut to length 1."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]
