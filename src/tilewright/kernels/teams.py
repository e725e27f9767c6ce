"""How rows are divided among the workers: all share some, and the others are solo. See `teams.s`."""

from typing import NamedTuple

import numpy as np

from tilewright.arrays import Bools, Ints, ceil_div
from tilewright.kernels.assembled import WORKERS

_RAGGED = 32
_PLAN_ROWS = 64


class RowCosts(NamedTuple):
    """The cycles that every call takes, that it takes to begin on rows of each kind, and that those take."""

    call: int
    shared_start: int
    shared_row: Ints
    solo_start: int
    solo_wave: Ints  # a row for each worker


class Division(NamedTuple):
    shared: Ints  # rows
    cycles: Ints


def divide(rows: Ints, costs: RowCosts, must_share: Bools | bool = False) -> Division:
    """The faster of two ways: every row solo, or the rows that do not fill a wave shared.

    Rows that are too long for one worker's loop `must_share`. A tile has room for fewer than 32 of those.
    """
    shared = np.where(must_share, rows, rows % WORKERS)
    waves = (rows - shared) // WORKERS
    mixed = costs.shared_start + shared * costs.shared_row
    mixed = mixed + np.where(waves > 0, costs.solo_start + waves * costs.solo_wave, 0)
    solo = costs.solo_start + ceil_div(rows, WORKERS) * costs.solo_wave
    shares = (shared > 0) & ((mixed < solo) | must_share)
    return Division(np.where(shares, shared, 0), costs.call + np.where(shares, mixed, solo))


def plan(rows: Ints, shared: Ints | int, ragged: Bools | bool = False) -> Ints:
    """The argument that tells the code how the rows are divided."""
    return _PLAN_ROWS * rows + np.where(ragged, _RAGGED, shared)
