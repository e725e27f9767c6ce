"""The kernel calls that a step makes. The planner prices these, and lowering places the same ones.

Addresses here count from the start of each operand's piece.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bools, Ints, round_up
from tilewright.jit import leaf
from tilewright.kernels import PUBLISHED, Calls, Kernel, Library
from tilewright.kernels.calls import Pieces
from tilewright.kernels.copies import COPY, FILL, LONG_WORD, REARRANGE, STRIDED_COPY, TABLE_ROW_BYTES
from tilewright.kernels.declaration import ALIGNMENT
from tilewright.layout import Layout
from tilewright.layout import segments as s
from tilewright.layout.route import LONGEST_ECHO, loops
from tilewright.numerics import DType
from tilewright.target import WORD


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
    tile, start, size = fill_ranges(segments, dtype)
    return FILL.table(tile, [start], size=size, element_bytes=dtype.bytes, scalar=value)


def fill_ranges(segments: Ints, dtype: DType) -> tuple[Ints, Ints, Ints]:
    """The tiles that have segments, and the start and size in bytes of an aligned range that covers them."""
    tile, at = segments[:, s.TARGET], segments[:, s.AT]
    start = np.full(tile.max() + 1, at.max())
    stop = np.zeros(tile.max() + 1, np.int64)
    np.minimum.at(start, tile, at)
    np.maximum.at(stop, tile, at + segments[:, s.COUNT])
    tiles = stop.nonzero()[0]
    start = start[tiles] * dtype.bytes // ALIGNMENT * ALIGNMENT
    return tiles, start, round_up(stop[tiles] * dtype.bytes, ALIGNMENT) - start


class Copies(NamedTuple):
    """Calls of one kernel. A rearrangement's `table` has the rows of all its calls, in their order."""

    kernel: Kernel
    calls: Calls
    table: Array | None = None


def _plain_copies(segments: Ints, dtype: DType) -> Calls:
    start, at, count = (segments[:, column] * dtype.bytes for column in (s.START, s.AT, s.COUNT))
    return COPY.table(segments[:, s.TARGET], [start, at], size=count)


@lru_cache(maxsize=64)
def echo_bytes(library: Library) -> int:
    """The most bytes that a tile does better to echo than to copy. An echo also takes a neighbour's time."""
    sizes = np.arange(0, LONGEST_ECHO + 1, LONG_WORD)
    return int(sizes[2 * sizes // WORD <= library.select(COPY).price(sizes)].max())


def choose_copies(segments: Ints, dtype: DType, library: Library) -> tuple[Ints, Bools, Ints]:
    """Local segments as loops; whether each is worth a call of its own; and the price of that call.

    The other loops of a tile are rows in the table of one rearrangement.
    """
    found = loops(segments)
    tile = found[:, s.TARGET]
    count = found[:, s.COUNT]
    repeats = found[:, s.REPEATS]
    run = count * dtype.bytes
    aligned = np.empty(len(found), bool)
    _find_aligned(found, ALIGNMENT // dtype.bytes, aligned)
    alone = np.zeros(len(found), np.int64)
    if not aligned.any():
        return found, aligned, alone
    if (plain := aligned & (repeats == 1)).any():
        alone[plain] = library.select(COPY).price(run[plain])
    if (strided := aligned & (repeats > 1)).any():
        alone[strided] = library.select(STRIDED_COPY).price(repeats[strided], run[strided] // LONG_WORD)

    start_up, per_row, per_element = _rearranging(library, dtype)
    in_table = per_element * count * repeats + per_row
    own_call = aligned & (alone < in_table)
    # Where a few short copies are all that is left, they cost less than starting a rearrangement.
    saving = np.where(own_call, 0, np.where(aligned, in_table - alone, -np.inf))
    own_call |= (np.bincount(tile, saving) + start_up >= 0)[tile]
    return found, own_call, alone


@leaf
def _find_aligned(found: Ints, grain: int, aligned: Bools) -> None:
    """Say of each loop whether a plain or a strided copy can do it. `grain` is in elements."""
    for i in range(len(found)):
        sizes = found[i, s.START] | found[i, s.AT] | found[i, s.START_STRIDE] | found[i, s.AT_STRIDE]
        if found[i, s.REPEATS] > 1:
            sizes |= found[i, s.COUNT]
        aligned[i] = sizes % grain == 0 and (found[i, s.STEP] == 1 or found[i, s.COUNT] == 1)


@lru_cache(maxsize=64)
def _rearranging(library: Library, dtype: DType) -> tuple[float, float, float]:
    """What a rearrangement costs to start, for a row of its table, and for an element of an aligned run.

    A row also takes memory, whose bytes count as cycles here.
    """
    many = 960
    size, rows = np.array([0, 0, many]), np.array([0, 1, 1])
    kernel: Kernel = library.select(REARRANGE)
    prices = kernel.price(size, table_rows=rows, element_bytes=np.full(3, dtype.bytes), aligned=True)
    empty, one_row, full = prices.tolist()
    return empty, one_row - empty + TABLE_ROW_BYTES, (full - one_row) / many


def copy_calls(segments: Ints, dtype: DType, library: Library = PUBLISHED) -> Iterator[Copies]:
    """Local segments as calls: a copy for each loop that is worth one, and the rest in one rearrangement."""
    copy = library.select(COPY)
    strided = library.select(STRIDED_COPY)
    rearrange = library.select(REARRANGE)
    found, own_call, _ = choose_copies(segments, dtype, library)
    tile = found[:, s.TARGET]
    count = found[:, s.COUNT]
    repeats = found[:, s.REPEATS]
    in_bytes = found * dtype.bytes
    start = in_bytes[:, s.START]
    at = in_bytes[:, s.AT]
    run = in_bytes[:, s.COUNT]
    source_step = in_bytes[:, s.START_STRIDE]
    target_step = in_bytes[:, s.AT_STRIDE]

    if (chosen := own_call & (repeats == 1)).any():
        yield Copies(copy, _plain_copies(found[chosen], dtype))
    if (chosen := own_call & (repeats > 1)).any():
        steps = {"source_step": source_step, "target_step": target_step}
        calls = strided.table(tile, [start, at], runs=repeats, words=run // LONG_WORD, **steps)
        yield Copies(strided, calls[chosen])
    if (chosen := ~own_call).any():
        table = np.column_stack([start, in_bytes[:, s.STEP], at, count, repeats, source_step, target_step])
        yield Copies(rearrange, *rearrange.tabulate(tile[chosen], table[chosen], dtype.bytes))
