"""The placer on problems that have only sizes and lifetimes."""

import numpy as np

from tilewright.lowering import packing


def pack(lifetimes, sizes, capacity, rounds=packing.SKYLINE_ROUNDS):
    """Addresses within `capacity`, or None."""
    count, lifetimes, sizes = len(sizes), np.array(lifetimes), np.array(sizes)
    problem = packing.problem(
        lifetimes, [1] * count, [0] * count, [True] * count, [], [], (0, capacity, 0, 1, 1)
    )
    addresses = np.zeros(count, np.int64)
    if not packing.Packer(problem, rounds).pack(0, sizes, np.zeros((0, 2), np.int64), addresses):
        return None
    assert_valid(lifetimes, sizes, addresses)
    assert (addresses + sizes).max() <= capacity
    return addresses


def assert_valid(lifetimes, sizes, addresses):
    together = lifetimes[:, :1] <= lifetimes[:, 1]
    overlapping = addresses[:, None] < addresses + sizes
    assert addresses.min() >= 0
    assert (together & together.T & overlapping & overlapping.T).sum() == len(sizes)


def read_problem(path):
    _, lower, upper, sizes = np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T
    return np.column_stack([lower, upper - 1]), sizes.copy()
