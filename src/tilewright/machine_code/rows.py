"""Where each tile keeps its exchange rows, and the tables by which `patch` moves their sends."""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bools, Ints, ranks, round_up
from tilewright.machine_code.words import Section
from tilewright.program import Superstep
from tilewright.program.loop_cycles import SEND_UNITS
from tilewright.program.program import ROW_ALIGNMENT
from tilewright.program.rows import instructions
from tilewright.target import WORD


class MovingSends(NamedTuple):
    """The `send` instructions whose sources advance with a loop, sorted by tile."""

    tile: Ints
    address: Ints  # of the instruction
    word: Ints  # in the first iteration
    strides: Ints  # [send, level]: what each iteration adds to the word


class PlacedRows(NamedTuple):
    address: Ints  # of each tile's row
    busy: Bools  # whether the tile sends or receives
    moving: MovingSends


def place_rows(superstep: Superstep, section: Section) -> PlacedRows:
    """Add a superstep's rows to the section. An idle tile's row only returns."""
    rows = superstep.rows
    phase = superstep.exchange
    tiles = len(section.end)
    assert rows
    assert phase
    lengths = np.ones(tiles, np.int64)
    lengths[rows.tile] = rows.length
    padded = round_up(lengths, ROW_ALIGNMENT // WORD)
    firsts = np.cumsum(padded) - padded
    words = np.full(padded.sum(), instructions.RETURN)
    within = ranks(rows.length)
    taken = rows.words[np.repeat(rows.offset, rows.length) + within]
    words[np.repeat(firsts[rows.tile], rows.length) + within] = taken
    owners = np.repeat(np.arange(tiles), padded)
    addresses = section.append(owners, words)

    # Each transfer has one `send`, and a row has them in order of time.
    sends = np.flatnonzero(words & instructions.SEND_MASK == instructions.SEND)
    transfers = np.lexsort((phase.start, phase.src_tile))
    moves = phase.advancing[transfers]
    sends, transfers = sends[moves], transfers[moves]
    strides = SEND_UNITS * phase.src_stride[transfers].astype(np.int64)
    moving = MovingSends(owners[sends], addresses[sends], words[sends], strides)
    return PlacedRows(addresses[firsts], np.isin(np.arange(tiles), rows.tile), moving)


def place_patch_tables(moving: MovingSends, cursors: Ints, section: Section) -> Ints:
    """Give each send an entry, with the address of its cursor. Returns the address of each tile's table."""
    tables = section.end
    section.append(moving.tile, np.column_stack([moving.address, moving.word, cursors]))
    return tables


def read_row(words: Array, first: int) -> Array:
    """The words of a tile's memory from `first` to the next return, or to the end if there is none."""
    length = 256
    while True:
        returns = np.flatnonzero(words[first : first + length] == instructions.RETURN)
        if len(returns) or first + length >= len(words):
            return words[first : first + (returns[0] + 1 if len(returns) else length)]
        length *= 8
