"""Which tile holds each element of a tensor, and where.

A layout has four axes: layer, batch, row and column. (A view factors any value into them.) Each is
cut into nearly equal parts, which makes a grid of *blocks*. A block is stored as a *plane* of rows ×
columns for each layer and batch item, in some `Order`. A block has one or more *owner* tiles. Either
each owner has a replica of it, or it is *sharded*: each owner has a contiguous slice of every plane.
What one tile has is a *piece*.

Here 3×5 elements are cut into two parts by rows, and stored in panels of two columns:

    a b c d e      tile 0:  a b  c d  e .
    ---------
    f g h i j      tile 1:  f g k l  h i m n  j . o .
    k l m n o

Padding (.) is always zero: whatever writes a tensor keeps it so, and products rely on it.

Sharding covers three cases at once. A tensor that is spread evenly is a single block, sharded over all
tiles. The compact form of a replicated operand is the same layout, sharded over the same owners. The
sum of a product's partial results has the product's layout, sharded over the tiles that made them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Ints, ceil_div, round_up
from tilewright.jit import jit, leaf
from tilewright.layout import segments as s
from tilewright.numerics import DType

PLANE_ALIGNMENT = 8
"""Bytes. A piece's planes start on multiples of this, and nothing uses the slack between them."""


class Cut(NamedTuple):
    """`size` in `parts` that differ by at most a `unit`. Neighbouring parts are `tile_stride` tiles apart."""

    size: int
    parts: int = 1
    unit: int = 1
    tile_stride: int = 0

    @property
    def largest(self) -> int:
        """A size that no part exceeds."""
        return min(self.size, ceil_div(ceil_div(self.size, self.unit), self.parts) * self.unit)

    @property
    def exactly_largest(self) -> int:
        """The largest part. It is less than `largest` if only the last has a unit more, and is cut short."""
        units, longer = divmod(ceil_div(self.size, self.unit), self.parts)
        if longer != 1 or self.parts == 1:
            return self.largest
        return self.size - (self.parts - 1) * units * self.unit

    def __str__(self) -> str:
        return f"{self.size}/{self.parts}" if self.parts > 1 else str(self.size)


class Order(NamedTuple):
    """Bands of `band` rows, each in panels of `panel` columns, each row by row. 0 means all of them."""

    panel: int = 0
    band: int = 0

    def __str__(self) -> str:
        if self.band:
            return f"{self.band}×{self.panel} panels"
        return f"panels of {self.panel}" if self.panel else "row-major"


ROW_MAJOR = Order()
_WHOLE = Cut(1)


@dataclass(frozen=True)
class Layout:
    dtype: DType
    layers: Cut = _WHOLE
    batch: Cut = _WHOLE
    rows: Cut = _WHOLE
    columns: Cut = _WHOLE
    order: Order = ROW_MAJOR
    owners: int = 1
    owner_stride: int = 1
    sharded: bool = False
    first_tile: int = 0

    def __post_init__(self) -> None:
        # Clear what has no effect, so that layouts that place alike compare equal.
        for name in ("layers", "batch", "rows", "columns"):
            if (cut := getattr(self, name)).parts == 1 and (cut.unit, cut.tile_stride) != (1, 0):
                object.__setattr__(self, name, Cut(cut.size))
        if self.owners == 1:
            object.__setattr__(self, "owner_stride", 1)
            object.__setattr__(self, "sharded", False)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The search looks layouts up all the time."""
        return hash((self.dtype, *self.cuts, self.order, self.owners, self.owner_stride, self.first_tile))

    @staticmethod
    @lru_cache(maxsize=1024)
    def spread(size: int, dtype: DType, tiles: int, least: int = s.GRAIN) -> "Layout":
        """Row-major slices of at least `least` elements on up to `tiles` tiles."""
        length = ceil_div(max(ceil_div(size, tiles), least), s.GRAIN) * s.GRAIN
        return Layout(dtype, columns=Cut(size), owners=ceil_div(size, length), sharded=True)

    @property
    def cuts(self) -> tuple[Cut, Cut, Cut, Cut]:
        return self.layers, self.batch, self.rows, self.columns

    @cached_property
    def size(self) -> int:
        return math.prod(cut.size for cut in self.cuts)

    @property
    def replicas(self) -> int:
        return 1 if self.sharded else self.owners

    @property
    def last_tile(self) -> int:
        reach = sum((cut.parts - 1) * cut.tile_stride for cut in self.cuts)
        return self.first_tile + reach + (self.owners - 1) * self.owner_stride

    @cached_property
    def padded(self) -> bool:
        pairs = (self.columns, self.order.panel), (self.rows, self.order.band)
        return any(n and (cut.size % n or (cut.parts > 1 and cut.unit % n)) for cut, n in pairs)

    def with_dtype(self, dtype: DType) -> "Layout":
        return self if dtype is self.dtype else _with_dtype(self, dtype)

    @property
    def pieces(self) -> Ints:
        """A row for each tile that holds something."""
        return _pieces_of(self)

    @property
    def piece_sizes(self) -> Ints:
        """The elements of each piece, with padding but without slack."""
        pieces = self.pieces
        sizes: Ints = _planes(pieces) * (pieces[:, s.LAST] - pieces[:, s.FIRST])
        return sizes

    @property
    def piece_bytes(self) -> Ints:
        sizes: Ints = _planes(self.pieces) * self.pieces[:, s.PITCH] * self.dtype.bytes
        return sizes

    def bytes_by_tile(self, tiles: int) -> Ints:
        """The size of the piece on each of a chip's tiles, which is 0 where there is none."""
        return np.bincount(self.pieces[:, s.TILE], self.piece_bytes, tiles).astype(np.int64)

    @cached_property
    def largest_piece(self) -> int:
        """The most bytes that one tile has."""
        layers, items, rows, columns = (cut.exactly_largest for cut in self.cuts)
        plane = round_up(rows, self.order.band or 1) * round_up(columns, self.order.panel or 1)
        if self.sharded:
            plane = min(plane, round_up(ceil_div(plane, self.owners), s.GRAIN))
        return layers * items * round_up(plane * self.dtype.bytes, PLANE_ALIGNMENT)

    @cached_property
    def slices(self) -> bytes | None:
        """The slice of the flat array that each tile holds, or None if some tile holds several."""
        whole_rows = self.columns.parts == 1 or self.rows.largest == 1
        one_plane = self.layers.size * self.batch.size == 1
        if self.order != ROW_MAJOR or self.replicas > 1 or not one_plane or not whole_rows:
            return None
        pieces = self.pieces
        start = (
            pieces[:, s.ORIGIN + s.ROW] * self.columns.size
            + pieces[:, s.ORIGIN + s.COLUMN]
            + pieces[:, s.FIRST]
        )
        return np.array([pieces[:, s.TILE], start, self.piece_sizes]).tobytes()

    @cached_property
    def table(self) -> Ints:
        """The layout as integers, for compiled code. `segments.py` names the rows and columns."""
        order = (*self.order, PLANE_ALIGNMENT // self.dtype.bytes, 0)
        return np.array(
            [*self.cuts, order, (self.owners, self.owner_stride, self.sharded, self.first_tile)], np.int64
        )

    def __str__(self) -> str:
        cuts = [str(cut) for cut in self.cuts if cut.size > 1] or ["1"]
        owners = ""
        if self.owners > 1:
            owners = f", {'sharded over' if self.sharded else 'replicated on'} {self.owners}"
        tiles = f"tiles {self.first_tile}..{self.last_tile}"
        return f"{self.dtype}[{', '.join(cuts)}] {self.order}{owners}, {tiles}"


def _planes(pieces: Ints) -> Ints:
    planes: Ints = pieces[:, s.EXTENT + s.LAYER] * pieces[:, s.EXTENT + s.BATCH]
    return planes


@lru_cache(maxsize=4096)
def _with_dtype(layout: Layout, dtype: DType) -> Layout:
    return replace(layout, dtype=dtype)


@lru_cache(maxsize=512)
def _pieces_of(layout: Layout) -> Ints:
    return _pieces(layout.table)


@leaf
def part_start(layout: Ints, axis: int, part: int) -> int:
    size, parts, unit = layout[axis, s.SIZE], layout[axis, s.PARTS], layout[axis, s.UNIT]
    return int(min(size, part * -(-size // unit) // parts * unit))


@leaf
def part_of(layout: Ints, axis: int, index: int) -> tuple[int, int, int]:
    """The part that holds an index: how many tiles along it is, its start and its size."""
    size, parts, unit = layout[axis, s.SIZE], layout[axis, s.PARTS], layout[axis, s.UNIT]
    if parts == 1:
        return 0, 0, size
    part = ((index // unit + 1) * parts - 1) // -(-size // unit)
    start = part_start(layout, axis, part)
    return part * layout[axis, s.TILE_STRIDE], start, part_start(layout, axis, part + 1) - start


@leaf
def plane_shape(layout: Ints, rows: int, columns: int) -> tuple[int, int, int, int]:
    """A plane's band height, panel width, padded columns and padded elements."""
    band, panel = layout[s.ORDER, s.BAND] or rows, layout[s.ORDER, s.PANEL] or columns
    padded_columns = -(-columns // panel) * panel
    return band, panel, padded_columns, -(-rows // band) * band * padded_columns


@leaf
def slice_length(layout: Ints, plane: int) -> int:
    if not layout[s.OWNERSHIP, s.SHARDED]:
        return plane
    return int(-(-plane // (layout[s.OWNERSHIP, s.OWNERS] * s.GRAIN)) * s.GRAIN)


@leaf
def plane_pitch(layout: Ints, length: int) -> int:
    return int(-(-length // layout[s.ORDER, s.ALIGNED]) * layout[s.ORDER, s.ALIGNED])


@jit
def _pieces(layout: Ints) -> Ints:
    owners, owner_stride, sharded, first_tile = layout[s.OWNERSHIP]
    blocks = 1
    for axis in range(4):
        blocks *= layout[axis, s.PARTS]
    pieces, count = np.empty((blocks * owners, s.EXTENT + 4), np.int64), 0
    box = np.empty(8, np.int64)
    for block in range(blocks):
        tile, rest = first_tile, block
        for axis in range(3, -1, -1):
            rest, part = divmod(rest, layout[axis, s.PARTS])
            tile += part * layout[axis, s.TILE_STRIDE]
            box[axis] = part_start(layout, axis, part)
            box[4 + axis] = part_start(layout, axis, part + 1) - box[axis]
        plane = plane_shape(layout, box[4 + s.ROW], box[4 + s.COLUMN])[3]
        length = slice_length(layout, plane)
        for owner in range(owners):
            first = owner * length * sharded
            if first < plane:
                pieces[count, s.TILE] = tile + owner * owner_stride
                pieces[count, s.FIRST], pieces[count, s.LAST] = first, min(first + length, plane)
                pieces[count, s.PITCH] = plane_pitch(layout, min(length, plane - first))
                for i in range(8):
                    pieces[count, s.ORIGIN + i] = box[i]
                count += 1
    return pieces[:count]
