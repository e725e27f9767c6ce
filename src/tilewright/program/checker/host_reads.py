"""The rules for reading weights from the host."""

import numpy as np

from tilewright.errors import CheckError
from tilewright.kernels.indexing import POSITION_BYTES
from tilewright.program.checker.refusal import refuse
from tilewright.program.host_reads import HostRead, HostTable
from tilewright.program.program import ABSENT, Executable
from tilewright.program.regions import Counts
from tilewright.target import WORD
from tilewright.target.system import ALIGNMENT


def check_host_read(program: Executable, read: HostRead, counts: Counts) -> None:
    """Check one read, inside loops that have these `counts`."""
    target, tile = program.target, read.received["tile"]
    address, size = (read.received[name].astype(np.int64) for name in ("address", "size"))
    if not 0 <= read.label < len(program.labels):
        raise CheckError("a read from the host has no operation")
    if read.code_bytes.shape != (target.tiles,) or read.strides.shape != (len(tile), len(counts)):
        raise CheckError("the tables of a read from the host do not have matching shapes")
    refuse((tile < 0) | (tile >= target.tiles), tile, "a read from the host is on no tile of the chip")
    refuse(np.diff(tile, prepend=-1) <= 0, tile, "a tile has two pieces in one read from the host")

    start, end = target.memory.host_window
    refuse((address < start) | (address + size > end), tile, "a read lands outside the host window", address)
    refuse(address % ALIGNMENT != 0, tile, f"a read from the host is not {ALIGNMENT}-byte aligned", address)
    too_long = f"a tile reads nothing, or more than {target.host.read_bytes:,} bytes, from the host at a time"
    refuse((size <= 0) | (size > target.host.read_bytes), tile, too_long)

    if read.table:
        _check_positions(read, read.table)
    elif len(read.sent):
        raise CheckError("a read from the host sends positions, but has no table")
    short = read.code_bytes < read.fragments.code_bytes(target)
    refuse(short, np.arange(target.tiles), "the code has no room for the packets of a read from the host")
    _check_sources(program, read, counts)


def _check_positions(read: HostRead, table: HostTable) -> None:
    tile, sizes = read.received["tile"], read.sent["size"]
    if not np.array_equal(read.sent["tile"], tile):
        raise CheckError("the tiles that read rows from the host are not those that send positions")
    if not (0 < table.rows < 2**31 and 0 < table.pitch < 2**31):
        raise CheckError("a table on the host has an impossible size")
    broken = (sizes <= 0) | (sizes % POSITION_BYTES != 0) | (read.sent["address"] % WORD != 0)
    refuse(broken, tile, "the positions that a tile sends to the host are not whole words")
    unaligned = read.received["size"] % (sizes.astype(np.int64) // POSITION_BYTES * ALIGNMENT) != 0
    refuse(unaligned, tile, f"a row that is read from the host is not {ALIGNMENT}-byte aligned")


def _check_sources(program: Executable, read: HostRead, counts: Counts) -> None:
    """In every iteration and at every position, a read stays within the image, unless it has no weights."""
    first = read.received["offset"]
    last = first + read.strides.astype(float) @ (np.array(counts, float) - 1)  # a float cannot overflow
    if read.table:
        last += (read.table.rows - 1.0) * read.table.pitch
    outside = (
        (first < 0) | (read.strides < 0).any(axis=1) | (last + read.fragments.sizes > len(program.image))
    )
    refuse(outside & (first != ABSENT), read.received["tile"], "a read from the host is not in the image")
