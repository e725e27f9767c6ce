"""A transfer in which the chip reads weights that stay on the host.

Those weights are in the Program's image, packed as the tiles want them. Each `received` piece lands in its
tile's host window, and its `offset` says where in the image it comes from.

A read may instead take rows of a table at positions that are data. Then each tile first sends the host its
positions, so `sent[i]` are those of `received[i]`, and the tile gets the same columns of each row:

    positions 7, 2    ->    image[offset + 7 × pitch :][:n], image[offset + 2 × pitch :][:n]
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Ints, round_up
from tilewright.kernels.indexing import POSITION_BYTES
from tilewright.program.off_chip import OffChip
from tilewright.program.regions import Iteration
from tilewright.target import Target
from tilewright.target.system import ALIGNMENT
from tilewright.target.transfers import host_cycles, host_load, packet_code_bytes


class HostTable(NamedTuple):
    rows: int
    pitch: int  # the bytes from one row to the next


class Fragments(NamedTuple):
    """What each of some tiles reads in one transfer: `counts` fragments of `sizes` bytes."""

    tiles: Ints
    counts: Ints
    sizes: Ints
    are_rows: bool  # whether each is at a position that the tile sends

    def cycles(self, target: Target) -> int:
        """The transfer's time after its barrier."""
        least = target.host.least_row_bytes if self.are_rows else 0
        read = self.counts * np.maximum(round_up(self.sizes, ALIGNMENT), least)
        return host_cycles(target, host_load(target, self.tiles, read, self.tiles, self._position_bytes))

    def code_bytes(self, target: Target) -> Ints:
        """For every tile of the chip, the code of its packets."""
        code = self.counts * packet_code_bytes(target, self.sizes, from_host=True)
        code += packet_code_bytes(target, self._position_bytes)
        return np.bincount(self.tiles, code, target.tiles).astype(np.int64)

    @property
    def _position_bytes(self) -> Ints:
        return self.counts * POSITION_BYTES if self.are_rows else np.zeros_like(self.counts)

    def in_transfers(self, target: Target) -> "list[tuple[Ints, Fragments]]":
        """These fragments in as many transfers as the host window needs. Rows are never cut.

        With each transfer come the bytes that its tiles have read in the earlier ones.
        """
        totals = self.counts * self.sizes
        most = target.host.read_bytes // self.sizes * self.sizes if self.are_rows else target.host.read_bytes
        done, transfers = np.zeros_like(totals), []
        while (reading := done < totals).any():
            now = np.minimum(totals - done, most)
            counts, sizes = (now // self.sizes, self.sizes) if self.are_rows else (self.counts, now)
            part = Fragments(self.tiles[reading], counts[reading], sizes[reading], self.are_rows)
            transfers.append((done[reading], part))
            done = done + now
        return transfers


@dataclass(frozen=True, eq=False)
class HostRead(OffChip):
    strides: Ints  # [piece, level]: the bytes by which its offset advances in each iteration of a loop
    table: HostTable | None = None  # set if it reads rows

    def offsets_in(self, iteration: Iteration) -> Ints:
        offsets: Ints = self.received["offset"] + self.strides @ np.array(iteration, np.int64)
        return offsets

    @property
    def fragments(self) -> Fragments:
        tiles, sizes = (self.received[name].astype(np.int64) for name in ("tile", "size"))
        if self.table is None:
            return Fragments(tiles, np.ones_like(tiles), sizes, False)
        counts = self.sent["size"].astype(np.int64) // POSITION_BYTES
        return Fragments(tiles, counts, sizes // counts, True)

    @property
    def size(self) -> int:
        """The bytes that it reads."""
        return int(self.received["size"].sum(dtype=np.int64))

    def __str__(self) -> str:
        what = "rows at positions" if self.table else "weights"
        return f"read from the host: {self.size:,} bytes of {what}, to {len(self.received)} tiles"
