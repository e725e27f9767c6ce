"""Blank arrays: weights whose shape and type are known, but not their values.

A blank stands wherever a constant's NumPy array does. It has strides and an offset as that array would, so
views of it, and the plans that follow from them, are the same. It has no memory. In place of an address it
has an *origin*, which names the values that it stands for:

- A new blank has an origin of its own, so two weights are never taken for one.
- A view keeps its source's origin, so tied weights stay tied.
- What is computed from blanks has a digest of the computation for its origin. So two entry points that merge
  and stack the same weights in the same way get equal blanks, and share them on the chip.

Slicing, transposing, reshaping, broadcasting, joining and elementwise arithmetic all work, in constant time.
Anything that would read a value raises an error, so no pass can decide on numbers that are not there. A pass
that judges values first asks `is_blank`, and takes a blank for ordinary weights.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from tilewright.arrays import Array, distinct
from tilewright.errors import UnsupportedError

Shape = tuple[int, ...]


def blank(shape: Sequence[int], dtype: DTypeLike, origin: bytes | None = None) -> Array:
    """A dense blank. Without an `origin`, it is unlike every other."""
    return cast(Array, _dense(origin or os.urandom(16), tuple(shape), np.dtype(dtype), range(len(shape))))


def derived(shape: Sequence[int], dtype: DTypeLike, *recipe: object) -> Array:
    """The dense blank that a computation gives. `recipe` is its name, its arrays and its other arguments."""
    return blank(shape, dtype, digest(*recipe))


def elementwise(dtype: DTypeLike, name: object, *operands: Any) -> Array:
    """The blank that a function of each element gives. It lies in memory as NumPy's result would."""
    arrays = [x for x in operands if np.ndim(x)]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    small = [_miniature(x) for x in arrays]
    strides = np.nditer([*small, None], ["zerosize_ok"], op_dtypes=[*(x.dtype for x in small), bool])
    order = _order(strides.operands[-1]) if arrays else []
    return cast(Array, _dense(digest(name, *operands), shape, np.dtype(dtype), order))


def stack_of_blanks(arrays: Sequence[Array], shape: Shape, order: Sequence[int]) -> Array:
    """Arrays of one shape along a new first axis. `order` lists an item's axes as they lie in memory.

    An item that is taken out again equals the blank that went in, so it does not matter how entry points or
    chips group their layers.
    """
    dtype = _result_type(*arrays)

    def origin_of(array: Array) -> bytes:
        item = np.broadcast_to(array, shape)
        if isinstance(item, Blank) and np.array_equal(item, _dense(item.identity[0], shape, dtype, order)):
            return item.identity[0]
        return digest("item", item, tuple(order))

    items = tuple(map(origin_of, arrays))
    whole = _dense(digest(*items), (len(items), *shape), dtype, [0, *(axis + 1 for axis in order)])
    return cast(Array, replace(whole, items=items, item_bytes=whole.strides[0]))


def is_blank(array: object) -> bool:
    return isinstance(array, Blank)


def as_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """`np.asarray` that lets a blank through."""
    if isinstance(data, Blank):
        return cast(Array, data if dtype is None else data.astype(dtype, copy=False))
    return np.asarray(data, dtype)


def flattened(array: Array) -> Array:
    """The elements in row-major order and next to each other. They are copied only if they are not so."""
    if isinstance(array, Blank):
        flat = array.reshape(-1)
        return flat if flat.size <= 1 or flat.strides == (flat.itemsize,) else flat.copy()
    return np.ascontiguousarray(array).reshape(-1)


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A read-only view that starts where an array does. The strides are in bytes."""
    if isinstance(array, Blank):
        return replace(array, shape=tuple(shape), strides=tuple(strides))
    return np.lib.stride_tricks.as_strided(array, shape, strides, writeable=False)


def digest(*parts: object) -> bytes:
    """A name for some blanks, arrays and plain values, which is the same only if they all are."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            stored = distinct(part)
            part = part.shape, stored.shape, part.dtype, hashlib.sha256(stored.tobytes()).digest()
        hashed.update(repr(part.identity if isinstance(part, Blank) else part).encode() + b"\0")
    return hashed.digest()[:16]


@dataclass(frozen=True, eq=False, repr=False)
class Blank(NDArrayOperatorsMixin):
    """An array without values. Its `offset` and `strides` are in bytes, as NumPy's are."""

    origin: bytes
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0
    items: tuple[bytes, ...] = ()  # if it is a view of a stack, the origin of each item
    item_bytes: int = 0

    @property
    def identity(self) -> tuple[bytes, str, Shape, Shape, int]:
        """Blanks with one identity stand for the same values."""
        steps = tuple(stride if size > 1 else 0 for size, stride in self._axes)
        origin, offset = self.origin, self.offset
        if self.items and self.size:
            reaches = [(size - 1) * stride for size, stride in self._axes]
            first = (offset + sum(min(reach, 0) for reach in reaches)) // self.item_bytes
            last = (offset + sum(max(reach, 0) for reach in reaches)) // self.item_bytes
            origin = self.items[first] if first == last else digest(*self.items[first : last + 1])
            offset -= first * self.item_bytes
        return origin, self.dtype.name, self.shape, steps, offset

    @property
    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Blank"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<blank {self.dtype}{list(self.shape)}>"

    # Views

    def _with_axes(self, axes: Sequence[tuple[int, int]], offset: int = 0) -> "Blank":
        shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
        return replace(self, shape=shape, strides=strides, offset=self.offset + offset)

    def __getitem__(self, index: Any) -> "Blank":
        items = list(index) if isinstance(index, tuple) else [index]
        if any(isinstance(item, np.ndarray | list | Blank) for item in items):
            shape = np.broadcast_to(False, self.shape)[index].shape
            return _dense(digest("index", self, *items), shape, self.dtype, range(len(shape)))
        rest = [slice(None)] * (self.ndim - sum(item is not None and item is not ... for item in items))
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = rest
        old, axes, offset = iter(self._axes), [], 0
        for item in items:
            size, stride = (1, 0) if item is None else next(old)
            taken = range(size)[slice(None) if item is None else item]
            if isinstance(taken, range):
                axes.append((len(taken), stride * taken.step))
            offset += stride * (taken.start if isinstance(taken, range) else taken)
        return self._with_axes(axes, offset)

    def transpose(self, *order: Any) -> "Blank":
        return self._with_axes([self._axes[axis] for axis in _unpacked(order) or range(self.ndim)[::-1]])

    def swapaxes(self, first: int, second: int) -> "Blank":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def reshape(self, *sizes: Any) -> "Blank":
        shape = np.broadcast_to(False, self.shape).reshape(_unpacked(sizes)).shape
        if shape == self.shape:
            return self
        strides = _strides_after_reshape(self._axes, shape, self.itemsize)
        return self.copy().reshape(shape) if strides is None else replace(self, shape=shape, strides=strides)

    def _broadcast_to(self, shape: Any) -> "Blank":
        shape = np.broadcast_to(np.broadcast_to(False, self.shape), shape).shape
        strides = [0] * (len(shape) - self.ndim) + [stride if size > 1 else 0 for size, stride in self._axes]
        return replace(self, shape=shape, strides=tuple(strides))

    # Computing

    def copy(self) -> "Blank":
        return _dense(digest("copy", self), self.shape, self.dtype, range(self.ndim))

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Blank":
        return self if self.dtype == dtype else cast(Blank, elementwise(dtype, "convert", self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            _refuse()
        ones = [np.ones((), x.dtype) if isinstance(x, Blank | np.ndarray) else x for x in operands]
        with np.errstate(all="ignore"):
            return elementwise(ufunc(*ones).dtype, ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _FUNCTIONS.get(function, _refuse)(*args, **kwargs)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        _refuse()

    def _read(self, *_: object, **__: object) -> NoReturn:
        _refuse()

    __bool__ = __int__ = __float__ = all = any = max = min = sum = item = tolist = tobytes = _read


def _refuse(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError("this needs the values of a constant, and the model has only its shape")


def _unpacked(arguments: tuple[Any, ...]) -> Shape:
    """NumPy's methods take several numbers, or one sequence of them."""
    return tuple(arguments[0]) if len(arguments) == 1 and np.ndim(arguments[0]) else arguments


def _dense(origin: bytes, shape: Shape, dtype: np.dtype[Any], order: Sequence[int]) -> Blank:
    """A blank without gaps. `order` lists its axes, from the one with the longest stride."""
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return Blank(origin, dtype, shape, tuple(strides))


def _order(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _miniature(array: Array) -> Array:
    """Zeros that lie in memory in an array's order, with at most two along each axis."""
    shape = [min(size, 2) for size in array.shape]
    stored = tuple(size if stride else 1 for size, stride in zip(shape, array.strides, strict=True))
    strides = _dense(b"", stored, array.dtype, _order(array)).strides
    return np.broadcast_to(strided(np.zeros(math.prod(stored), array.dtype), stored, strides), shape)


def _strides_after_reshape(axes: list[tuple[int, int]], shape: Shape, itemsize: int) -> Shape | None:
    """The strides with which the same memory has another shape, or None if it must be copied."""
    runs: list[tuple[int, int]] = []  # neighbouring axes that step evenly, as one
    for size, stride in axes:
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    strides, left, stride = [], 1, itemsize
    for size in reversed(shape):
        if left == 1 and size != 1 and runs:
            left, stride = runs.pop()
        if size and left % size and 0 not in shape:
            return None
        strides.append(stride)
        left, stride = left // (size or 1), stride * size
    return tuple(reversed(strides))


def _concatenate(arrays: Sequence[Array], axis: int = 0) -> Blank:
    small = np.concatenate([_miniature(array) for array in arrays], axis)
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    return _dense(digest("join", axis % len(shape), *arrays), tuple(shape), small.dtype, _order(small))


def _stack(arrays: Sequence[Array], axis: int = 0) -> Blank:
    axis %= arrays[0].ndim + 1
    return _concatenate([array[(*[slice(None)] * axis, None)] for array in arrays], axis)


def _result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, Blank) else x for x in operands))


def _are_equal(first: Array, second: Array, equal_nan: bool = False) -> bool:
    return isinstance(first, Blank) and isinstance(second, Blank) and first.identity == second.identity


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.array_equal: _are_equal,
    np.broadcast_to: Blank._broadcast_to,
    np.concatenate: _concatenate,
    np.ndim: lambda array: array.ndim,
    np.reshape: Blank.reshape,
    np.result_type: _result_type,
    np.shape: lambda array: array.shape,
    np.stack: _stack,
    np.swapaxes: Blank.swapaxes,
    np.transpose: Blank.transpose,
    np.where: lambda *operands: elementwise(_result_type(*operands[1:]), "where", *operands),
}
"""What NumPy's functions do with blanks. Every other one refuses them."""
