"""The kernel calls that a step makes. The planner prices these, and lowering places the same ones.

Addresses here count from the start of each operand's piece.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Ints, round_up
from tilewright.kernels import PUBLISHED, Calls, Kernel, Library
from tilewright.kernels.calls import Pieces
from tilewright.kernels.copies import COPY, FILL, LONG_WORD, REARRANGE, STRIDED_COPY, TABLE_ROW_BYTES
from tilewright.kernels.declaration import ALIGNMENT
from tilewright.layout import Layout
from tilewright.layout import segments as s
from tilewright.layout.route import loops
from tilewright.numerics import DType


def compute_calls(kernel: Kernel, layouts: Sequence[Layout], scalar: float) -> Calls:
    """The calls on each tile that holds a result. `layouts` are the operands' and then the results'."""
    operands = [_pieces(layout) for layout in layouts]
    tiles = operands[-1].tile
    calls = kernel.calls(*(x if len(x.tile) == len(tiles) else _on_tiles(x, tiles) for x in operands))
    calls["scalar"] = scalar
    return calls


@lru_cache(maxsize=512)
def _pieces(layout: Layout) -> Pieces:
    """A layout as kernels see it, in the order of its tiles."""
    order = np.argsort(layout.pieces[:, s.TILE])
    pieces = layout.pieces[order].T
    return Pieces(
        tile=pieces[s.TILE],
        size=layout.piece_sizes[order],
        items=pieces[s.EXTENT + s.BATCH],
        rows=pieces[s.EXTENT + s.ROW],
        columns=pieces[s.EXTENT + s.COLUMN],
        first_row=pieces[s.ORIGIN + s.ROW],
        start=pieces[s.FIRST],
        length=pieces[s.LAST] - pieces[s.FIRST],
        pitch=pieces[s.PITCH],
        shape=tuple(cut.size for cut in layout.cuts),
        column_parts=layout.columns.parts,
        panel=layout.order.panel,
    )


def _on_tiles(pieces: Pieces, tiles: Ints) -> Pieces:
    chosen = np.searchsorted(pieces.tile, tiles)
    return Pieces._make(x[chosen] if isinstance(x, np.ndarray) else x for x in pieces)


def fill_calls(segments: Ints, dtype: DType, value: float) -> Calls:
    """One call a tile that covers its segments. It must run before anything else writes the piece."""
    tile, index = np.unique(segments[:, s.TARGET], return_inverse=True)
    start, stop = np.full(len(tile), np.iinfo(np.int64).max), np.zeros(len(tile), np.int64)
    np.minimum.at(start, index, segments[:, s.AT] * dtype.bytes // ALIGNMENT * ALIGNMENT)
    np.maximum.at(stop, index, round_up((segments[:, s.AT] + segments[:, s.COUNT]) * dtype.bytes, ALIGNMENT))
    return FILL.table(tile, [start], size=stop - start, element_bytes=dtype.bytes, scalar=value)


class Copies(NamedTuple):
    """Calls of one kernel. A rearrangement's `table` has the rows of all its calls, in their order."""

    kernel: Kernel
    calls: Calls
    table: Array | None = None


def plain_copies(segments: Ints, dtype: DType) -> Calls:
    start, at, count = (segments[:, column] * dtype.bytes for column in (s.START, s.AT, s.COUNT))
    return COPY.table(segments[:, s.TARGET], [start, at], size=count)


def _rearranging(kernel: Kernel, size: Ints, dtype: DType) -> Ints:
    """The price of calls that each move `size` elements, in aligned runs, by one row of a table."""
    element_bytes = np.full_like(size, dtype.bytes)
    return kernel.price(size=size, table_rows=np.sign(size), element_bytes=element_bytes, aligned=True)


def copy_calls(segments: Ints, dtype: DType, library: Library = PUBLISHED) -> Iterator[Copies]:
    """Local segments as calls: a copy for each loop that is worth one, and the rest in one rearrangement."""
    copy, strided, rearrange = library.select(COPY), library.select(STRIDED_COPY), library.select(REARRANGE)
    found = loops(segments)
    tile, count, repeats = found[:, s.TARGET], found[:, s.COUNT], found[:, s.REPEATS]
    in_bytes = found * dtype.bytes
    start, at, run = in_bytes[:, s.START], in_bytes[:, s.AT], in_bytes[:, s.COUNT]
    source_step, target_step = in_bytes[:, s.START_STRIDE], in_bytes[:, s.AT_STRIDE]
    aligned = (start | at | source_step | target_step | np.where(repeats > 1, run, 0)) % ALIGNMENT == 0
    aligned &= (found[:, s.STEP] == 1) | (count == 1)
    alone = np.where(repeats == 1, copy.price(run), strided.price(repeats, run // LONG_WORD))
    # A row of the table also takes memory, whose bytes count as cycles here.
    start_up = _rearranging(rearrange, np.zeros(1, np.int64), dtype)
    in_table = _rearranging(rearrange, count * repeats, dtype) - start_up + TABLE_ROW_BYTES
    own_call = aligned & (alone < in_table)
    # Where a few short copies are all that is left, they cost less than starting a rearrangement.
    by_copies = np.bincount(tile, np.where(own_call, 0, np.where(aligned, alone, np.inf)))
    own_call |= (by_copies <= np.bincount(tile, np.where(own_call, 0, in_table)) + start_up)[tile]

    if (chosen := own_call & (repeats == 1)).any():
        yield Copies(copy, plain_copies(found[chosen], dtype))
    if (chosen := own_call & (repeats > 1)).any():
        steps = {"source_step": source_step, "target_step": target_step}
        calls = strided.table(tile, [start, at], runs=repeats, words=run // LONG_WORD, **steps)
        yield Copies(strided, calls[chosen])
    if (chosen := ~own_call).any():
        table = np.column_stack([start, in_bytes[:, s.STEP], at, count, repeats, source_step, target_step])
        yield Copies(rearrange, *rearrange.tabulate(tile[chosen], table[chosen], dtype.bytes))
