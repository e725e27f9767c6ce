"""The inner loops of a simulated product, written in LLVM vectors so that they stay in registers."""

from collections.abc import Callable
from itertools import product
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


def _pointer(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(F32, BLOCK_COLUMNS).as_pointer())


def _data(context: Any, builder: Any, array: Any) -> Any:
    return context.make_array(_FLOATS)(context, builder, array).data


def _shuffle(builder: Any, first: Lanes, second: Lanes, picks: list[int]) -> Lanes:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def _spread(builder: Any, number: Any) -> Lanes:
    one = builder.insert_element(ir.VectorType(F32, BLOCK_COLUMNS)(ir.Undefined), number, I32(0))
    return _shuffle(builder, one, one, [0] * BLOCK_COLUMNS)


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
        return _pointer(builder, data, builder.mul(number, _INDEX(BLOCK_COLUMNS)))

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
                factor = _spread(builder, one)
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


def _words_by_column(builder: Any, panel: Any) -> list[Lanes]:
    """A stored panel has eight words for each of its columns. These are eight vectors with a word of each."""
    columns, half = builder.bitcast(panel, ir.VectorType(I32, 8).as_pointer()), range(8)
    loaded = [builder.load(builder.gep(columns, [_INDEX(c)]), align=1) for c in range(BLOCK_COLUMNS)]
    lanes = range(BLOCK_COLUMNS)
    words = [_shuffle(builder, loaded[c], loaded[c + 8], list(lanes)) for c in half]
    for bit in (1, 2, 4):  # swap this bit of the vector's number with that of the lane's
        for w in (w for w in half if not w & bit):
            pair, other = (words[w], words[w + bit]), len(lanes)
            words[w] = _shuffle(builder, *pair, [other + i - bit if i & bit else i for i in lanes])
            words[w + bit] = _shuffle(builder, *pair, [other + i if i & bit else i + bit for i in lanes])
    return words


def _panel_loader(bits: int, decode: Callable[[Emitter, Lanes], Lanes]) -> Callable[..., None]:
    """A function that decodes one panel of a right operand, whose elements have so many `bits`.

    It takes (target, at, tile, address, factor), and writes the panel times `factor` as inner × 16.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> None:
        target, at, tile, address, factor = arguments
        target = builder.gep(_data(context, builder, target), [at])
        panel = builder.gep(context.make_array(signature.args[2])(context, builder, tile).data, [address])
        formats, codes = Emitter(context, builder), ir.VectorType(ir.IntType(bits), BLOCK_COLUMNS)
        factor = _spread(builder, factor)
        elements = product(_words_by_column(builder, panel), range(0, 32, bits))
        for k, (words, shift) in enumerate(elements):
            shifted = builder.lshr(words, ir.Constant(words.type, [shift] * BLOCK_COLUMNS))
            values = builder.fmul(decode(formats, builder.trunc(shifted, codes)), factor)
            builder.store(values, _pointer(builder, target, _INDEX(k * BLOCK_COLUMNS)), align=4)

    def typer(typing: Any, target: Any, at: Any, tile: Any, address: Any, factor: Any) -> Any:
        return types.void(_FLOATS, types.int64, tile, types.int64, types.float32), emit

    function: Callable[..., None] = intrinsic(typer)
    return function


panel_f32 = _panel_loader(32, Emitter.floats)
panel_f16 = _panel_loader(16, Emitter.from_f16)
panel_fp8 = _panel_loader(8, Emitter.from_fp8)
