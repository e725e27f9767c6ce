"""Floating-point lanes within the 64 bits of a register pair. Lane 0 is the lowest bits.

The common instructions work on all their lanes at once. They are written as LLVM's vector instructions,
since Numba does not vectorise so few lanes by itself. Each gives its result and how many lanes overflowed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tilewright.arrays import Floats
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.state import WORD_MASK, Record, signed
from tilewright.numerics import F16_MAX, FP8_MAX
from tilewright.numerics.lanes import Emitter, Lanes, from_bits, from_f16, to_f16

F32 = np.float32

F16_INFINITY, F16_LARGEST, F16_SIGN = 0x7C00, int(np.float16(F16_MAX).view(np.uint16)), 0x8000

_INDEX, _PAIR = ir.IntType(32), ir.IntType(64)
_COUNTED = types.UniTuple(types.int64, 2)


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
    return (wide(F32(value).view(np.int32)) & WORD_MASK) << 32 * lane


@inline
def power_of_two(csr: int) -> F32:
    """The scale in a CSR, whose low 6 bits are a signed exponent."""
    return F32(from_bits(np.int32(signed(csr, 6) + 127 << 23)))


class _Vectors(Emitter):
    """Emits operations on vectors of F32."""

    def unpack(self, bits: Lanes, lanes: int) -> Lanes:
        """The 4 F16 or the 8 FP8 in 64 bits."""
        codes = self.builder.bitcast(bits, ir.VectorType(ir.IntType(64 // lanes), lanes))
        return self.from_f16(codes) if lanes == 4 else self.from_fp8(codes)

    def pack(self, values: Lanes) -> Lanes:
        """4 lanes as F16 or 8 as FP8, and how many of them overflowed."""
        b, lanes = self.builder, values.type.count
        bits = self.bits(values)
        size = self.floats(b.and_(bits, bits.type([0x7FFFFFFF] * lanes)))
        # A value overflows from half a step above the largest number.
        limit = size.type([F16_MAX + 16 if lanes == 4 else FP8_MAX + 8] * lanes)
        finite = b.fcmp_ordered("<", size, size.type([np.inf] * lanes))
        overflows = b.and_(b.fcmp_ordered(">=", size, limit), finite)
        if lanes == 4:
            codes = self.to_f16(values)
            codes = b.add(
                codes, b.sext(overflows, codes.type)
            )  # infinity's code less 1 is the largest number
        else:
            codes = self.to_fp8(values)
        count = b.ctpop(b.zext(b.bitcast(overflows, ir.IntType(lanes)), _PAIR))
        return cgutils.pack_array(b, [b.bitcast(codes, _PAIR), count])

    def pick(self, first: Lanes, second: Lanes, lanes: list[int]) -> Lanes:
        """Some of the lanes of `first` followed by those of `second`."""
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(lanes))

    def spread(self, value: Lanes, lanes: int) -> Lanes:
        vector = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INDEX(0))
        return self.pick(vector, vector, [0] * lanes)


def _on_halves(instruction: str) -> Callable[[int, int], tuple[int, int]]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _Vectors(context, builder)
        return vectors.pack(getattr(builder, instruction)(*(vectors.unpack(bits, 4) for bits in arguments)))

    function: Callable[[int, int], tuple[int, int]] = intrinsic(lambda typing, x, y: (_COUNTED(x, y), emit))
    return function


add_halves, subtract_halves, multiply_halves = map(_on_halves, ("fadd", "fsub", "fmul"))


def _emit_cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vectors = _Vectors(context, builder)
    low, high, scale = arguments
    values = vectors.pick(vectors.unpack(low, 4), vectors.unpack(high, 4), list(range(8)))
    return vectors.pack(builder.fmul(values, vectors.spread(scale, 8)))


halves_to_fp8: Callable[[int, int, F32], tuple[int, int]] = intrinsic(
    lambda typing, low, high, scale: (_COUNTED(low, high, scale), _emit_cast)
)
"""The eight F16 in two pairs, times a scale."""

Step = Callable[[Floats, Floats, Floats, bool, int, int, F32], tuple[int, int]]


def _matrix_step(lanes: int) -> Step:
    """An instruction of the matrix unit. `x` has 4 F16 or 8 FP8, and `weights` 16 columns for each."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors, row = _Vectors(context, builder), ir.VectorType(ir.FloatType(), 16)
        sums_at, queue_at, weights_at = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, row.as_pointer())
            for kind, array in zip(signature.args[:3], arguments[:3], strict=True)
        )
        swaps, x, y, scale = arguments[3:]
        sums, queue = builder.load(sums_at, align=4), builder.load(queue_at, align=4)
        sums, queue = builder.select(swaps, queue, sums), builder.select(swaps, sums, queue)

        partials = vectors.unpack(y, 4)
        partials = vectors.pick(partials, partials, [0, 1, 2, 3] * 4)
        builder.store(vectors.pick(queue, partials, list(range(4, 20))), queue_at, align=4)

        inputs, terms = vectors.unpack(x, lanes), []
        for lane in range(lanes):
            weights = builder.load(builder.gep(weights_at, [_INDEX(lane)]), align=4)
            terms.append(builder.fmul(weights, vectors.pick(inputs, inputs, [lane] * 16)))
        while len(terms) > 1:
            terms = [builder.fadd(*two) for two in zip(terms[::2], terms[1::2], strict=True)]
        builder.store(builder.fadd(sums, builder.fmul(terms[0], vectors.spread(scale, 16))), sums_at, align=4)
        return vectors.pack(vectors.pick(queue, queue, [0, 1, 2, 3]))

    def typer(
        typing: Any, sums: Any, queue: Any, weights: Any, swaps: Any, x: Any, y: Any, scale: Any
    ) -> Any:
        return _COUNTED(sums, queue, weights, swaps, x, y, scale), emit

    function: Step = intrinsic(typer)
    return function


f16_matrix_step, fp8_matrix_step = _matrix_step(4), _matrix_step(8)
