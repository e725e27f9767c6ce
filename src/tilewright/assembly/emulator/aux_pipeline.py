"""The aux pipeline: a worker's floating-point arithmetic.

Every result is rounded once, to nearest even. The chip's own bits for tanh, exp and the like are not public.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.accumulators import product, reset, transpose, use_sums
from tilewright.assembly.emulator.compiling import inline, rare, wide
from tilewright.assembly.emulator.floats import (
    F16_INFINITY,
    F16_LARGEST,
    F16_SIGN,
    F32,
    as_half,
    as_single,
    half,
    power_of_two,
    single,
)
from tilewright.assembly.emulator.main_pipeline import integer
from tilewright.assembly.emulator.state import GARBAGE, WORD_MASK, Record, Stop, operand, pair, stop
from tilewright.assembly.forms import BROADCASTS, Fn, Op
from tilewright.assembly.registers import FP_CLR, FP_NFMT, FP_SCL
from tilewright.numerics.lanes import from_fp8, to_fp8

_CLEAR_ACCUMULATORS = 8
_REGISTERS_ARE_FP8_143 = 2
_FP8_OVERFLOW = 248
_UPPER_HALF = BROADCASTS["BU"]


def _table(function: np.ufunc) -> Array:
    """The F16 result for each F16 argument, as codes."""
    with np.errstate(all="ignore"):
        arguments = np.arange(1 << 16).astype(np.uint16).view(np.float16).astype(np.float64)
        codes: Array = function(arguments).astype(np.float16).view(np.uint16)
    return codes


_TANH, _EXP = _table(np.tanh), _table(np.exp)


@inline
def execute_aux(tile: Record, context: Record, instruction: Record) -> int:
    """Execute an instruction, and return its result for the caller to write."""
    op = instruction.op
    if op == Op.F16_PRODUCT or op == Op.FP8_PRODUCT:
        return product(tile, context, instruction)
    if op == Op.BITS:
        return _bits(context, instruction)
    if op == Op.F16_BINARY:
        return _f16_binary(tile, context, instruction)
    if Op.F16_ACCUMULATE <= op <= Op.MIX:
        return use_sums(tile, context, instruction)
    if op == Op.TRANSPOSE_IN or op == Op.TRANSPOSE_OUT:
        return transpose(tile, context, instruction)
    if Op.F16_TO_F32 <= op <= Op.FP8_TO_F16:
        return _convert(tile, context, instruction)
    if op == Op.F32_BINARY or op == Op.F32_UNARY:
        return _f32(tile, context, instruction)
    if op == Op.F16_UNARY or op == Op.F16_CLAMP:
        return _f16_unary(tile, context, instruction)
    return _csr(tile, context, instruction)


@inline
def is_quick_exp(context: Record, instruction: Record) -> bool:
    """Whether both arguments of an f16v2exp are zero or masked, which is -65504."""
    x = wide(context.registers[instruction.registers[1]])
    low, high, masked = x & 0xFFFF, x >> 16, F16_SIGN | F16_LARGEST
    return bool((low & ~F16_SIGN == 0 or low == masked) and (high & ~F16_SIGN == 0 or high == masked))


@inline
def _bits(context: Record, instruction: Record) -> int:
    x, y = operand(context, instruction, 1), operand(context, instruction, 2)
    result = integer(instruction.function, x, y) & WORD_MASK
    if instruction.size == 2:
        x = wide(context.registers[instruction.registers[1] + 1])
        y = wide(context.registers[instruction.registers[2] + 1])
        result |= integer(instruction.function, x, y) << 32
    return result


@inline
def _binary(function: int, x: F32, y: F32) -> F32:
    """What the chip's max and min do with NaN is not known. Here they keep it, so that it is noticed."""
    if function == Fn.ADD:
        return x + y
    if function == Fn.SUB:
        return x - y
    if function == Fn.MUL:
        return x * y
    if function == Fn.MAX:
        return x if x > y or x != x else y
    return x if x < y or x != x else y


@inline
def _f16_binary(tile: Record, context: Record, instruction: Record) -> int:
    x, y = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    if instruction.constants[1]:
        x = ((x >> 16 if instruction.constants[1] == _UPPER_HALF else x) & 0xFFFF) * 0x1000100010001
    result = 0
    for lane in range(instruction.size):
        result |= as_half(tile, _binary(instruction.function, half(x, lane), half(y, lane)), lane)
    return result


@rare
def _f16_unary(tile: Record, context: Record, instruction: Record) -> int:
    x, limits = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    result = 0
    for lane in range(instruction.size):
        if instruction.op == Op.F16_CLAMP:
            at_least = _binary(Fn.MAX.value, half(x, lane), half(limits, 0))
            result |= as_half(tile, _binary(Fn.MIN.value, at_least, half(limits, 1)), lane)
            continue
        argument = x >> 16 * lane & 0xFFFF
        code = wide(_TANH[argument] if instruction.function == Fn.TANH else _EXP[argument])
        if code == F16_INFINITY and argument != F16_INFINITY:
            tile.overflows += 1
            code = F16_LARGEST
        result |= code << 16 * lane
    return result


@rare
def _f32(tile: Record, context: Record, instruction: Record) -> int:
    xs, ys = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    function, result = instruction.function, 0
    for lane in range(instruction.size):
        x, y = single(xs, 0 if instruction.constants[1] else lane), F32(0)
        if instruction.op == Op.F32_BINARY:
            y = single(ys, lane)
            value = _binary(function, x, y)
        elif function == Fn.RECIPROCAL:
            value = F32(1) / x
        else:
            value = F32(1 / np.sqrt(np.float64(x)))
        if np.isinf(value) and np.isfinite(x) and np.isfinite(y):
            tile.overflows += 1
        result |= as_single(value, lane)
    return result


@rare
def _convert(tile: Record, context: Record, instruction: Record) -> int:
    op, first, lanes = instruction.op, instruction.registers[1], wide(instruction.size)
    x, result = pair(context, first), 0
    formats = wide(context.csrs[FP_NFMT])
    if (op == Op.F16_TO_FP8 or op == Op.FP8_TO_F16) and not formats & _REGISTERS_ARE_FP8_143:
        stop(tile, Stop.CAST_FORMAT, formats, formats)
    scale = power_of_two(wide(context.csrs[FP_SCL]))
    for lane in range(lanes):
        if op == Op.F16_TO_F32:
            result |= as_single(half(x, lane), lane)
        elif op == Op.F32_TO_F16:
            result |= as_half(tile, single(wide(context.registers[first + lane]), 0), lane)
        elif op == Op.FP8_TO_F16:
            result |= as_half(tile, from_fp8(np.uint8(x >> 8 * lane)) * scale, lane)
        else:
            value = half(wide(context.registers[first + lane // 2]), lane % 2) * scale
            if _FP8_OVERFLOW <= abs(value) < np.inf:
                tile.overflows += 1
            result |= wide(to_fp8(value)) << 8 * lane
    if op == Op.F32_TO_F16 and lanes == 1:
        result |= result << 16
    if op == Op.F16_TO_FP8 and lanes == 2:
        result |= GARBAGE & 0xFFFF0000
    return result


@rare
def _csr(tile: Record, context: Record, instruction: Record) -> int:
    is_read = instruction.op == Op.AUX_GET
    csr, value = wide(instruction.constants[1 if is_read else 0]), operand(context, instruction, 1)
    if csr >= len(context.csrs):
        stop(tile, Stop.NO_SUCH_CSR, csr, csr)
    elif is_read:
        return wide(context.csrs[csr])
    elif csr != FP_CLR:
        context.csrs[csr] = value
    elif value & _CLEAR_ACCUMULATORS:
        reset(context, True)
    return 0
