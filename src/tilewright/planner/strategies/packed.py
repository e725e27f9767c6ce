"""Expanding packed weights, and looking up rows of a packed table that is expanded too.

Expanding costs far more than moving the result. So the words rest evenly over all tiles, whatever the grid
of their product, and each tile expands its own. That layout depends only on the matrix's shape, so all its
users share one copy. Its panels are those of a product's operands, so the result moves in long runs.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tilewright.arrays import ceil_div
from tilewright.graph import Value
from tilewright.graph.packed import Expand, GatherCodes
from tilewright.kernels.expand import EXPAND
from tilewright.layout import Cut, Layout, Order, View
from tilewright.numerics import DType
from tilewright.numerics.packing import PANEL, Packing
from tilewright.planner.builder import Builder, Request
from tilewright.planner.resharding import fetch
from tilewright.planner.strategies.indexing import gather_from_host, look_up

FEWEST_WEIGHTS = 256
"""On a tile. Expanding fewer takes little longer than starting the kernel does."""

PANEL_PRICE, SHARED_SCALE_PRICE = 12, 0.25
"""What each panel on a tile costs, and each scale that it must receive, as a number of further weights."""

WIDE_PIECE = 128
"""A tile that has this many weights of a row keeps its own copy of the row's scale."""


def expand(op: Expand, request: Request) -> Iterator[Builder]:
    builder = request.builder()
    words, *by_group = request.node.operands
    packing = op.packing
    home = _home(words, packing, request.start.tiles)
    in_panels = replace(home, order=Order(PANEL // packing.per_word))
    codes = fetch(builder, words, home if op.looked_up else in_panels)
    if op.looked_up and home.columns.largest > in_panels.order.panel:
        codes = builder.move(codes, View.identity(words.size), builder.tensor(in_panels))

    width, parts = home.columns.size * packing.per_word, home.columns.parts
    scales = Layout(DType.F16, rows=home.rows, owners=parts)
    if packing.group:
        scales = Layout(DType.F16, rows=home.rows, columns=Cut(packing.groups(width), parts, 1, 1))
    replicated = width // parts >= WIDE_PIECE
    others = [fetch(builder, x, scales, replicated=replicated) for x in by_group]
    result = Layout(
        DType.F16, rows=home.rows, columns=Cut(width, parts, packing.grain, 1), order=Order(PANEL)
    )
    (weights,) = builder.compute(EXPAND[packing.kind, packing.has_offsets], [codes, *others], [result])
    builder.define(request.node.results[0], weights)
    yield builder


def gather_codes(op: GatherCodes, request: Request) -> Iterator[Builder]:
    home = _home(request.node.operands[0], op.packing, request.start.tiles)
    yield from gather_from_host(request)
    yield look_up(request, 1, home.rows, home.columns)


def _home(words: Value, packing: Packing, tiles: int) -> Layout:
    """Where packed rows rest, in row-major order."""
    return _even_blocks(words.size // words.shape[-1], words.shape[-1], packing, tiles)


@lru_cache(maxsize=1024)
def _even_blocks(height: int, words: int, packing: Packing, tiles: int) -> Layout:
    unit = packing.grain // packing.per_word
    tiles = min(tiles, ceil_div(height * words * packing.per_word, FEWEST_WEIGHTS))

    def cuts(column_parts: int) -> tuple[Cut, Cut]:
        row_parts = ceil_div(height, ceil_div(height, tiles // column_parts))
        return Cut(height, row_parts, 1, column_parts), Cut(words, column_parts, unit, 1)

    def price(column_parts: int) -> float:
        rows, columns = cuts(column_parts)
        width = columns.largest * packing.per_word
        shares_scales = column_parts > 1 and not packing.group
        received = SHARED_SCALE_PRICE * rows.largest if shares_scales else 0
        return rows.largest * width + PANEL_PRICE * width / PANEL + received

    rows, columns = cuts(min(range(1, min(words // unit, tiles) + 1), key=price))
    return Layout(DType.I32, rows=rows, columns=columns)


STRATEGIES = {Expand: expand, GatherCodes: gather_codes}
