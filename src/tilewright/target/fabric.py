"""How long words take to cross the IPU21's exchange, as worked out by osmarks/ipu-stack.

A transfer of n words that starts at S leaves during [S, S+n). Its receiver switches to the sender
at M = S + `switch_delay`, and the words land during [L, L+n), where L = M + `landing_delay`.
"""

import numpy as np

from tilewright.arrays import Array, Ints

TILES, ADDRESSES = 1472, 2**20
"""As far as its routes and its rows' instructions reach."""
SLOWEST_ROUTE = 165
"""Cycles from S to L."""
MOST_TILES = 16384
"""Of any chip."""

_BLOCK, _ROW_IN_BLOCK = np.arange(TILES) // 46, np.arange(TILES) // 2 % 23

# Where each logical tile lies on the die.
_ROW = np.where(_BLOCK % 2 == 0, _ROW_IN_BLOCK, 22 - _ROW_IN_BLOCK)
_HALF = _BLOCK // 16
_DEPTH = np.minimum(_BLOCK // 2, 15 - _BLOCK // 2)
_LANE = _BLOCK % 2 + 2 * (np.arange(TILES) % 2)

_ENTRY = np.array([[1, 5, 2, 4], [5, 1, 4, 2]])[_HALF, _LANE]
_EXIT = (_HALF + _LANE) % 2


PHYSICAL_ID: Ints = 64 * _ROW + 4 * (_BLOCK // 2) + _LANE


def physical_ids(tiles: int = MOST_TILES) -> Ints:
    """For at least a whole IPU21. A tile beyond those has no place on the die, and goes by its number."""
    return np.concatenate([PHYSICAL_ID, np.arange(TILES, tiles)])


def crossing(source: Array, destination: Array) -> Ints:
    """The signed distance along the fabric, which is never 0. A lone receiver is sent to by its sign."""
    distance: Ints = 6 * (_DEPTH[destination] - _DEPTH[source] - _EXIT[source]) + _ENTRY[destination]
    return distance


def _delay_within_a_row(source: Array, destination: Array) -> Ints:
    half = _HALF[destination]
    across = np.abs(crossing(source, destination)) + (5 - 2 * half) * (_DEPTH[source] - _DEPTH[destination])
    delay: Ints = across + 16 * _HALF[source] * (1 - half) - 29
    return delay


# That part depends only on the two tiles' columns, so it is a table. A physical id is 64 × row + column.
_TILE_OF_COLUMN = np.unique(PHYSICAL_ID % 64, return_index=True)[1]
_DELAYS = _delay_within_a_row(_TILE_OF_COLUMN[:, None], _TILE_OF_COLUMN).reshape(-1)


def switch_delay(source: Array, destination: Array) -> Ints:
    """M - S. It is negative where the receiver must switch before the sender starts."""
    sender, receiver = PHYSICAL_ID.take(source), PHYSICAL_ID.take(destination)
    delay: Ints = _DELAYS.take((sender & 63) << 6 | receiver & 63) + 2 * ((sender >> 6) - (receiver >> 6))
    return delay


def landing_delay(destination: Array) -> Ints:
    """L - M."""
    delay: Ints = 52 + 2 * _ROW.take(destination)
    return delay
