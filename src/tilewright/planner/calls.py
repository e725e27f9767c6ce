"""The kernel calls that a step makes. The planner prices these, and lowering places the same ones.

Addresses here count from the start of each operand's piece.
"""

import math
from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, ranks, round_up
from tilewright.kernels import CALL, Calls, Kernel
from tilewright.kernels.bias_gelu import BiasGelu
from tilewright.kernels.cast import CastFp8Panels
from tilewright.kernels.contract import ALIGNMENT
from tilewright.kernels.copies import COPY, LONG_WORD, REARRANGE, STRIDED_COPY, TABLE_ROW_BYTES
from tilewright.kernels.matmul import MatMul
from tilewright.kernels.norm import Apply, RowKernel
from tilewright.kernels.partials import SumPartials
from tilewright.kernels.reductions import Reduce
from tilewright.kernels.softmax import Softmax
from tilewright.kernels.transpose import Transpose
from tilewright.layout import Layout
from tilewright.layout import segments as s
from tilewright.layout.partials import slices_of_partials
from tilewright.layout.route import loops
from tilewright.numerics import DType


def call_table(tile: Ints, addresses: Sequence[Ints | int] = (), **columns: Array | float) -> Calls:
    calls = np.zeros(len(tile), CALL)
    calls["tile"] = tile
    for slot, address in enumerate(addresses):
        calls["address"][:, slot] = address
    for name, values in columns.items():
        calls[name] = values
    return calls


@singledispatch
def compute_calls(kernel: Kernel, layouts: Sequence[Layout], scalar: float) -> Calls:
    """`layouts` are the operands' and then the results'. By default a call takes a whole piece as it lies."""
    return call_table(layouts[0].pieces[:, s.TILE], size=layouts[0].piece_sizes, scalar=scalar)


@compute_calls.register(RowKernel)
@compute_calls.register(Softmax)
@compute_calls.register(Reduce)
def row_calls(kernel: Kernel, layouts: Sequence[Layout], scalar: float) -> Calls:
    tile, extent = layouts[0].pieces[:, s.TILE], layouts[0].pieces[:, s.EXTENT :]
    return call_table(tile, rows=extent[:, s.ROW], columns=extent[:, s.COLUMN], scalar=scalar)


@compute_calls.register
def _apply_calls(kernel: Apply, layouts: Sequence[Layout], scalar: float) -> Calls:
    calls = row_calls(kernel, layouts, scalar)
    calls["partials"] = layouts[0].columns.parts
    return calls


@compute_calls.register
def _panel_calls(kernel: CastFp8Panels, layouts: Sequence[Layout], scalar: float) -> Calls:
    calls = row_calls(kernel, layouts, scalar)
    calls["inner"] = layouts[0].order.panel
    return calls


@compute_calls.register
def _bias_gelu_calls(kernel: BiasGelu, layouts: Sequence[Layout], scalar: float) -> Calls:
    """A bias as large as the source makes each piece one long row."""
    source, bias, _ = layouts
    if source == bias:
        return call_table(source.pieces[:, s.TILE], rows=1, columns=source.piece_sizes, scalar=scalar)
    return row_calls(kernel, layouts, scalar)


@compute_calls.register
def _transpose_calls(kernel: Transpose, layouts: Sequence[Layout], scalar: float) -> Calls:
    """Each row of the layout is a square block."""
    pieces, side = layouts[0].pieces, math.isqrt(layouts[0].columns.size)
    return call_table(pieces[:, s.TILE], rows=side, columns=side, size=pieces[:, s.EXTENT + s.ROW])


@compute_calls.register
def _sum_calls(kernel: SumPartials, layouts: Sequence[Layout], scalar: float) -> Calls:
    """A call for each batch item. The tile's own partial sum is read where the product left it."""
    own, _, summed = layouts
    tile, _, start, size, item = slices_of_partials(own, summed)
    partials, width = own.layers.size, own.dtype.bytes
    addresses = [start * width, item * size * (partials - 1) * width, item * size * width]
    return call_table(tile, addresses, size=size, partials=partials)


@compute_calls.register
def _product_calls(kernel: MatMul, layouts: Sequence[Layout], scalar: float) -> Calls:
    """A call for each batch item on each tile."""
    left, right, output = (layout.pieces[np.argsort(layout.pieces[:, s.TILE])] for layout in layouts)
    items = output[:, s.EXTENT + s.BATCH]
    piece, item = np.repeat(np.arange(len(items)), items), ranks(items)
    pairs = zip((left, right, output), layouts, strict=True)
    return call_table(
        output[piece, s.TILE],
        [item * pieces[piece, s.PITCH] * layout.dtype.bytes for pieces, layout in pairs],
        rows=left[piece, s.EXTENT + s.ROW],
        inner=left[piece, s.EXTENT + s.COLUMN],
        columns=right[piece, s.EXTENT + s.ROW],
        scalar=scalar,
    )


def fill_calls(segments: Ints, dtype: DType, value: float) -> Calls:
    """One call a tile that covers its segments. It must run before anything else writes the piece."""
    tile, index = np.unique(segments[:, s.TARGET], return_inverse=True)
    start, stop = np.full(len(tile), np.iinfo(np.int64).max), np.zeros(len(tile), np.int64)
    np.minimum.at(start, index, segments[:, s.AT] * dtype.bytes // ALIGNMENT * ALIGNMENT)
    np.maximum.at(stop, index, round_up((segments[:, s.AT] + segments[:, s.COUNT]) * dtype.bytes, ALIGNMENT))
    return call_table(tile, [start], size=stop - start, columns=dtype.bytes, scalar=value)


class Copies(NamedTuple):
    """Calls of one kernel. A rearrangement's `table` has the rows of all its calls, in their order."""

    kernel: Kernel
    calls: Calls
    table: Array | None = None


def plain_copies(segments: Ints, dtype: DType) -> Calls:
    start, at, count = (segments[:, column] * dtype.bytes for column in (s.START, s.AT, s.COUNT))
    return call_table(segments[:, s.TARGET], [start, at], size=count)


def copy_calls(segments: Ints, dtype: DType) -> Iterator[Copies]:
    """Local segments as calls: a copy for each loop that is worth one, and the rest in one rearrangement."""
    found = loops(segments)
    tile, count, repeats = found[:, s.TARGET], found[:, s.COUNT], found[:, s.REPEATS]
    in_bytes = found * dtype.bytes
    start, at, run = in_bytes[:, s.START], in_bytes[:, s.AT], in_bytes[:, s.COUNT]
    strides = in_bytes[:, [s.START_STRIDE, s.AT_STRIDE]]
    aligned = (start | at | strides[:, 0] | strides[:, 1] | run * (repeats > 1)) % ALIGNMENT == 0
    aligned &= (found[:, s.STEP] == 1) | (count == 1)
    alone = np.where(repeats == 1, COPY.price(run), STRIDED_COPY.price(repeats, run // LONG_WORD))
    in_table = REARRANGE.PER_ELEMENT * count * repeats + TABLE_ROW_BYTES
    own_call = aligned & (alone < in_table)
    # Where a few short copies are all that is left, they cost less than starting a rearrangement.
    by_copies = np.bincount(tile, np.where(own_call, 0, np.where(aligned, alone, np.inf)))
    own_call |= (by_copies <= np.bincount(tile, in_table * ~own_call) + REARRANGE.START)[tile]

    if (chosen := own_call & (repeats == 1)).any():
        yield Copies(COPY, plain_copies(found[chosen], dtype))
    if (chosen := own_call & (repeats > 1)).any():
        calls = call_table(tile, [start, at], rows=repeats, columns=run // LONG_WORD, steps=strides)
        yield Copies(STRIDED_COPY, calls[chosen])
    if (chosen := ~own_call).any():
        table = np.column_stack([start, in_bytes[:, s.STEP], at, count, repeats, strides])[chosen]
        tiles, firsts, rows = np.unique(tile[chosen], return_index=True, return_counts=True)
        size = np.add.reduceat((count * repeats)[chosen], firsts)
        yield Copies(
            REARRANGE, call_table(tiles, rows=rows, size=size, columns=dtype.bytes), table.astype(np.int32)
        )
