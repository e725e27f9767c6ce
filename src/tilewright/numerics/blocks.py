"""The inner loops of a simulated product, written in LLVM vectors so that they stay in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tilewright.numerics.lanes import F32, I32, Emitter, Lanes

BLOCK_ROWS, BLOCK_COLUMNS = 6, 16
"""Six rows of sixteen sums take twelve of AVX2's sixteen registers, or six of AVX-512's thirty-two."""

_INDEX = ir.IntType(64)
_FLOATS = types.float32[::1]


def _pointer(builder: Any, data: Any, offset: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(F32, lanes).as_pointer())


def _data(context: Any, builder: Any, array: Any) -> Any:
    return context.make_array(_FLOATS)(context, builder, array).data


def _shuffle(builder: Any, first: Lanes, second: Lanes, picks: list[int]) -> Lanes:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def _most_bands(context: Any) -> int:
    return 4 if "+avx512f" in context.codegen().magic_tuple()[2].split(",") else 1


most_bands: Callable[[], int] = intrinsic(
    lambda typing: (types.int64(), lambda context, *_: _INDEX(_most_bands(context)))
)
"""How many bands of sixteen columns this processor's registers hold at once."""


def _emit_block(
    context: Any, builder: Any, arguments: list[Any], depth: int, to_f16: bool, bands: int
) -> Any:
    sums, left, right = (_data(context, builder, arguments[i]) for i in (0, 1, 4))
    row, rows, panels = (arguments[i] for i in (2, 3, 5))
    formats, vector = Emitter(context, builder), ir.VectorType(F32, BLOCK_COLUMNS)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{BLOCK_COLUMNS}f32"
    )

    def line(data: Any, band: int, pitch: Any, index: Any) -> Any:
        """Sixteen columns. Each band has `pitch` such lines."""
        number = builder.add(builder.mul(pitch, _INDEX(band)), index)
        return _pointer(builder, data, builder.mul(number, _INDEX(BLOCK_COLUMNS)), BLOCK_COLUMNS)

    places = [(r, band) for r in range(BLOCK_ROWS) for band in range(bands)]
    running = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}
    inner = builder.mul(panels, _INDEX(depth))
    with cgutils.for_range(builder, panels) as panel:
        lefts = builder.gep(
            left, [builder.mul(builder.add(builder.mul(panel.index, rows), row), _INDEX(depth))]
        )
        with cgutils.for_range(builder, _INDEX(depth)) as k:
            index = builder.add(builder.mul(panel.index, _INDEX(depth)), k.index)
            columns = [builder.load(line(right, band, inner, index), align=4) for band in range(bands)]
            for r in range(BLOCK_ROWS):
                one = builder.load(builder.gep(lefts, [builder.add(k.index, _INDEX(r * depth))]))
                one = builder.insert_element(vector(ir.Undefined), one, I32(0))
                factor = _shuffle(builder, one, one, [0] * BLOCK_COLUMNS)
                for band, terms in enumerate(columns):
                    total = running[r, band]
                    builder.store(builder.call(multiply_add, [factor, terms, builder.load(total)]), total)
        for total in running.values() if to_f16 else ():
            builder.store(formats.from_f16(formats.to_f16(builder.load(total))), total)
    zero_if_finite, height = vector(None), builder.add(rows, _INDEX(BLOCK_ROWS))
    for (r, band), total in running.items():
        value = builder.load(total)
        builder.store(value, line(sums, band, height, builder.add(row, _INDEX(r))), align=4)
        zero_if_finite = builder.fadd(builder.fsub(value, value), zero_if_finite)
    spoilt, mask = builder.fcmp_unordered("uno", zero_if_finite, zero_if_finite), ir.IntType(BLOCK_COLUMNS)
    return builder.icmp_unsigned("==", builder.bitcast(spoilt, mask), mask(0))


def _block_product(depth: int, to_f16: bool) -> Callable[..., bool]:
    """A function that multiplies one block, in panels of `depth` products.

    It takes (sums, left, row, rows, right, panels, bands): `left` in left order with `rows` rows, of which
    it uses six from `row`, and `right` as bands × inner × 16. It writes those rows of `sums`, which is
    bands × (rows + 6) × 16, rounds them to F16 after every panel if `to_f16`, without saturating, and
    returns whether they are all finite.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        finite = cgutils.alloca_once_value(builder, cgutils.false_bit)
        for bands in range(1, _most_bands(context) + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[6], _INDEX(bands))):
                builder.store(_emit_block(context, builder, arguments, depth, to_f16, bands), finite)
        return builder.load(finite)

    def typer(
        typing: Any, sums: Any, left: Any, row: Any, rows: Any, right: Any, panels: Any, bands: Any
    ) -> Any:
        return types.boolean(
            _FLOATS, _FLOATS, types.int64, types.int64, _FLOATS, types.int64, types.int64
        ), emit

    function: Callable[..., bool] = intrinsic(typer)
    return function


block_f32 = _block_product(8, to_f16=False)
block_f16 = _block_product(16, to_f16=True)
block_fp8 = _block_product(32, to_f16=True)


def _transpose_typer(
    typing: Any, target: Any, at: Any, source: Any, start: Any, pitch: Any, factor: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> None:
        target, source = (_data(context, builder, arguments[i]) for i in (0, 2))
        at, start, pitch, factor = (arguments[i] for i in (1, 3, 4, 5))
        factor = builder.insert_element(ir.VectorType(F32, 8)(ir.Undefined), factor, I32(0))
        factor = _shuffle(builder, factor, factor, [0] * 8)
        offsets = [builder.add(start, builder.mul(pitch, _INDEX(r))) for r in range(8)]
        rows = [builder.load(_pointer(builder, source, offset, 8), align=4) for offset in offsets]
        for bit in (1, 2, 4):  # swap this bit of the row's number with that of the lane's
            for r in (r for r in range(8) if not r & bit):
                pair = rows[r], rows[r + bit]
                rows[r] = _shuffle(builder, *pair, [8 + i - bit if i & bit else i for i in range(8)])
                rows[r + bit] = _shuffle(builder, *pair, [8 + i if i & bit else i + bit for i in range(8)])
        for r, values in enumerate(rows):
            pointer = _pointer(builder, target, builder.add(at, _INDEX(r * BLOCK_COLUMNS)), 8)
            builder.store(builder.fmul(values, factor), pointer, align=4)

    return types.void(_FLOATS, types.int64, _FLOATS, types.int64, types.int64, types.float32), emit


transpose_8x8: Callable[..., None] = intrinsic(_transpose_typer)
"""(target, at, source, start, pitch, factor): eight rows, `pitch` apart, scaled into rows 16 apart."""
