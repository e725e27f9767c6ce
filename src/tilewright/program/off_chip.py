"""A chip's transfer with the outside, which ends a superstep in place of an exchange.

The chip offers some *vectors* of bytes and expects others. Each vector lies in *pieces* on the tiles:

    vector 0, of 768 bytes:    offset 0 on tile 0,    offset 256 on tile 5,    offset 512 on tile 10

Nothing here says where the bytes go or come from. For a link phase that is the business of `system.py`, so
chips that do the same work have the same tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tilewright.arrays import Array, Ints

PIECE = np.dtype(
    [(name, np.int32) for name in ("vector", "tile", "address", "size")] + [("offset", np.int64)]
)
"""The `size` bytes at `address` are those from `offset` in a vector. Tables are in the order of the bytes."""


class Peer(StrEnum):
    """Who is at the other end."""

    CHIPS = "chips"
    HOST = "host"  # see `host_reads.py`


@dataclass(frozen=True, eq=False)
class OffChip:
    """One chip's side of a transfer. All tiles wait at a barrier before it, and go on together after it."""

    peer: Peer
    sent: Array  # pieces
    received: Array  # pieces
    code_bytes: Array  # for each tile, the room that it has for the code and headers of its packets
    label: int

    @property
    def is_link(self) -> bool:
        return self.peer is Peer.CHIPS

    def __str__(self) -> str:
        sent, received = (int(pieces["size"].sum()) for pieces in (self.sent, self.received))
        return f"transfer with {self.peer}: offers {sent:,} bytes and expects {received:,}"


def pieces_of(vectors: Sequence[tuple[Ints, Ints]]) -> Array:
    """The table for some vectors, from each one's bytes and address on every tile."""
    tables = [np.zeros(0, PIECE)]
    for number, (sizes, addresses) in enumerate(vectors):
        tiles = np.flatnonzero(sizes)
        table = np.zeros(len(tiles), PIECE)
        table["vector"] = number
        table["tile"] = tiles
        table["address"] = addresses[tiles]
        table["size"] = sizes[tiles]
        table["offset"] = sizes[tiles].cumsum() - sizes[tiles]
        tables.append(table)
    return np.concatenate(tables)
