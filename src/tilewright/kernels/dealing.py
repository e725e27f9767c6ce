"""How flat arrays are dealt to the six workers, in groups of a few elements. See `dealing.s`."""

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.kernels.assembled import WORKERS, call_cycles, long_repeat_slots, shares

_TESTING_FOR_A_REST = 8
_JUMPING_TO_A_REST = 17
"""Cycles of the supervisor, in `run_dealt`."""


def deal(size: Ints, lanes: int) -> Ints:
    """The argument that tells each worker its share of `size` elements."""
    return 8 * shares(size // lanes) + size % lanes


def rest_slots(rest: Ints, loads: int) -> Ints:
    """The slots of `load_rest` for some F16 operands, and of `store_rest`."""
    return 3 * (loads + 1) + np.where(rest > 1, loads + 1, 0) + 4 * (rest % 2)


def dealt_cycles(
    arguments: int, size: Ints, lanes: int, fixed: int, group: int, rest: Ints | int, idle: int | None = None
) -> Ints:
    """The price of a kernel that is started by `run_dealt`.

    Between `take_share` and its exit, a worker takes `fixed` slots and a loop with `group` slots for each
    group. If it skips all that when it has no groups, it then takes `idle` slots. The rest takes `rest`
    slots after `take_rest`.
    """

    def share(groups: Ints) -> Ints:
        slots = fixed + long_repeat_slots(groups, group)
        return 7 + (slots if idle is None else np.where(groups > 0, slots, idle))

    groups, left = np.divmod(size, lanes)
    slots, supervisor = share(ceil_div(groups, WORKERS)), np.asarray(_TESTING_FOR_A_REST)
    if left.any():
        last = np.where(left == 1, 17, 16) + rest + share(groups // WORKERS)
        slots = np.where(left > 0, np.maximum(4 + slots, last), slots)
        supervisor = supervisor + np.where(left > 0, _JUMPING_TO_A_REST, 0)
    return call_cycles(arguments, slots) + supervisor
