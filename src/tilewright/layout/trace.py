"""Where each piece of a layout finds its elements in another layout, seen through a view.

Tracing walks a piece in the order in which it is stored, a line at a time: a row of a panel, or a
whole row. A line is a start, a step and a count. Each stage of the view, and then the source's
layout, maps it to another line, and shortens it to the part in which no digit carries and no
boundary is crossed. So the work is in proportion to the segments found, not to the elements.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tilewright.arrays import Ints
from tilewright.jit import jit, leaf
from tilewright.layout import segments as s
from tilewright.layout.layout import Cut, Layout, part_of, plane_pitch, plane_shape, slice_length
from tilewright.layout.view import View
from tilewright.numerics import DType


def trace(source: Layout, view: View, target: Layout, pieces: Ints | None = None) -> Ints:
    """The segments, in elements, that make up `pieces` of `target`: by default all of one replica."""
    if pieces is None:
        pieces = first_replica(target).pieces
    alike = view.is_identity and _planes(source) == _planes(target)
    capacity = 1024 + len(pieces) * (64 + target.largest_piece // 16)
    while True:
        found = np.empty((capacity, s.COUNT + 1), np.int64)
        count = _trace(source.table, view.table, target.table, pieces, alike, found)
        if count < capacity:
            return found[:count]
        capacity *= 4


@lru_cache(maxsize=4096)
def first_replica(layout: Layout) -> Layout:
    return layout if layout.replicas == 1 else replace(layout, owners=1)


def on_host(size: int, dtype: DType) -> Layout:
    """A NumPy array as a layout."""
    return Layout(dtype, columns=Cut(size))


def _planes(layout: Layout) -> object:
    """Where two layouts agree in this, an element has the same place in its plane in both."""
    return layout.rows[:3], layout.columns[:3], layout.order


@jit
def _within(count: int, index: int, step: int, low: int, high: int) -> int:
    """How many of a line's `count` points stay in [low, high)."""
    if step == 0:
        return count
    room = high - 1 - index if step > 0 else index - low
    return min(count, (room if abs(step) == 1 else room // abs(step)) + 1)


@jit
def _split(position: int, step: int, size: int) -> tuple[int, int, int, int]:
    """Take the last digit off a position and a step. Returns what is left of both, then both digits."""
    rest, digit = divmod(position, size)
    if abs(step) < size:
        return rest, 0, digit, step
    sign = 1 if step > 0 else -1
    return rest, sign * (abs(step) // size), digit, sign * (abs(step) % size)


@leaf
def _follow(view: Ints, position: int, count: int) -> tuple[int, int, int]:
    """The start, step and count of a line in the view's source. It starts NOWHERE if it is fill."""
    step = 1
    for stage in range(len(view)):
        start, stride, inside = view[stage, 0, 1], 0, True
        for i in range(view[stage, 0, 0], 0, -1):
            size, weight, low, high = (
                view[stage, i, 0],
                view[stage, i, 1],
                view[stage, i, 2],
                view[stage, i, 3],
            )
            position, step, digit, move = _split(position, step, size)
            if not low <= digit < high:
                inside = False
                low, high = (0, low) if digit < low else (high, size)
            count = _within(count, digit, move, low, high)
            start, stride = start + digit * weight, stride + move * weight
        if not inside:
            return s.NOWHERE, 0, count
        position, step = start, stride
    return position, step, count


@leaf
def _locate(layout: Ints, position: int, step: int, count: int, place: int) -> tuple[int, int, int, int, int]:
    """The tile, start, step and count of a line in a layout, and the padding that follows it there.

    If `place` is not negative, the line starts there in the plane that holds `position`.
    """
    position, step, column, column_step = _split(position, step, layout[s.COLUMN, s.SIZE])
    position, step, row, row_step = _split(position, step, layout[s.ROW, s.SIZE])
    layer, layer_step, item, item_step = _split(position, step, layout[s.BATCH, s.SIZE])
    layer_tile, first_layer, layers = part_of(layout, s.LAYER, layer)
    item_tile, first_item, items = part_of(layout, s.BATCH, item)
    row_tile, first_row, rows = part_of(layout, s.ROW, row)
    column_tile, first_column, columns = part_of(layout, s.COLUMN, column)
    layer, item, row, column = layer - first_layer, item - first_item, row - first_row, column - first_column
    band, panel, padded_columns, plane = plane_shape(layout, rows, columns)

    place_step, padding = 1, 0
    if place < 0:
        top, left = row // band * band, column // panel * panel
        count = _within(count, layer, layer_step, 0, layers)
        count = _within(count, item, item_step, 0, items)
        count = _within(count, row, row_step, top, min(top + band, rows))
        count = _within(count, column, column_step, left, min(left + panel, columns))
        place = top * padded_columns + left * band + (row - top) * panel + column - left
        place_step = row_step * panel + column_step
        if count == 1 or (layer_step, item_step, row_step, column_step) == (0, 0, 0, 1):
            padding = padded_columns - columns if column + count == columns else 0

    length = slice_length(layout, plane)
    owner = place // length
    first, last = owner * length, min((owner + 1) * length, plane)
    count, pitch = _within(count, place, place_step, first, last), plane_pitch(layout, last - first)
    tile = layer_tile + item_tile + row_tile + column_tile + owner * layout[s.OWNERSHIP, s.OWNER_STRIDE]
    start = (layer * items + item) * pitch + place - first
    step = 1 if count == 1 else (layer_step * items + item_step) * pitch + place_step
    return layout[s.OWNERSHIP, s.FIRST_TILE] + tile, start, step, count, min(padding, last - place - count)


@leaf
def _append(found: Ints, n: int, source: int, start: int, step: int, target: int, at: int, count: int) -> int:
    """Add a segment to the first `n`, or lengthen the last if this continues it. Returns the new `n`."""
    last = n - 1
    if n and found[last, s.SOURCE] == source and found[last, s.TARGET] == target:
        had = found[last, s.COUNT]
        if found[last, s.AT] + had == at:
            pace = found[last, s.STEP] if had > 1 else start - found[last, s.START]
            if source == s.NOWHERE or (
                start == found[last, s.START] + had * pace and (count == 1 or step == pace)
            ):
                found[last, s.STEP], found[last, s.COUNT] = pace, had + count
                return n
    found[n, s.SOURCE], found[n, s.START], found[n, s.STEP] = source, start, step
    found[n, s.TARGET], found[n, s.AT], found[n, s.COUNT] = target, at, count
    return n + 1


@leaf
def _trace(source: Ints, view: Ints, target: Ints, pieces: Ints, alike: bool, found: Ints) -> int:
    """Returns the number of segments, which is `len(found)` if there was no room for them all."""
    n, width = 0, target[s.COLUMN, s.SIZE]
    for piece in pieces:
        first_layer, first_item, first_row, first_column = piece[s.ORIGIN : s.ORIGIN + 4]
        layers, items, rows, columns = piece[s.EXTENT : s.EXTENT + 4]
        band, panel, padded_columns, _ = plane_shape(target, rows, columns)
        for plane in range(layers * items):
            number = (first_layer + plane // items) * target[s.BATCH, s.SIZE] + first_item + plane % items
            corner = (number * target[s.ROW, s.SIZE] + first_row) * width + first_column
            place = piece[s.FIRST]
            while place < piece[s.LAST]:
                tile, start, step, count = s.NOWHERE, 0, 0, piece[s.LAST] - place
                if alike:
                    tile, start, step, count, _ = _locate(source, corner, 0, count, place)
                else:
                    bands, rest = divmod(place, band * padded_columns)
                    row, column = (
                        bands * band + rest // panel % band,
                        rest // (band * panel) * panel + rest % panel,
                    )
                    line = count = min(count, panel - rest % panel)
                    if row < rows and column < columns:
                        position, step, count = _follow(
                            view, corner + row * width + column, min(line, columns - column)
                        )
                        if position != s.NOWHERE:
                            tile, start, step, count, padding = _locate(source, position, step, count, -1)
                            if column + count == columns and padding >= line - count:
                                count = line  # taking the source's zeros along keeps the run unbroken
                at = plane * piece[s.PITCH] + place - piece[s.FIRST]
                n = _append(found, n, tile, start, step, piece[s.TILE], at, count)
                if n == len(found):
                    return n
                place += count
    return n


@jit
def join(segments: Ints) -> Ints:
    """Merge each segment that continues the one before it."""
    joined, n = np.empty_like(segments), 0
    for source, start, step, target, at, count in segments:
        n = _append(joined, n, source, start, step, target, at, count)
    return joined[:n]
