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
from tilewright.numerics.narrowing import (
    LEAST_MASKED_SCALE,
    fits_f16,
    fits_f16_as_well,
    too_large_for_f16,
    vanishes_in_f16,
)

__all__ = [
    "F16_MAX",
    "FP8_MAX",
    "LEAST_MASKED_SCALE",
    "SCALE_LIMIT",
    "VALUE_TYPES",
    "DType",
    "beyond_i32",
    "decode",
    "encode",
    "fits_f16",
    "fits_f16_as_well",
    "fp8_scale",
    "too_large_for_f16",
    "vanishes_in_f16",
]
