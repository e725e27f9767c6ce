"""The rules for one chip's side of a transfer with the outside."""

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import CheckError
from tilewright.program.checker.refusal import refuse
from tilewright.program.off_chip import OffChip
from tilewright.program.program import Executable
from tilewright.target.system import ALIGNMENT
from tilewright.target.transfers import packet_code_bytes


def check_off_chip(program: Executable, transfer: OffChip) -> None:
    tiles = program.target.tiles
    if not 0 <= transfer.label < len(program.labels):
        raise CheckError("a link phase has no operation")
    if transfer.code_bytes.shape != (tiles,):
        raise CheckError("a link phase does not say how much code each tile has")
    needed = np.zeros(tiles, np.int64)
    for pieces in (transfer.sent, transfer.received):
        _check_pieces(pieces, tiles)
        np.add.at(needed, pieces["tile"], packet_code_bytes(program.target, pieces["size"]))
    refuse(transfer.code_bytes < needed, np.arange(tiles), "the code has no room for a link phase's packets")

    both = np.concatenate([transfer.sent, transfer.received])
    starts = (both["tile"].astype(np.int64) << 32) + both["address"]
    ends = starts + both["size"]
    # The pieces that meet a span are those that start before its end, less those that end by its start.
    meeting = np.searchsorted(np.sort(starts), ends) - np.searchsorted(np.sort(ends), starts, "right")
    fault = "a piece that a link phase receives overlaps another piece"
    refuse(meeting[len(transfer.sent) :] > 1, transfer.received["tile"], fault, transfer.received["address"])


def _check_pieces(pieces: Array, tiles: int) -> None:
    """Each vector's pieces must follow one another without a gap, and the vectors be numbered in order."""
    tile, size = pieces["tile"], pieces["size"]
    refuse((tile < 0) | (tile >= tiles), tile, "a piece of a link phase is on no tile of the chip")
    unaligned = (size <= 0) | (size % ALIGNMENT != 0) | (pieces["address"] % ALIGNMENT != 0)
    refuse(unaligned, tile, f"a piece of a link phase is not whole, aligned units of {ALIGNMENT} bytes")
    step = np.diff(pieces["vector"].astype(np.int64), prepend=-1)
    ends_before = np.append(-1, pieces["offset"] + size)[:-1]
    follows = (step == 0) & (pieces["offset"] == ends_before) & (pieces["vector"] >= 0)
    begins = (step == 1) & (pieces["offset"] == 0)
    refuse(~(follows | begins), tile, "the pieces of a link phase do not make up whole vectors")
