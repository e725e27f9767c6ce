"""Kernel calls as a table, with a row for each call, and what a table is made from.

Every kernel's calls have the same columns, so that a program can store them alike. A kernel gives its own
names to the columns that it uses (`Kernel.parameters`), and finds its operands at `address`, in the order
in which it declares them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints

SLOTS = 6
"""The most operands that a kernel can have."""

SIZE_COLUMNS = ("rows", "inner", "columns", "size", "partials")
"""The columns that exported tables and reports show."""

CALL = np.dtype(
    [
        ("tile", np.int32),
        *((name, np.int32) for name in SIZE_COLUMNS),
        ("scalar", np.float32),  # a factor, an epsilon or an immediate operand
        ("spare0", np.int32),
        ("spare1", np.int32),
        ("address", np.int32, SLOTS),
        # An address's strides in all the loops around the call, ORed together. It is 0 if the address never
        # advances, and otherwise shows what alignment the address keeps.
        ("stride_bits", np.int32, SLOTS),
        ("cycles", np.int32),
    ]
)
Calls = Array

Reader = Callable[[Ints, Ints, Ints], Bytes]
"""Takes tiles, addresses and sizes, and gives those bytes of the program's constants, end to end."""


def column(calls: Calls, name: str) -> Ints:
    """A column of the table, in integers that products of sizes cannot overflow."""
    return calls[name].astype(np.int64)


@dataclass(frozen=True)
class Access:
    """Bytes that calls read or write through one address: `run` bytes at each point of `loops`."""

    slot: int
    writes: bool
    run: Ints | int
    loops: tuple[tuple[Ints, Ints], ...] = ()  # at most two of (count, stride in bytes)
    offset: Ints | int = 0
    call: Ints | None = None  # the call that each entry belongs to, unless there is one entry for each


class Pieces(NamedTuple):
    """What each tile holds of one operand. The arrays have an entry for each tile that makes calls.

    A tensor has four axes: layer, batch, row and column. A tile holds a box of it, stored as a plane of
    rows × columns for each item of the batch, or only a slice of each such plane.
    """

    tile: Ints
    size: Ints  # elements in all, with padding
    items: Ints
    rows: Ints
    columns: Ints
    first_row: Ints  # the number of the tile's first row in the whole tensor
    start: Ints  # where the tile's slice of a plane starts, in elements
    length: Ints  # of that slice
    pitch: Ints  # elements from one plane to the next
    shape: tuple[int, ...]  # of the whole tensor
    column_parts: int  # into how many parts its rows are cut
    panel: int  # the columns in a panel, or 0 for row-major order
