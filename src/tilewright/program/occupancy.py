"""How full the fullest tile gets."""

from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Array, Ints
from tilewright.program.program import Executable, Role


@dataclass(frozen=True)
class Occupancy:
    """Bytes on one tile at the program point, or `moment`, when it is fullest. `live` includes state."""

    tile: int
    moment: int
    reserved: int  # by the runtime, or out of the loader's reach
    code: int  # the whole elements that code and rows take
    constants: int
    live: int

    @property
    def total(self) -> int:
        return self.reserved + self.code + self.constants + self.live


def live_bytes(buffers: Array, tiles: int) -> Ints:
    """The bytes in these buffers that are live, by `[point, tile]`."""
    changes = np.zeros((buffers["last"].max(initial=0) + 2, tiles), np.int64)
    sizes = buffers["size"].astype(np.int64)
    np.add.at(changes, (buffers["first"], buffers["tile"]), sizes)
    np.subtract.at(changes, (buffers["last"] + 1, buffers["tile"]), sizes)
    return changes.cumsum(axis=0)


def fullest_tile(program: Executable) -> Occupancy:
    memory, tiles = program.target.memory, program.target.tiles
    constant = program.buffers["role"] == Role.CONSTANT
    constants = np.bincount(program.buffers["tile"][constant], program.buffers["size"][constant], tiles)
    code = program.code_end - memory.code_start
    live = live_bytes(program.buffers[~constant], tiles)
    moment, tile = map(int, np.unravel_index((live + constants + code).argmax(), live.shape))
    return Occupancy(
        tile, moment, memory.reserved, int(code[tile]), int(constants[tile]), int(live[moment, tile])
    )
