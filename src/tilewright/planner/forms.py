"""Layouts that many strategies try."""

from tilewright.graph import Value
from tilewright.layout import ROW_MAJOR, Cut, Layout, Order
from tilewright.native import ceil_div

STRETCHES = (64, 1024)
"""Elements a tile to try at the least when spreading a value: more tiles, or fewer and longer transfers."""


def is_dense(layout: Layout) -> bool:
    """Whether each element is on one tile, whose piece is one array with no slack."""
    return layout.replicas == 1 and layout.layers.size == 1


def whole_rows(value: Value, tiles: int, order: Order = ROW_MAJOR) -> Layout:
    """The value's rows, with as few on a tile as can be, on as few tiles as that takes."""
    columns = value.shape[-1] if value.shape else 1
    rows = value.size // columns
    parts = ceil_div(rows, ceil_div(rows, tiles))
    return Layout(value.dtype, rows=Cut(rows, parts, 1, 1), columns=Cut(columns), order=order)
