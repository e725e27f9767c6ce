"""How the tiles that share a product's output block share out the adding of their partial sums.

Each takes one slice of the block. Its own partial sum of that slice stays where it is, and it
receives the others' end to end, for one batch item after another.
"""

import numpy as np

from tilewright.arrays import Ints, ranks
from tilewright.layout import segments as s
from tilewright.layout.layout import Layout


def slices_of_partials(partials: Layout, summed: Layout, pieces: Ints | None = None) -> Ints:
    """Rows with an entry for each batch item of `pieces` of `summed`: the tile, which of the owners it
    is, where its slice starts among a tile's partial sums, the slice's size, and the item."""
    pieces = summed.pieces if pieces is None else pieces
    piece = np.repeat(pieces, pieces[:, s.EXTENT + s.BATCH], axis=0)
    item, tile = ranks(pieces[:, s.EXTENT + s.BATCH]), piece[:, s.TILE]
    own = np.zeros((partials.last_tile + 1, partials.pieces.shape[1]), np.int64)
    own[partials.pieces[:, s.TILE]] = partials.pieces
    start = item * own[tile, s.PITCH] + piece[:, s.FIRST]
    return np.array([tile, own[tile, s.ORIGIN + s.LAYER], start, piece[:, s.LAST] - piece[:, s.FIRST], item])


def trace_partials(partials: Layout, others: Layout, pieces: Ints | None = None) -> Ints:
    """The segments that fill `others`, which has a layer for each partial sum but a tile's own."""
    count = others.layers.size
    tile, owner, start, size, item = np.repeat(slices_of_partials(partials, others, pieces), count, axis=1)
    place = np.arange(len(tile)) % count
    sender = np.where(place >= owner, place + 1, place)  # among the owners, of which the tile skips itself
    source = tile + (sender - owner) * others.owner_stride
    return np.column_stack([source, start, np.ones_like(tile), tile, (item * count + place) * size, size])
