"""Numbers in memory. Floating-point kernels `load` bytes into F32, compute, and `store` the result.

FP8 is 1-4-3 with bias 8: from 2^-10 to 240, one zero, no infinity, and 0x80 for NaN. A tensor has
one scale s, and a value is its code × 2^s. F16 and FP8 both saturate, and `store` counts how often.
"""

import math
from enum import IntEnum

import numpy as np

from tilewright.arrays import Array, Bytes, Floats
from tilewright.blank import is_blank
from tilewright.jit import jit, leaf
from tilewright.numerics.lanes import from_f16, from_fp8, to_f16, to_fp8, widest_vectors
from tilewright.numerics.memory import view_as

F16_MAX = 65504.0
FP8_MAX = 240.0
SCALE_LIMIT = 31
"""An FP8 scale, and the sum of a product's two, lies within plus or minus this."""

# Anything smaller rounds to a number that the format has, and is not counted as clipped.
F16_OVERFLOW = np.float32(65520)
_FP8_OVERFLOW = np.float32(248)
_INFINITY = np.float32(np.inf)


class DType(IntEnum):
    """A number format. Compiled code takes it as a plain integer."""

    F32 = 0
    F16 = 1
    FP8 = 2
    I32 = 3  # carries every integer type
    BOOL = 4

    @property
    def bytes(self) -> int:
        return (4, 2, 1, 4, 1)[self]

    @property
    def numpy(self) -> np.dtype[np.generic]:
        """What NumPy holds it in. FP8 stays in codes."""
        return np.dtype(("float32", "float16", "uint8", "int32", "bool")[self])

    @property
    def is_float(self) -> bool:
        return self < DType.I32

    @property
    def wide(self) -> np.dtype[np.generic]:
        """What it is computed in."""
        return np.dtype("float32") if self.is_float else self.numpy

    @property
    def kind(self) -> str:
        """NumPy's letter: f, i or b."""
        return self.wide.kind

    def __str__(self) -> str:
        return self.name.lower()


F32, F16, FP8 = int(DType.F32), int(DType.F16), int(DType.FP8)

VALUE_TYPES = (DType.F32, DType.F16, DType.I32, DType.BOOL)
"""What a Graph's values may be. FP8 exists only within a product, and for state that is kept in it."""


@jit
def width(dtype: int) -> int:
    """`DType.bytes` of a floating-point format, for compiled code."""
    return 4 if dtype == F32 else 2 if dtype == F16 else 1


@jit
def clip_f16(value: np.float32) -> tuple[np.float32, bool]:
    """A finite value brought into the range of F16, and whether it had to be."""
    overflows = (abs(value) >= F16_OVERFLOW) & (abs(value) < _INFINITY)
    return np.copysign(np.float32(F16_MAX), value) if overflows else value, bool(overflows)


@leaf
def load(values: Floats, memory: Bytes, address: int, dtype: int) -> None:
    """Fill `values` from `memory`."""
    widest_vectors()
    stored = memory[address : address + len(values) * width(dtype)]
    if dtype == F32:
        singles = view_as(stored, np.float32)
        for i in range(len(values)):
            values[i] = singles[i]
    elif dtype == F16:
        halves = view_as(stored, np.uint16)
        for i in range(len(values)):
            values[i] = from_f16(halves[i])
    else:
        for i in range(len(values)):
            values[i] = from_fp8(stored[i])


@leaf
def store(values: Floats, memory: Bytes, address: int, dtype: int) -> int:
    """Round `values` into `memory`, and return how many were clipped."""
    widest_vectors()
    stored = memory[address : address + len(values) * width(dtype)]
    clipped = np.int32(0)
    if dtype == F32:
        singles = view_as(stored, np.float32)
        for i in range(len(values)):
            singles[i] = values[i]
    elif dtype == F16:
        halves = view_as(stored, np.uint16)
        for i in range(len(values)):
            value, overflows = clip_f16(values[i])
            halves[i] = to_f16(value)
            clipped = np.int32(clipped + overflows)
    else:
        for i in range(len(values)):
            stored[i] = to_fp8(values[i])
            clipped = np.int32(clipped + ((abs(values[i]) >= _FP8_OVERFLOW) & (abs(values[i]) < _INFINITY)))
    return int(clipped)


@leaf
def round_to_f16(values: Floats) -> int:
    """Round `values` in place to what F16 holds, and return how many were clipped."""
    widest_vectors()
    clipped = np.int32(0)
    for i in range(len(values)):
        value, overflows = clip_f16(values[i])
        values[i] = from_f16(to_f16(value))
        clipped = np.int32(clipped + overflows)
    return int(clipped)


def encode(values: Array, dtype: DType, scale: int = 0) -> tuple[Array, int]:
    """`values` / 2^scale in the format, and how many of them were clipped."""
    if not dtype.is_float:
        return _encode_whole(np.asarray(values), dtype)
    singles = np.ascontiguousarray(values, np.float32).reshape(-1)
    codes = np.empty(singles.shape, dtype.numpy)
    if scale:
        singles = singles * np.float32(2.0**-scale)
    singles.flags.writeable = False  # as some weights are, so that `store` is compiled only once
    clipped = store(singles, codes.view(np.uint8), 0, int(dtype))
    return codes.reshape(np.shape(values)), clipped


def _encode_whole(values: Array, dtype: DType) -> tuple[Array, int]:
    """`encode` for integers and booleans. Fractions are cut towards zero, and NaN becomes 0."""
    if dtype is DType.BOOL or values.dtype.kind != "f":
        return np.array(values, dtype.numpy, order="C"), 0
    whole = np.trunc(np.nan_to_num(values.astype(np.float64)))
    held = whole.clip(-(2**31), 2**31 - 1)
    return np.array(held, np.int32, order="C"), int(np.count_nonzero(held != whole))


def beyond_i32(values: Array) -> float | None:
    """The first value that an I32 cannot hold exactly, if there is one."""
    exact = values.astype(np.float64)
    strays = values[(exact < -(2**31)) | (exact >= 2**31) | (exact != np.trunc(exact))]
    return strays[0].item() if strays.size else None


def decode(codes: Array, dtype: DType) -> Array:
    """The values of some codes, in the type that their format is computed in."""
    if not dtype.is_float:
        return codes
    values = np.empty(codes.size, np.float32)
    load(values, np.ascontiguousarray(codes).reshape(-1).view(np.uint8), 0, int(dtype))
    return values.reshape(codes.shape)


def fp8_scale(values: Array) -> int:
    """The smallest scale at which no finite value is clipped. A blank's is 0."""
    if is_blank(values):
        return 0
    largest = max(float(values.max()), -float(values.min()))
    if not math.isfinite(largest):
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    if largest == 0:
        return 0
    return max(-SCALE_LIMIT, min(SCALE_LIMIT, math.ceil(math.log2(largest / FP8_MAX))))
