"""Shapes and literals, to and from NumPy.

A literal's elements are stored in physical order: `minor_to_major` lists its axes from the one that
varies fastest. Types go by NumPy's names. NumPy has no bf16, so that is read as the F32 it stands for.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.xla.schema import Message, message

TUPLE, TOKEN = 13, 17

TYPES = {
    1: "bool", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "uint8", 7: "uint16", 8: "uint32",
    9: "uint64", 10: "float16", 11: "float32", 12: "float64", 15: "complex64", 16: "bfloat16",
    18: "complex128", 19: "float8_e5m2", 20: "float8_e4m3fn", 21: "int4", 22: "uint4",
    23: "float8_e4m3b11fnuz", 24: "float8_e5m2fnuz", 25: "float8_e4m3fnuz", 26: "int2", 27: "uint2",
    28: "float8_e4m3", 29: "float8_e3m4", 32: "float4_e2m1fn", 33: "float8_e8m0fnu",
    TUPLE: "tuple", TOKEN: "token",
}  # fmt: skip
"""XLA's PrimitiveType."""

FIELDS = {
    "bool": "preds", "int8": "s8s", "int16": "s16s", "int32": "s32s", "int64": "s64s", "uint8": "u8s",
    "uint16": "u16s", "uint32": "u32s", "float16": "f16s", "bfloat16": "bf16s", "float32": "f32s",
}  # fmt: skip
"""The types that we take, and where a literal keeps the elements of each."""

_NUMBERS = {name: number for number, name in TYPES.items()}
_VARINTS = ("int32", "int64", "uint32")


def type_of(shape: Message) -> str:
    return TYPES.get(shape.element_type, f"number {shape.element_type}")


def held_as(name: str) -> str:
    """The NumPy type in which the host holds an HLO type."""
    return "float32" if name == "bfloat16" else name


def arrays_in(shape: Message) -> Iterator[Message]:
    """The shapes of the arrays in a nest of tuples, in order."""
    if shape.element_type not in (TUPLE, TOKEN):
        yield shape
    for part in shape.tuple_shapes:
        yield from arrays_in(part)


def describe(shape: Message) -> str:
    if shape.element_type == TUPLE:
        return f"({', '.join(map(describe, shape.tuple_shapes))})"
    return f"{type_of(shape)}{list(shape.dimensions)}"


def physical_order(shape: Message) -> list[int]:
    """The axes, from the one that varies slowest in memory."""
    axes = list(range(len(shape.dimensions)))
    order = list(shape.layout.minor_to_major)[::-1] or axes
    if sorted(order) != axes:
        raise InputError(f"the layout {order[::-1]} does not suit {describe(shape)}")
    return order


def array_shape(sizes: Sequence[int], name: str) -> Message:
    """The shape of an array in row-major order."""
    return message(
        "ShapeProto",
        element_type=_NUMBERS[name],
        dimensions=sizes,
        layout={"minor_to_major": range(len(sizes))[::-1]},
        is_dynamic_dimension=[False] * len(sizes),
    )


def tuple_shape(parts: Sequence[Message]) -> Message:
    return message("ShapeProto", element_type=TUPLE, tuple_shapes=parts)


def read_literal(literal: Message) -> list[Array]:
    """Its arrays, in order."""
    if literal.shape.element_type in (TUPLE, TOKEN):
        return [array for part in literal.tuple_literals for array in read_literal(part)]
    name = _taken_type(literal.shape)
    stored = getattr(literal, FIELDS[name])
    if name in _VARINTS:
        return [_shaped(np.array(stored, name), literal.shape)]
    return [
        _shaped(_elements(stored if isinstance(stored, bytes) else b"".join(stored), name), literal.shape)
    ]


def read_complex(literal: Message) -> Array:
    """A c64 array, with a last axis for the two parts of each number."""
    numbers = _shaped(_elements(b"".join(literal.c64s), "complex64"), literal.shape)
    return np.stack([numbers.real, numbers.imag], -1)


def read_raw(shape: Message, take: Callable[[int], bytes]) -> list[Array]:
    """The arrays of a literal in XLA's other form: plain bytes, end to end, with a bit for a boolean."""
    arrays = []
    for part in arrays_in(shape):
        name, count = _taken_type(part), math.prod(part.dimensions)
        if name == "bool":
            bits = np.unpackbits(np.frombuffer(take(-(-count // 8)), np.uint8), bitorder="little")
            arrays.append(_shaped(bits[:count] != 0, part))
        else:
            arrays.append(_shaped(_elements(take(count * _stored_as(name).itemsize), name), part))
    return arrays


def make_literal(array: Array) -> Message:
    name = array.dtype.name
    literal = message("LiteralProto", shape=array_shape(array.shape, name))
    if name in _VARINTS:
        getattr(literal, FIELDS[name]).extend(array.reshape(-1).tolist())
    elif name in ("bool", "float32"):
        getattr(literal, FIELDS[name]).append(array.tobytes())
    else:
        setattr(literal, FIELDS[name], array.tobytes())
    return literal


def _taken_type(shape: Message) -> str:
    if type_of(shape) not in FIELDS:
        raise UnsupportedError(f"the type {type_of(shape)}")
    return type_of(shape)


def _stored_as(name: str) -> np.dtype[np.generic]:
    return np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(name, name))


def _elements(data: bytes, name: str) -> Array:
    stored = _stored_as(name)
    elements = np.frombuffer(data, stored, len(data) // stored.itemsize)
    if name == "bfloat16":
        return (elements.astype(np.uint32) << 16).view(np.float32)
    return elements.astype(name, copy=False)


def _shaped(elements: Array, shape: Message) -> Array:
    wanted, order = math.prod(shape.dimensions), physical_order(shape)
    if len(elements) != wanted or min(shape.dimensions, default=0) < 0:
        raise InputError(f"a literal of {describe(shape)} has {len(elements)} elements, not {wanted}")
    return elements.reshape([shape.dimensions[axis] for axis in order]).transpose(np.argsort(order))
