"""F16 and FP8 conversions as LLVM instructions, on one lane or on a vector of them.

Numba has no half-precision type, and LLVM's needs hardware support, since Numba links no library to
emulate it. So each conversion has a path in integer arithmetic, which gives the same bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

I8, I16, I32, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()

Lanes = Any
"""An LLVM value: a scalar or a vector."""


class Emitter:
    """An `IRBuilder` that also knows the chip's formats."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.builder = builder
        triple, _, features = context.codegen().magic_tuple()
        self.has_half = "+f16c" in features.split(",") or triple.startswith(("aarch64", "arm64"))

    def bits(self, value: Lanes) -> Lanes:
        return self.builder.bitcast(value, _like(value, I32))

    def floats(self, value: Lanes) -> Lanes:
        return self.builder.bitcast(value, _like(value, F32))

    def from_f16(self, codes: Lanes) -> Lanes:
        b = self.builder
        if self.has_half:
            return b.fpext(b.bitcast(codes, _like(codes, ir.HalfType())), _like(codes, F32))
        wide = b.zext(codes, _like(codes, I32))
        shifted = b.shl(b.and_(wide, _all(wide, 0x7FFF)), _all(wide, 13))
        finite = self.floats(shifted)
        finite = self.bits(b.fmul(finite, _all(finite, 2.0**112)))
        special = b.icmp_unsigned(">=", shifted, _all(wide, 0x7C00 << 13))
        magnitude = b.select(special, b.or_(shifted, _all(wide, 0x7F800000)), finite)
        return self.floats(b.or_(magnitude, b.shl(b.and_(wide, _all(wide, 0x8000)), _all(wide, 16))))

    def to_f16(self, values: Lanes) -> Lanes:
        """Round to nearest even. What overflows becomes infinite, as in IEEE 754."""
        b = self.builder
        if self.has_half:
            return b.bitcast(b.fptrunc(values, _like(values, ir.HalfType())), _like(values, I16))
        bits = self.bits(values)
        magnitude = b.and_(bits, _all(bits, 0x7FFFFFFF))
        code = self._round(magnitude, mantissa=10, bias=15)
        code = b.select(b.icmp_unsigned(">", code, _all(bits, 0x7C00)), _all(bits, 0x7C00), code)
        code = b.select(b.icmp_unsigned(">", magnitude, _all(bits, 0x7F800000)), _all(bits, 0x7E00), code)
        sign = b.and_(b.lshr(bits, _all(bits, 16)), _all(bits, 0x8000))
        return b.trunc(b.or_(code, sign), _like(bits, I16))

    def from_fp8(self, codes: Lanes) -> Lanes:
        # With its fields moved to where F16 has them, a code is too small by the biases' difference.
        b = self.builder
        wide = b.sext(codes, _like(codes, I16))
        half = b.and_(b.shl(wide, _all(wide, 7)), _all(wide, 0x8000 | 0x7F << 7))
        values = self.from_f16(
            b.select(b.icmp_signed("==", wide, _all(wide, -128)), _all(wide, 0x7E00), half)
        )
        return b.fmul(values, _all(values, 2.0**7))

    def to_fp8(self, values: Lanes) -> Lanes:
        """Round to nearest even and saturate. Infinity becomes NaN."""
        b = self.builder
        bits = self.bits(values)
        magnitude = b.and_(bits, _all(bits, 0x7FFFFFFF))
        code = self._round(magnitude, mantissa=3, bias=8)
        code = b.select(b.icmp_unsigned(">", code, _all(bits, 0x7F)), _all(bits, 0x7F), code)
        signed = b.or_(code, b.and_(b.lshr(bits, _all(bits, 24)), _all(bits, 0x80)))
        code = b.select(b.icmp_unsigned("==", code, _all(bits, 0)), code, signed)
        code = b.select(b.icmp_unsigned(">=", magnitude, _all(bits, 0x7F800000)), _all(bits, 0x80), code)
        return b.trunc(code, _like(bits, I8))

    def _round(self, magnitude: Lanes, mantissa: int, bias: int) -> Lanes:
        """The code nearest to an F32 magnitude, in a format whose exponent has no upper limit."""
        b, dropped = self.builder, 23 - mantissa
        odd = b.and_(b.lshr(magnitude, _all(magnitude, dropped)), _all(magnitude, 1))
        nudge = (1 << dropped - 1) - 1 - (127 - bias << 23)
        normal = b.lshr(b.add(b.add(magnitude, odd), _all(magnitude, nudge)), _all(magnitude, dropped))
        # Adding a number whose last place is the smallest subnormal makes the FPU do the rounding.
        anchor = _all(magnitude, 128 - bias + dropped << 23)
        subnormal = b.sub(self.bits(b.fadd(self.floats(magnitude), self.floats(anchor))), anchor)
        return b.select(b.icmp_unsigned("<", magnitude, _all(magnitude, 128 - bias << 23)), subnormal, normal)


def _like(value: Lanes, element: Any) -> Any:
    """The type with as many lanes as `value`."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _all(like: Lanes, number: float) -> Lanes:
    """`number` in every lane."""
    vector = isinstance(like.type, ir.VectorType)
    return ir.Constant(like.type, [number] * like.type.count if vector else number)


def _scalar(result: Any, argument: Any, emit: Callable[[Emitter, Lanes], Lanes]) -> Callable[[Any], Any]:
    """One of the conversions as a function for compiled code."""

    def typer(typing: Any, value: Any) -> Any:
        return result(argument), lambda context, builder, _, values: emit(Emitter(context, builder), *values)

    function: Callable[[Any], Any] = intrinsic(typer)
    return function


from_f16 = _scalar(types.float32, types.uint16, Emitter.from_f16)
to_f16 = _scalar(types.uint16, types.float32, Emitter.to_f16)
from_fp8 = _scalar(types.float32, types.uint8, Emitter.from_fp8)
to_fp8 = _scalar(types.uint8, types.float32, Emitter.to_fp8)
from_bits = _scalar(types.float32, types.int32, Emitter.floats)


def _ask_for_widest_vectors(context: Any, builder: Any, signature: Any, values: Any) -> None:
    set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` lacks it


widest_vectors: Callable[[], None] = intrinsic(lambda typing: (types.void(), _ask_for_widest_vectors))
"""Lets the calling function's loops use all of AVX-512's lanes, of which LLVM otherwise takes half."""
