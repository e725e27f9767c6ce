"""The chip's number formats, and conversions that round and saturate as it does."""

from tilewright.numerics.formats import (
    F16_MAX,
    FP8_MAX,
    SCALE_LIMIT,
    VALUE_TYPES,
    DType,
    beyond_i32,
    decode,
    encode,
    fp8_scale,
)

__all__ = [
    "F16_MAX",
    "FP8_MAX",
    "SCALE_LIMIT",
    "VALUE_TYPES",
    "DType",
    "beyond_i32",
    "decode",
    "encode",
    "fp8_scale",
]
