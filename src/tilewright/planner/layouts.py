"""Layouts that many strategies try."""

from dataclasses import replace
from functools import lru_cache

from tilewright.arrays import ceil_div
from tilewright.graph import Value
from tilewright.layout import ROW_MAJOR, Cut, Layout, Order
from tilewright.numerics import DType

SHORTEST_SLICES = (64, 1024)
"""The fewest elements on a tile to try when spreading a value: more tiles, or fewer and longer transfers."""

ROW_GRAIN = 8
"""Elements. A part of a row is a multiple of this, so that it is aligned in every format."""

SHORTEST_PART = 96
"""Elements. A shorter part of a row is too short for a norm's wide loads."""

FEW_TILES = 1 / 32
"""A layout on at most this share of the tiles is also tried at the other end of the chip."""

TABLE_BLOCK = 16
"""The least side of a tile's part of a table that stays in place. It suits a product that reads it."""

FEW_ROW_PARTS, LARGE_PIECE = 16, 8192
"""Such a table, if it is looked up, has this many parts of rows, or enough for pieces of this size."""


def is_dense(layout: Layout) -> bool:
    """Whether each element is on one tile, whose piece is one array with no slack."""
    return layout.replicas == 1 and layout.layers.size == 1


def spread(value: Value, tiles: int, least: int = SHORTEST_SLICES[0]) -> Layout:
    """The value in row-major order, in equal slices of at least `least` elements."""
    return Layout.spread(value.size, value.dtype, tiles, least)


def placements(layout: Layout, tiles: int) -> list[Layout]:
    """A layout and, if it takes only a few tiles, the same near the other end of the chip.

    Most layouts start at tile 0, which would then have to copy its own part of every move, one after
    another. A layout of n tiles ends n before the last, so those of unlike sizes also work side by side.
    """
    used = layout.last_tile + 1
    return [layout, replace(layout, first_tile=tiles - 2 * used)] if used <= FEW_TILES * tiles else [layout]


def whole_rows(value: Value, tiles: int, order: Order = ROW_MAJOR) -> Layout:
    """The value's rows, with as few on a tile as can be, on as few tiles as that takes."""
    return replace(row_parts(value, tiles, 1), order=order)


def row_parts(value: Value, tiles: int, parts: int) -> Layout:
    """The value's rows, each cut into `parts` on neighbouring tiles, with as few on a tile as can be."""
    columns = value.shape[-1] if value.shape else 1
    return _row_parts(value.dtype, value.size // columns, columns, tiles, parts)


@lru_cache(maxsize=4096)
def _row_parts(dtype: DType, rows: int, columns: int, tiles: int, parts: int) -> Layout:
    groups = ceil_div(rows, ceil_div(rows, tiles // parts))
    return Layout(dtype, rows=Cut(rows, groups, 1, parts), columns=Cut(columns, parts, ROW_GRAIN, 1))


def equal_parts(value: Value, tiles: int) -> list[int]:
    """The numbers of equal parts that a row can be cut into."""
    columns = value.shape[-1]
    most = min(columns // SHORTEST_PART, tiles)
    return [1] + [n for n in range(2, most + 1) if columns % (n * ROW_GRAIN) == 0]


def table_home(table: Value, tiles: int, looked_up: bool) -> Layout:
    """A layout in which a table can be written in place. It is cut by columns first, and then by rows.

    A look-up adds a partial result from each part of the rows, so a table that is `looked_up` has few.
    """
    (height, width), unit = table.shape, ROW_GRAIN if looked_up else TABLE_BLOCK
    column_parts = min(ceil_div(width, unit), tiles)
    parts = min(ceil_div(height, TABLE_BLOCK), tiles // column_parts)
    if looked_up:
        column_bytes = table.size * table.dtype.bytes // column_parts
        parts = min(parts, max(FEW_ROW_PARTS, ceil_div(column_bytes, LARGE_PIECE)))
    rows = Cut(height, parts, TABLE_BLOCK, column_parts)
    return Layout(table.dtype, rows=rows, columns=Cut(width, column_parts, unit, 1))
