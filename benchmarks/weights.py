"""Drawing the built-in models' weights, beside NumPy's own way to draw the same numbers."""

import time

import numpy as np

from benchmarks.measure import line, timed
from tilewright.workloads.normals import fill_normal

COUNT = 50_000_000


def run():
    ours, plain = np.ones(COUNT, np.float32), np.ones(COUNT, np.float32)

    def by_numpy():
        np.random.default_rng([0]).standard_normal(out=plain, dtype=np.float32)
        np.multiply(plain, 0.5, out=plain)

    fill_normal(ours[:9], [0], 0.5)  # warms Numba
    _, seconds = timed(lambda: fill_normal(ours, [0], 0.5), time.process_time)
    _, baseline = timed(by_numpy, time.process_time)
    assert np.array_equal(ours, plain)
    line(f"CPU time for {COUNT:,} normal numbers", f"{seconds:.2f} s", f"NumPy: {baseline:.2f} s")
