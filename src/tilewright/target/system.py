"""What lies outside a chip: the links to other chips, the host, and the contexts that lead to both.

`c600.toml` has each number with its unit and source, and `transfers.py` turns them into cycles.
"""

from itertools import pairwise
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from tilewright.arrays import Array, Ints
from tilewright.errors import InputError
from tilewright.target.fabric import MOST_TILES

MOST_CHIPS = 256
"""Of any target."""
ALIGNMENT = 32
"""Bytes. A fragment on a link is a whole number of these, and a read from the host starts on a multiple."""

Edge = tuple[int, int]
"""One direction of the link between two neighbours: the chip that sends, and the chip that receives."""

_Chips = Annotated[int, Meta(ge=1, le=MOST_CHIPS)]
_Tiles = Annotated[int, Meta(ge=1, le=MOST_TILES)]
_Rate = Annotated[float, Meta(ge=0.001, le=1e6)]
_Microseconds = Annotated[float, Meta(ge=0, le=1e6)]
_Bytes = Annotated[int, Meta(ge=0, le=32768)]
_AlignedBytes = Annotated[int, Meta(ge=ALIGNMENT, le=32768, multiple_of=ALIGNMENT)]


class Contexts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    count: _Tiles
    tiles_each: _Tiles
    bytes_per_cycle: _Rate
    packet_bytes: _AlignedBytes
    packet_code_bytes: _Bytes

    def of(self, tiles: Array) -> Ints:
        """Each tile's context. On a chip with more tiles than the IPU21, the contexts start over."""
        return np.asarray(tiles, np.int64) // self.tiles_each % self.count


class Links(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How chips are joined. A program for N chips has the first N.

    chain   0 - 1 - 2 - 3       ladder   0 - 2 - 4
                                         |   |   |
    ring    0 - 1 - 2 - 3 - 0            1 - 3 - 5
    """

    most_chips: _Chips
    topology: Literal["chain", "ladder", "ring"]
    ladder_closes_at: Annotated[int, Meta(ge=1)]
    gb_per_second: _Rate
    latency_us: _Microseconds
    hop_us: _Microseconds

    def route(self, source: int, destination: int, chips: int) -> list[Edge]:
        """The edges from one chip to another, in order. On a ladder, a route crosses the rung first.

        With an odd number of chips, it may pass through the unused chip on the ladder's last rung.
        """
        if self.topology != "ladder":
            return list(pairwise(_walk(source, destination, chips, self.topology == "ring")))
        rail = destination % 2
        rungs = _walk(source // 2, destination // 2, (chips + 1) // 2, chips >= self.ladder_closes_at)
        path = [2 * rung + rail for rung in rungs]
        if source % 2 != rail:
            path.insert(0, source)
        return list(pairwise(path))

    def hops(self, source: int, destination: int, chips: int) -> int:
        return len(self.route(source, destination, chips))

    def check_chips(self, chips: int, target_name: str) -> None:
        """Refuse more chips than can be joined."""
        if chips > self.most_chips:
            raise InputError(
                f"{chips} chips are too many: {target_name} joins at most {self.most_chips}. "
                f"A target file can raise most_chips, under [links], as far as {MOST_CHIPS}"
            )


def _walk(start: int, end: int, places: int, is_closed: bool) -> list[int]:
    """The places on the shorter way from `start` to `end`, both included. A tie goes upwards."""
    distance = end - start
    if is_closed:
        distance %= places
        if distance > places / 2:
            distance -= places
    step = 1 if distance >= 0 else -1
    return [(start + step * i) % places for i in range(abs(distance) + 1)]


class Host(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The chip *reads* from the host, and *writes* to it."""

    latency_us: _Microseconds
    read_gb_per_second: _Rate
    write_gb_per_second: _Rate
    read_bytes: _AlignedBytes
    read_packet_bytes: _AlignedBytes
    least_row_bytes: _Bytes
    machine_chips: _Chips
    machine_gb_per_second: _Rate


TABLES: dict[str, type[msgspec.Struct]] = {"contexts": Contexts, "links": Links, "host": Host}
"""By their names in a target file and in a Target."""
