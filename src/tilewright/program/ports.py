"""The host's time for a run's inputs and outputs, which is apart from the run's own cycles.

A tile can read only so much in one transfer, so large inputs take several. Each lands in the host window, and
is then copied to its place. The outputs are priced with the first transfer.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.kernels.copies import COPY
from tilewright.program.program import Executable, Port
from tilewright.target.transfers import HostLoad, host_cycles, host_load


def port_cycles(program: Executable, neighbours: Sequence[Executable] = ()) -> int:
    """The cycles to send the selected entry point its inputs, and to fetch its outputs.

    `neighbours` are the other chips in the same machine, which do the same at the same time.
    """
    target, others = program.target, [_transfers(each) for each in neighbours]
    cycles = 0
    for number, (load, largest_read) in enumerate(_transfers(program)):
        cycles += host_cycles(target, load, [each[number][0] for each in others if number < len(each)])
        if largest_read:
            cycles += int(COPY.on(target, COPY.price(np.array([largest_read])))[0])
    return cycles


def with_ports(program: Executable, inputs: Sequence[Port], outputs: Sequence[Port]) -> Executable:
    """The selected entry point with only some of its ports, so that they can be priced by themselves."""
    entry = replace(program.entry, inputs=tuple(inputs), outputs=tuple(outputs))
    return replace(program, entries=(entry,), selected=0)


def _transfers(program: Executable) -> list[tuple[HostLoad, int]]:
    """Each transfer's load, and the most bytes that one tile reads in it."""
    target, tiles = program.target, np.arange(program.target.tiles)
    to_read, to_write = (_bytes_by_tile(ports, target.tiles) for ports in (program.inputs, program.outputs))
    count = int(ceil_div(to_read, target.host.read_bytes).max())
    if to_write.any():
        count = max(count, 1)
    transfers = []
    for _ in range(count):
        read = np.minimum(to_read, target.host.read_bytes)
        transfers.append((host_load(target, tiles, read, tiles, to_write), int(read.max())))
        to_read = to_read - read
        to_write = np.zeros_like(to_write)
    return transfers


def _bytes_by_tile(ports: Sequence[Port], tiles: int) -> Ints:
    """The bytes of some ports on each tile, with the padding, which the host fills too."""
    sizes = np.zeros(tiles, np.int64)
    for port in ports:
        sizes += np.bincount(port.runs["tile"], port.runs["count"], tiles).astype(np.int64) * port.dtype.bytes
    return sizes
