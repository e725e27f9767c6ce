"""A product with a cache of keys or values, done on the tiles where the cache lies.

Each tile has 16 columns of a cache, for some of its positions. For keys, those bytes are already the panels
that the matrix unit takes. For values they are the panels' transposes. So only the queries or the attention
weights move, which for one token are far smaller than the cache.
"""

import math
from collections.abc import Iterator

from tilewright.graph import Value
from tilewright.kernels.matmul import MATMUL
from tilewright.kernels.transpose import TRANSPOSE
from tilewright.layout import Cut, Layout, Order, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.choices import OPEN, Choice
from tilewright.planner.layouts import TABLE_BLOCK, table_home
from tilewright.planner.plan import Tensor
from tilewright.planner.resharding import fetch

F16, SIDE = DType.F16, TABLE_BLOCK
WHERE_IT_LIES = Choice(owners="operand")


def multiply_where_it_lies(request: Request) -> Iterator[tuple[Builder, Tensor]]:
    """The way, if there is one, with its partial sums."""
    left, right = request.node.operands
    cache, view = request.start.find(right)
    if not (isinstance(cache, Tensor) and request.fixed in (OPEN, WHERE_IT_LIES)):
        return
    home, heads = cache.layout, math.prod(right.shape[:-2])
    length, width = home.rows.size, home.columns.size // heads
    if not _is_in_panels(home, request.start.tiles) or width % SIDE or heads * width != home.columns.size:
        return
    by_head = (length, heads, width)
    are_keys = (right.shape[-2:], view) == ((width, length), View.transpose(by_head, (1, 2, 0)))
    are_values = (right.shape[-2:], view) == ((length, width), View.transpose(by_head, (1, 0, 2)))
    if not (are_keys or are_values):
        return

    builder = Builder(request.start, request.node.origin, WHERE_IT_LIES)
    across, down = Cut(width, width // SIDE, SIDE, 1), home.rows
    inner, columns = (across, down) if are_keys else (down, across)
    batch = Cut(heads, heads, 1, across.parts)
    rows = Cut(left.size // (heads * inner.size))
    panels = cache if are_keys else _with_squares_transposed(builder, cache)
    panels = Tensor(Layout(F16, Cut(1), batch, columns, inner, Order(SIDE, SIDE)), cache.origin, alias=panels)
    beside = Layout(F16, Cut(1), batch, rows, inner, Order(SIDE), columns.parts, columns.tile_stride)
    sums = Layout(F16, Cut(inner.parts, inner.parts, 1, inner.tile_stride), batch, rows, columns, Order(SIDE))
    yield builder, builder.compute(MATMUL[F16], [fetch(builder, left, beside), panels], [sums], 1)[0]


def _is_in_panels(layout: Layout, tiles: int) -> bool:
    """Whether it is a table's home, in which each tile has a column of whole squares."""
    table = Value((layout.rows.size, layout.columns.size), F16)
    is_whole = layout.rows.size % SIDE == 0 and layout.columns.size == SIDE * layout.columns.parts
    return is_whole and layout == table_home(table, tiles, looked_up=False)


def _with_squares_transposed(builder: Builder, cache: Tensor) -> Tensor:
    down, across = cache.layout.rows, cache.layout.columns.parts
    squares = Layout(
        F16,
        batch=Cut(across, across, 1, 1),
        rows=Cut(down.size // SIDE, down.parts, 1, down.tile_stride),
        columns=Cut(SIDE * SIDE),
    )
    return builder.compute(TRANSPOSE, [Tensor(squares, cache.origin, alias=cache)], [squares])[0]
