"""What uses a worker's accumulators: sums, the mix, transposes and the matrix unit.

The three kinds share one store on the chip, in a way that is not public. So here each finds garbage unless
the accumulators were cleared since another kind used them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tilewright.arrays import Floats
from tilewright.assembly.emulator.compiling import inline, rare, wide
from tilewright.assembly.emulator.floats import F32, as_half, as_single, half, power_of_two, single
from tilewright.assembly.emulator.state import GARBAGE, Record, Stop, Use, pair, stop
from tilewright.assembly.forms import Fn, Op
from tilewright.assembly.registers import FP_INFMT, FP_ISCL, TAS
from tilewright.numerics.lanes import Emitter, from_fp8

_GARBAGE_PAIR = GARBAGE << 32 | GARBAGE
_BOTH_SIDES_FP8 = 3


@rare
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


@rare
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


@rare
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


def _dot_products(lanes: int) -> Callable[[Floats, Floats, int, F32], None]:
    """`sums += scale * x @ weights`, for the 4 F16 or 8 FP8 in `x`, on all 16 columns at once."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, index = ir.VectorType(ir.FloatType(), 16), ir.IntType(32)
        sums, weights = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, columns.as_pointer())
            for kind, array in zip(signature.args[:2], arguments[:2], strict=True)
        )

        def spread(value: Any) -> Any:
            first = builder.insert_element(columns(None), value, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, 16)(None))

        codes = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(64 // lanes), lanes))
        emitter = Emitter(context, builder)
        x = emitter.from_f16(codes) if lanes == 4 else emitter.from_fp8(codes)
        terms = []
        for lane in range(lanes):
            row = builder.load(builder.gep(weights, [index(lane)]), align=4)
            terms.append(builder.fmul(row, spread(builder.extract_element(x, index(lane)))))
        while len(terms) > 1:
            terms = [builder.fadd(*two) for two in zip(terms[::2], terms[1::2], strict=True)]
        scaled = builder.fmul(terms[0], spread(arguments[3]))
        builder.store(builder.fadd(builder.load(sums, align=4), scaled), sums, align=4)

    function: Callable[[Floats, Floats, int, F32], None] = intrinsic(
        lambda typing, sums, weights, x, scale: (types.void(sums, weights, types.int64, types.float32), emit)
    )
    return function


_add_f16_products, _add_fp8_products = _dot_products(4), _dot_products(8)


@rare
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
    sums, queue = context.sums, context.queue
    if phase == 0:
        for i in range(16):
            sums[i], queue[i] = queue[i], sums[i]
    x, y = pair(context, instruction.registers[1]), pair(context, instruction.registers[2])
    result = 0
    for lane in range(4):
        result |= as_half(tile, queue[lane], lane)
    for i in range(12):
        queue[i] = queue[i + 4]
    for lane in range(4):
        queue[12 + lane] = half(y, lane)
    if lanes == 4:
        _add_f16_products(sums, tile.panel[phase], x, F32(1))
    else:
        _add_fp8_products(sums, tile.panel[phase], x, power_of_two(exponent))
    return result
