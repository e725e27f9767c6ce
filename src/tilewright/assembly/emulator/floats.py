"""Floating-point lanes within the 64 bits of a register pair. Lane 0 is the lowest bits."""

import numpy as np

from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.state import WORD_MASK, Record, signed
from tilewright.numerics import F16_MAX
from tilewright.numerics.lanes import from_bits, from_f16, to_f16

F32 = np.float32

F16_INFINITY, F16_LARGEST, F16_SIGN = 0x7C00, int(np.float16(F16_MAX).view(np.uint16)), 0x8000


@inline
def half(bits: int, lane: int) -> F32:
    return F32(from_f16(np.uint16(bits >> 16 * lane)))


@inline
def single(bits: int, lane: int) -> F32:
    return F32(from_bits(np.int32(bits >> 32 * lane)))


@inline
def as_half(tile: Record, value: F32, lane: int) -> int:
    """`value` rounded to nearest even, in its lane. An overflow saturates, and is counted."""
    code = wide(to_f16(value))
    if code & ~F16_SIGN == F16_INFINITY and np.isfinite(value):
        tile.overflows += 1
        code = code & F16_SIGN | F16_LARGEST
    return code << 16 * lane


@inline
def as_single(value: F32, lane: int) -> int:
    return int(wide(F32(value).view(np.int32)) & WORD_MASK) << 32 * lane


@inline
def power_of_two(csr: int) -> F32:
    """The scale in a CSR, whose low 6 bits are a signed exponent."""
    return F32(from_bits(np.int32(signed(wide(csr), 6) + 127 << 23)))
