"""Layouts that many strategies try."""

from dataclasses import replace

from tilewright.arrays import ceil_div
from tilewright.graph import Value
from tilewright.layout import ROW_MAJOR, Cut, Layout, Order

STRETCHES = (64, 1024)
"""Elements a tile to try at the least when spreading a value: more tiles, or fewer and longer transfers."""


ROW_GRAIN = 8
"""Elements. A part of a row is a multiple of this, so that it is aligned in every format."""


def is_dense(layout: Layout) -> bool:
    """Whether each element is on one tile, whose piece is one array with no slack."""
    return layout.replicas == 1 and layout.layers.size == 1


def whole_rows(value: Value, tiles: int, order: Order = ROW_MAJOR) -> Layout:
    """The value's rows, with as few on a tile as can be, on as few tiles as that takes."""
    return replace(row_parts(value, tiles, 1), order=order)


def row_parts(value: Value, tiles: int, parts: int) -> Layout:
    """Likewise, with each row cut into `parts` on neighbouring tiles."""
    columns = value.shape[-1] if value.shape else 1
    rows = value.size // columns
    groups = ceil_div(rows, ceil_div(rows, tiles // parts))
    return Layout(value.dtype, rows=Cut(rows, groups, 1, parts), columns=Cut(columns, parts, ROW_GRAIN, 1))


def equal_parts(value: Value, tiles: int) -> list[int]:
    """The numbers of equal parts that a row can be cut into, while they are long enough for wide loads."""
    columns = value.shape[-1]
    return [1] + [n for n in range(2, min(columns // 96, tiles) + 1) if columns % (n * ROW_GRAIN) == 0]
