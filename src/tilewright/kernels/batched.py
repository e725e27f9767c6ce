"""One operand of many calls as one NumPy array, for kernels that are simplest to write that way."""

import numpy as np

from tilewright.arrays import Array, Bytes, Ints
from tilewright.jit import leaf
from tilewright.kernels.calls import Calls
from tilewright.numerics import DType
from tilewright.numerics.memory import move_bytes


def read(memory: Bytes, calls: Calls, slot: int, sizes: Ints, dtype: DType) -> Array:
    """The `sizes` elements at each call's address, end to end, as they are stored."""
    codes = np.empty(sizes.sum(), dtype.numpy)
    _transfer(memory, calls, slot, sizes * dtype.bytes, codes.view(np.uint8), False)
    return codes


def write(memory: Bytes, calls: Calls, slot: int, sizes: Ints, codes: Array) -> None:
    _transfer(memory, calls, slot, sizes * codes.itemsize, codes.view(np.uint8), True)


def overflows(exact: Array) -> int:
    """How many of these results, computed without wrapping around, an I32 cannot hold."""
    return int(np.count_nonzero((exact < -(2**31)) | (exact >= 2**31)))


@leaf
def _transfer(memory: Bytes, calls: Calls, slot: int, sizes: Ints, flat: Bytes, inward: bool) -> None:
    at = 0
    for i in range(len(calls)):
        tile, address = memory[calls[i].tile], calls[i].address[slot]
        if inward:
            move_bytes(tile, address, flat, at, sizes[i])
        else:
            move_bytes(flat, at, tile, address, sizes[i])
        at += sizes[i]
