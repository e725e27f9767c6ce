"""The name of today's prices.

A program stores the cycles of every call, and the name of the price list that they came from. The checker
holds a program to today's prices only if that is today's name, so correcting a price breaks no saved file.
The name is a digest of the prices themselves, so nobody has to remember to change it.
"""

import hashlib
from functools import cache

import numpy as np

from tilewright.kernels.calls import CALL, SIZE_COLUMNS, SLOTS, Calls
from tilewright.kernels.elementwise import SAVED_BY_FUSING
from tilewright.kernels.library import KERNELS
from tilewright.kernels.scaled import LOAD_CYCLES
from tilewright.target import load_target

PROBES = 256


@cache
def current_price_list() -> str:
    memory, calls = load_target().memory, _probes()
    digest = hashlib.sha256(repr((SAVED_BY_FUSING, LOAD_CYCLES)).encode())
    for name, kernel in sorted(KERNELS.items()):
        digest.update(name.encode())
        digest.update(kernel.placed_cycles(calls, memory).astype("<i8").tobytes())
    return digest.hexdigest()[:16]


def _probes() -> Calls:
    """Calls with sizes from 1 to 4,096 and addresses all over a tile, which are the same on any computer."""
    stream = hashlib.shake_256(b"probes").digest(4 * PROBES * (len(SIZE_COLUMNS) + SLOTS))
    numbers = np.frombuffer(stream, "<u4").reshape(-1, PROBES).astype(np.int64)
    memory, calls = load_target().memory, np.zeros(PROBES, CALL)
    for name, drawn in zip(SIZE_COLUMNS, numbers, strict=False):
        calls[name] = 1 + (drawn % 4096 >> (drawn >> 12) % 12)
    calls["address"] = memory.start + numbers[-SLOTS:].T % memory.size // 32 * 32
    calls["scalar"] = 1 + np.arange(PROBES) % 2
    return calls
