"""The host's side of a read: it answers from the Program's image."""

import numpy as np

from tilewright.arrays import Bytes, Ints
from tilewright.kernels.indexing import LookUp
from tilewright.program import Executable, Iteration
from tilewright.program.host_reads import HostRead


def answer(memory: Bytes, program: Executable, read: HostRead, iteration: Iteration) -> Ints:
    """Carry out a read. Return the positions that lie outside its table, whose rows are zeros."""
    base = program.target.memory.start
    offsets = read.offsets_in(iteration).tolist()
    pieces = read.received[["tile", "address", "size"]].tolist()
    strays = [np.zeros(0, np.int64)]
    for number, (tile, address, size) in enumerate(pieces):
        landing = memory[tile, address - base :][:size]
        source = program.image[offsets[number] :]
        if read.table is None:
            landing[:] = source[:size]
            continue
        sent = read.sent[number]
        positions = memory[tile, sent["address"] - base :][: sent["size"]].view(np.int32).astype(np.int64)
        inside = (positions >= 0) & (positions < read.table.rows)
        rows = landing.reshape(len(positions), -1)
        rows[:] = 0
        rows[inside] = source[positions[inside, None] * read.table.pitch + np.arange(rows.shape[1])]
        if offsets[number] == offsets[0]:  # tiles that read later columns have the same positions
            strays.append(positions[~inside])
    return np.concatenate(strays)


def explain_strays(read: HostRead, strays: Ints) -> str:
    """What a look-up on the chip would say of the same positions."""
    assert read.table
    return f"{LookUp.DOES} position {strays[0]} of an axis of size {read.table.rows:,}, {LookUp.OUTSIDE}"
