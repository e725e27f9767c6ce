"""What uses a worker's accumulators: sums, the mix, transposes and the matrix unit.

The three kinds share one store on the chip, in a way that is not public. So here each finds garbage unless
the accumulators were cleared since another kind used them.
"""

import numpy as np

from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.floats import (
    F32,
    as_half,
    as_single,
    f16_matrix_step,
    fp8_matrix_step,
    half,
    power_of_two,
    single,
)
from tilewright.assembly.emulator.state import GARBAGE, Record, Stop, Use, pair, stop
from tilewright.assembly.forms import Fn, Op
from tilewright.assembly.registers import FP_INFMT, FP_ISCL, TAS
from tilewright.jit import leaf
from tilewright.numerics.lanes import from_fp8

_GARBAGE_PAIR = GARBAGE << 32 | GARBAGE
_BOTH_SIDES_FP8 = 3


@leaf
def reset(context: Record, is_clear: bool) -> None:
    for i in range(16):
        context.sums[i] = context.queue[i] = 0 if is_clear else np.nan
    for i in range(4):
        context.rows[i] = context.columns[i] = 0 if is_clear else _GARBAGE_PAIR
    context.use = Use.ZEROS.value if is_clear else Use.GARBAGE.value


@inline
def _claim(context: Record, use: Use) -> None:
    if context.use != use:
        if context.use != Use.ZEROS:
            reset(context, False)
        context.use = use.value


@leaf
def use_sums(tile: Record, context: Record, instruction: Record) -> int:
    """The instructions on A0 to A7."""
    _claim(context, Use.SUMS)
    op, sums, result = instruction.op, context.sums, 0
    if op == Op.F16_ACCUMULATE or op == Op.F32_ACCUMULATE:
        first = instruction.registers[0]
        for lane in range(instruction.size):
            if op == Op.F16_ACCUMULATE:
                value = half(wide(context.registers[first + lane // 2]), lane % 2)
            else:
                value = single(wide(context.registers[first + lane]), 0)
            if instruction.function == Fn.SQUARE:
                value *= value
            sums[lane] += abs(value) if instruction.function == Fn.ABS else value
        return 0
    if op == Op.F16_MULTIPLY_ACCUMULATE or op == Op.F32_MULTIPLY_ACCUMULATE:
        x, y = pair(context, instruction.registers[0]), pair(context, instruction.registers[1])
        for lane in range(instruction.size):
            if op == Op.F32_MULTIPLY_ACCUMULATE:
                sums[lane] += single(x, lane) * single(y, lane)
            else:
                low, high = 2 * lane, 2 * lane + 1
                sums[lane] += half(x, low) * half(y, low) + half(x, high) * half(y, high)
        return 0
    x, y = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    for lane in range(instruction.size):
        result |= as_single(sums[lane], lane) if op == Op.F32_SHIFT_OUT else as_half(tile, sums[lane], lane)
    if op == Op.MIX:
        factors = wide(context.csrs[TAS])
        for lane in range(4):
            sums[lane] = half(factors, 0) * half(x, lane) + half(factors, 1) * half(y, lane)
    elif op != Op.READ_SUMS:
        if instruction.constants[2]:
            stop(tile, Stop.FLAGS, wide(instruction.constants[2]), x)
        for lane in range(6):
            sums[lane] = sums[lane + 2]
        for lane in range(2):
            sums[6 + lane] = single(x, lane) if op == Op.F32_SHIFT_OUT else half(x, lane)
    return result


@leaf
def transpose(tile: Record, context: Record, instruction: Record) -> int:
    """Rows of a 4×4 block go in two at a time, and every instruction gives the next queued column."""
    _claim(context, Use.TRANSPOSE)
    rows, columns = context.rows, context.columns
    is_input = instruction.op == Op.TRANSPOSE_IN
    phase = wide(instruction.constants[3 if is_input else 1])
    if phase > 1:
        stop(tile, Stop.FLAGS, phase, phase)
    elif is_input:
        rows[2 * phase] = pair(context, instruction.registers[1])
        rows[2 * phase + 1] = pair(context, instruction.registers[2])
    elif phase == 0:
        for column in range(4):
            columns[column] = 0
            for row in range(4):
                columns[column] |= (rows[row] >> 16 * column & 0xFFFF) << 16 * row
    result: int = columns[0]
    for column in range(3):
        columns[column] = columns[column + 1]
    columns[3] = _GARBAGE_PAIR
    return result


@leaf
def _decode_weights(tile: Record, lanes: int) -> None:
    for column in range(16):
        first = 4 * (2 * (column // 4) + column % 2 + 8 * (column // 2 % 2))
        for phase in range(4):
            bits = tile.weights[first + phase]
            if lanes == 4:
                for lane in range(4):
                    tile.panel[phase, lane, column] = half(bits, lane)
            else:
                for lane in range(8):
                    tile.panel[phase, lane, column] = from_fp8(np.uint8(bits >> 8 * lane))
    tile.panel_lanes = lanes


@inline
def product(tile: Record, context: Record, instruction: Record) -> int:
    """One step of the matrix unit: four results leave, four partials enter, and the sums grow."""
    _claim(context, Use.PRODUCT)
    lanes, phase = wide(instruction.size), wide(instruction.constants[3])
    formats, exponent = wide(tile.csrs[FP_INFMT]), wide(tile.csrs[FP_ISCL])
    if formats != _BOTH_SIDES_FP8 if lanes == 8 else formats != 0 or exponent != 0:
        stop(tile, Stop.PRODUCT_FORMAT, formats, exponent)
    if phase > 3:
        stop(tile, Stop.FLAGS, phase, phase)
        return 0
    if tile.panel_lanes != lanes:
        _decode_weights(tile, lanes)
    sums, queue, weights = context.sums, context.queue, tile.panel[np.uint64(phase)]
    x, y = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    if lanes == 4:
        result, overflows = f16_matrix_step(sums, queue, weights, phase == 0, x, y, F32(1))
    else:
        result, overflows = fp8_matrix_step(sums, queue, weights, phase == 0, x, y, power_of_two(exponent))
    tile.overflows += overflows
    return result
