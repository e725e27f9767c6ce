"""The ways to reshard: from one tensor to a view of it in another layout, perhaps in FP8.

A *path* is a sequence of conversions, each of them a move or a kernel. It has three optional parts:

    reshaping   a transposition of square blocks, or widening a broadcast to whole panels
    casting     where the source is, with or without packing it, or in the target's compact layout
    delivery    straight to the target, or through its compact layout, so that replicas get long runs

Without a reshaping, a transposition or a broadcast along rows costs five cycles an element. This module
only lists the paths. `resharding.py` prices them, and takes the cheapest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tilewright.arrays import ceil_div, round_up
from tilewright.kernels import Kernel
from tilewright.kernels.cast import CAST_FP8, CAST_FP8_PANELS, PANEL
from tilewright.kernels.transpose import TRANSPOSE
from tilewright.layout import ROW_MAJOR, Cut, Layout, Order, View
from tilewright.numerics import DType
from tilewright.planner.layouts import is_dense

SIDE = 16
"""The side of a block that is transposed, and the width that a broadcast is widened to: a panel of F16."""


class Conversion(NamedTuple):
    """One step of a path. It makes a tensor in `layout`, by a kernel or by a move that takes a view."""

    by: Kernel | View
    layout: Layout


Path = tuple[Conversion, ...]


class _Prefix(NamedTuple):
    """The first conversions of a path, the `layout` that they reach, and the view of it that is wanted."""

    path: Path
    layout: Layout
    view: View

    def moved(self, layout: Layout) -> "_Prefix":
        """With a move that carries out the view, unless there is nothing to do."""
        if self.view.is_identity and self.layout == layout:
            return self
        return _Prefix((*self.path, Conversion(self.view, layout)), layout, View.identity(layout.size))

    def through(self, kernel: Kernel, layout: Layout) -> "_Prefix":
        return _Prefix((*self.path, Conversion(kernel, layout)), layout, self.view)


@lru_cache(maxsize=16384)
def paths(
    source: Layout, view: View, target: Layout, compact: Layout, tiles: int, is_scaled: bool
) -> tuple[Path, ...]:
    """The paths to a view of `source` in the layout `target`, of which `compact` is one copy.

    `is_scaled` says that an FP8 target has a scale which was chosen for the view's own elements.
    """
    start, found = _Prefix((), source, view), []
    if view.fill and target.padded:  # one move cannot leave both a fill value and zeros
        start = start.moved(Layout.spread(view.size, source.dtype, tiles))
    for reshaped in (start, *_transposed(start, target, tiles), *_widened(start, tiles)):
        for cast in [reshaped] if source.dtype is target.dtype else _casts(reshaped, compact, is_scaled):
            found.append(cast.moved(target).path)
            if compact != target:
                found.append(cast.moved(compact).moved(target).path)
    return tuple(dict.fromkeys(found))


def _casts(start: _Prefix, compact: Layout, is_scaled: bool) -> Iterator[_Prefix]:
    """The ways to cast to FP8. All come before replicating, which halves the traffic and the casts."""
    yield start.moved(compact.with_dtype(DType.F16)).through(CAST_FP8, compact)
    source = start.layout
    # At a scale that suits one slice, such as the queries, the rest of the source would clip and warn.
    clips_the_rest = is_scaled and start.view.size < start.view.source_size
    if is_dense(source) and not start.view.fill and not clips_the_rest:
        cast = source.with_dtype(DType.FP8)
        yield start.through(CAST_FP8, cast)
        plain = source.order in (ROW_MAJOR, Order(SIDE)) and source.owners == source.batch.largest == 1
        if plain and source.rows.largest > 1:
            yield start.through(CAST_FP8_PANELS, replace(cast, order=Order(PANEL)))


def _transposed(start: _Prefix, target: Layout, tiles: int) -> Iterator[_Prefix]:
    """If the source lies along the target's rows: fetch squares as they lie, and transpose each."""
    view = start.view
    rows = target.rows.size
    columns = target.columns.size
    if start.layout.dtype is not DType.F16 or view.fill or min(rows, columns) < SIDE:
        return
    corner, next_column, next_row = view.locate([0, 1, columns])
    if next_column - corner in (0, 1) or next_row - corner != 1:
        return
    planes = view.size // (rows * columns)
    down = ceil_div(rows, SIDE)
    across = ceil_div(columns, SIDE)
    widths = [(0, 0), (0, -rows % SIDE), (0, -columns % SIDE)]
    padded = _uncropped(view, rows, columns) or view.then(View.pad((planes, rows, columns), widths))
    squares, shape = planes * down * across, (planes * down, SIDE, across, SIDE)
    parts = ceil_div(squares, ceil_div(squares, tiles))
    layout = Layout(DType.F16, rows=Cut(squares, parts, 1, 1), columns=Cut(SIDE * SIDE))
    fetched = start._replace(view=padded.then(View.transpose(shape, (0, 2, 3, 1)))).moved(layout)
    strides = round_up(rows, SIDE) * across * SIDE, across * SIDE, 1
    whole = View.transpose((planes * down, across, SIDE, SIDE), (0, 2, 1, 3))
    cropped = whole.then(View.strided((planes, rows, columns), strides, 0, layout.size))
    yield fetched.through(TRANSPOSE, layout)._replace(view=cropped)


def _uncropped(view: View, rows: int, columns: int) -> View | None:
    """The whole source, if a view is one matrix that is cropped from a source of whole squares.

    What was cropped serves as well as zeros to fill the last squares, and keeps their runs whole.
    """
    corner, next_column, next_row = view.locate([0, 1, columns])
    shape = (round_up(rows, SIDE), round_up(columns, SIDE))
    strides = (next_row - corner, next_column - corner)
    whole = View.strided(shape, strides, 0, view.source_size)
    is_cropped = view == View.strided((rows, columns), strides, 0, view.source_size)
    return whole if is_cropped and whole.permutes and max(strides) == shape[0] else None


def _widened(start: _Prefix, tiles: int) -> Iterator[_Prefix]:
    """If each element is repeated along a row: repeat it a panel's width once, and move those as runs."""
    (stage, *others), size = start.view.stages, start.view.source_size
    *outer, last = stage.digits
    if others or start.view.fills or last.stride or last.size < 2 * SIDE or size * SIDE > start.view.size:
        return
    widening = View.strided([size, SIDE], [1, 0], 0, size)
    wide = start._replace(view=widening).moved(Layout.spread(widening.size, start.layout.dtype, tiles))
    runs = ceil_div(last.size, SIDE)
    sizes = [*(digit.size for digit in outer), runs, SIDE]
    strides = [*(digit.stride * SIDE for digit in outer), 0, 1]
    tiled = View.strided(sizes, strides, stage.offset * SIDE, widening.size)
    cropping = View.strided([start.view.size // last.size, last.size], [runs * SIDE, 1], 0, tiled.size)
    yield wide._replace(view=tiled.then(cropping))
