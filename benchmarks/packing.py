"""The placer's search on MiniMalloc's hard problems, where they are at hand, beside plain first fit."""

import numpy as np
from packing_problems import assert_valid, read_problem
from support import SHARED

from benchmarks.measure import line, timed
from tilewright.lowering.skyline import tightest

CAPACITY = 2**20
ROUNDS = 5_000


def largest_first(lifetimes, sizes):
    addresses = np.full(len(sizes), -1)
    for i in np.argsort(-sizes, kind="stable"):
        rivals = np.flatnonzero(
            (addresses >= 0) & (lifetimes[:, 0] <= lifetimes[i, 1]) & (lifetimes[:, 1] >= lifetimes[i, 0])
        )
        lowest = 0
        for start, size in sorted(zip(addresses[rivals], sizes[rivals], strict=True)):
            lowest = max(lowest, start + size) if start < lowest + sizes[i] else lowest
        addresses[i] = lowest
    return addresses


def run():
    problems = [read_problem(path) for path in sorted((SHARED / "data/packing").glob("*.csv"))]
    if not problems:
        line("MiniMalloc's problems", "skipped", "they are not beside this checkout")
        return
    tightest(*problems[0], CAPACITY, 1)  # warms Numba
    excess, plain, times = [], [], []
    for lifetimes, sizes in problems:
        addresses, seconds = timed(lambda problem=(lifetimes, sizes): tightest(*problem, CAPACITY, ROUNDS))
        assert_valid(lifetimes, sizes, addresses)
        excess.append(max((addresses + sizes).max() / CAPACITY - 1, 0))
        plain.append((largest_first(lifetimes, sizes) + sizes).max() / CAPACITY - 1)
        times.append(seconds)
    line(
        f"mean excess over capacity, {len(problems)} problems",
        f"{np.mean(excess):.1%}",
        f"largest first: {np.mean(plain):.1%}",
    )
    line("longest search", f"{max(times):.1f} s")
