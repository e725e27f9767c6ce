"""Sets of cycles, a bit each. `bits[row]` is one set, and its last word is never marked."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tilewright.arrays import Ints
from tilewright.jit import leaf


@leaf
def is_marked(bits: Ints, row: int, cycle: int) -> bool:
    return bool(bits[row, cycle >> 6] >> (cycle & 63) & 1)


@leaf
def mark(bits: Ints, row: int, start: int, length: int) -> None:
    first, last = start >> 6, (start + length - 1) >> 6
    head, tail = np.int64(-1) << (start & 63), ~(np.int64(-2) << ((start + length - 1) & 63))
    if first == last:
        bits[row, first] |= head & tail
        return
    bits[row, first] |= head
    for word in range(first + 1, last):
        bits[row, word] = -1
    bits[row, last] |= tail


@leaf
def first_gap(bits: Ints, row: int, start: int, length: int) -> int:
    """The first cycle from `start` that begins `length` unmarked ones."""
    words = bits.shape[1]
    while start >> 6 < words:
        word, last = start >> 6, min((start + length - 1) >> 6, words - 1)
        busy = bits[row, word] & np.int64(-1) << (start & 63)
        while not busy and word < last:
            word += 1
            busy = bits[row, word]
        if not busy or (word << 6) + trailing_zeros(busy) >= start + length:
            break
        free = ~bits[row, word] & np.int64(-1) << trailing_zeros(busy)
        while not free:
            word += 1
            free = ~bits[row, word]
        start = (word << 6) + trailing_zeros(free)
    return start


@leaf
def _window(bits: Ints, row: int, start: int) -> int:
    """The 64 cycles from `start`."""
    word, shift = start >> 6, start & 63
    low = bits[row, word] >> shift & ~(np.int64(-2) << (63 - shift))
    return int(low | bits[row, word + 1] << 1 << (63 - shift))


@leaf
def first_common_gap(bits: Ints, row: int, other: int, lag: int, start: int, length: int, limit: int) -> int:
    """The first cycle from which `row`, and `other` `lag` cycles later, both have a gap, or about `limit`.

    It looks at 64 cycles at once, and at no more than the first 32 of the gap.
    """
    length = min(length, 32)
    while start < limit:
        free, run = ~(_window(bits, row, start) | _window(bits, other, start + lag)), 1
        while run < length:  # keep the cycles that begin ever longer runs
            step = min(run, length - run)
            free, run = int(free & free >> step & ~(np.int64(-1) << (64 - step))), run + step
        if free:
            return int(start + trailing_zeros(free))
        start += 65 - length
    return start
