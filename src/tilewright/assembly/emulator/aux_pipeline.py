"""The aux pipeline: a worker's floating-point arithmetic.

Every result is rounded once, to nearest even. The chip's own bits for tanh, exp and the like are not public.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.accumulators import product, reset, transpose, use_sums
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.floats import (
    F16_INFINITY,
    F16_LARGEST,
    F16_SIGN,
    F32,
    add_halves,
    as_half,
    as_single,
    half,
    halves_to_fp8,
    multiply_halves,
    power_of_two,
    single,
    subtract_halves,
)
from tilewright.assembly.emulator.integers import compare, first_source, integer, permute
from tilewright.assembly.emulator.state import GARBAGE, WORD_MASK, Record, Stop, operand, pair, signed, stop
from tilewright.assembly.forms import Fn, Op
from tilewright.assembly.registers import FP_CLR, FP_NFMT, FP_SCL
from tilewright.jit import leaf
from tilewright.numerics.lanes import from_fp8

_CLEAR_ACCUMULATORS = 8
_REGISTERS_ARE_FP8_143 = 2
_TANH = int(Fn.TANH)


@inline
def execute_aux(tile: Record, context: Record, instruction: Record) -> int:
    """Execute an instruction, and return its result for the caller to write."""
    op = instruction.op
    if op == Op.F16_PRODUCT or op == Op.FP8_PRODUCT:
        return product(tile, context, instruction)
    if op == Op.BITS:
        return _bits(context, instruction)
    if op == Op.F16_BINARY:
        if instruction.function <= Fn.MUL:
            return _f16_arithmetic(tile, context, instruction)
        return _f16_binary(tile, context, instruction)
    if op == Op.F16_UNARY:
        return _f16_unary(tile, context, instruction)
    if Op.F16_ACCUMULATE <= op <= Op.MIX:
        return use_sums(tile, context, instruction)
    if op == Op.TRANSPOSE_IN or op == Op.TRANSPOSE_OUT:
        return transpose(tile, context, instruction)
    if Op.F16_SUM <= op <= Op.FP8_TO_F16:
        return _convert(tile, context, instruction)
    if op == Op.F32_BINARY or op == Op.F32_UNARY:
        return _f32(tile, context, instruction)
    if Op.F32_ROUND <= op <= Op.INTEGER_TO_F32:
        return _round(tile, context, instruction)
    if op == Op.AUX_PERMUTE:
        return permute(context, instruction)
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
def _larger(x: F32, y: F32) -> F32:
    """What the chip's max and min do with NaN is not known. Here they keep it, so that it is noticed."""
    return x if x > y or x != x else y


@inline
def _binary(function: int, x: F32, y: F32) -> F32:
    if function == Fn.ADD:
        return x + y
    if function == Fn.MUL:
        return x * y
    if function == Fn.SUB:
        return x - y
    if function == Fn.MAX or function == Fn.MIN:
        return _larger(x, y) if function == Fn.MAX else -_larger(-x, -y)
    if function == Fn.DIV:
        return x / y
    return abs(x) + abs(y) if function == Fn.ABS_ADD else _larger(abs(x), abs(y))


@inline
def _clamp(x: F32, least: F32, most: F32) -> F32:
    return -_larger(-_larger(x, least), -most)


@inline
def _f16_arithmetic(tile: Record, context: Record, instruction: Record) -> int:
    used = -1 if instruction.size == 4 else WORD_MASK
    x, y = first_source(context, instruction) & used, pair(context, instruction.registers[2]) & used
    if instruction.function == Fn.MUL:
        result, overflows = multiply_halves(x, y)
    else:
        result, overflows = add_halves(x, y) if instruction.function == Fn.ADD else subtract_halves(x, y)
    tile.overflows += overflows
    return result


@leaf
def _f16_binary(tile: Record, context: Record, instruction: Record) -> int:
    """A comparison sets all the bits of each lane in which it holds."""
    x, y = first_source(context, instruction), pair(context, instruction.registers[2])
    function, result = instruction.function, 0
    for lane in range(instruction.size):
        if function < Fn.CLAMP:
            result |= as_half(tile, _binary(function, half(x, lane), half(y, lane)), lane)
        elif function == Fn.CLAMP:
            result |= as_half(tile, _clamp(half(x, lane), half(y, 0), half(y, 1)), lane)
        elif compare(function, float(half(x, lane)), float(half(y, lane))):
            result |= 0xFFFF << 16 * lane
    return result


def _f16_tables() -> Array:
    """For each function from `Fn.TANH` to `Fn.SIGMOID`, the code of its result for each F16 code."""
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16).astype(np.uint16).view(np.float16).astype(np.float64)
        results = [np.tanh(x), np.exp(x), np.exp2(x), np.log(x), np.log2(x), 1 / (1 + np.exp(-x))]
        return np.array(results, np.float16).view(np.uint16)


_F16_TABLES = _f16_tables()


@leaf
def _f16_unary(tile: Record, context: Record, instruction: Record) -> int:
    x, result = pair(context, instruction.registers[1]), 0
    for lane in range(2):
        argument = x >> 16 * lane & 0xFFFF
        code = wide(_F16_TABLES[instruction.function - _TANH, argument])
        if code == F16_INFINITY and argument != F16_INFINITY:
            tile.overflows += 1
            code = F16_LARGEST
        result |= code << 16 * lane
    return result


@leaf
def _f32_unary(function: int, argument: F32) -> F32:
    x = np.float64(argument)
    if function == Fn.RECIPROCAL:
        return F32(1 / x)
    if function == Fn.SQRT or function == Fn.RSQRT:
        return F32(np.sqrt(x) if function == Fn.SQRT else 1 / np.sqrt(x))
    if function == Fn.EXP or function == Fn.EXP2:
        return F32(np.exp(x) if function == Fn.EXP else np.exp2(x))
    if function == Fn.LOG or function == Fn.LOG2:
        return F32(np.log(x) if function == Fn.LOG else np.log2(x))
    return F32(np.tanh(x) if function == Fn.TANH else 1 / (1 + np.exp(-x)))


@leaf
def _f32(tile: Record, context: Record, instruction: Record) -> int:
    xs, ys = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    function, result = instruction.function, 0
    for lane in range(instruction.size):
        x, y = single(xs, 0 if instruction.constants[1] else lane), single(ys, lane)
        if instruction.op == Op.F32_UNARY:
            value = _f32_unary(function, x)
        elif function < Fn.CLAMP:
            value = _binary(function, x, y)
        elif function == Fn.CLAMP:
            value = _clamp(x, single(ys, 0), single(ys, 1))
        else:
            result |= WORD_MASK << 32 * lane if compare(function, float(x), float(y)) else 0
            continue
        if np.isinf(value) and np.isfinite(x) and np.isfinite(y):
            tile.overflows += 1
        result |= as_single(value, lane)
    return result


@leaf
def _round(tile: Record, context: Record, instruction: Record) -> int:
    """Between F32 and whole numbers. One that no integer can hold saturates, and NaN becomes 0."""
    bits, is_signed = operand(context, instruction, 1), instruction.function == Fn.SIGNED
    if instruction.op == Op.INTEGER_TO_F32:
        return as_single(F32(signed(bits, 32) if is_signed else bits), 0)
    x, mode = np.float64(single(bits, 0)), wide(instruction.constants[2])
    if mode > 4:
        stop(tile, Stop.FLAGS, mode, mode)
    away = np.trunc(x + np.copysign(0.5, x))
    whole = (np.rint(x), np.ceil(x), np.floor(x), np.trunc(x), away)[min(mode, 4)]
    if instruction.op == Op.F32_ROUND:
        return as_single(F32(whole), 0)
    least = -(2.0**31) if is_signed else 0.0
    held = min(max(whole, least), least + WORD_MASK) if whole == whole else 0.0
    tile.overflows += held != whole and whole == whole
    return wide(held)


@leaf
def _convert(tile: Record, context: Record, instruction: Record) -> int:
    op, first, lanes = instruction.op, instruction.registers[1], wide(instruction.size)
    x, result = pair(context, first), 0
    formats = wide(context.csrs[FP_NFMT])
    if (op == Op.F16_TO_FP8 or op == Op.FP8_TO_F16) and not formats & _REGISTERS_ARE_FP8_143:
        stop(tile, Stop.CAST_FORMAT, formats, formats)
    scale = power_of_two(wide(context.csrs[FP_SCL]))
    if op == Op.F16_TO_FP8:
        low, high = (x, pair(context, first + 2)) if lanes == 8 else (x & WORD_MASK, 0)
        result, overflows = halves_to_fp8(low, high, scale)
        tile.overflows += overflows
        return result if lanes == 8 else result | GARBAGE & 0xFFFF0000
    for lane in range(lanes):
        if op == Op.F16_SUM:
            result |= as_single(half(x, 2 * lane) + half(x, 2 * lane + 1), lane)
        elif op == Op.F16_TO_F32:
            result |= as_single(half(x, lane), lane)
        elif op == Op.F32_TO_F16:
            result |= as_half(tile, single(wide(context.registers[first + lane]), 0), lane)
        else:
            result |= as_half(tile, from_fp8(np.uint8(x >> 8 * lane)) * scale, lane)
    if op == Op.F32_TO_F16 and lanes == 1:
        result |= result << 16
    return result


@leaf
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
