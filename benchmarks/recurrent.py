"""The time to trace and compile an LSTM of 256 steps, beside the same layer with 16.

A first compile also loads PyTorch's exporter and Tilewright's native code. A later one in the same process
is mostly the transfers of the sequence itself, which grow with its length. Both are timed.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

import tilewright as tw
from benchmarks.measure import line, timed

SHORT, LONG, RUNS, REPEATS = 16, 256, 3, 3


def seconds_to_compile(steps):
    """The first time in a process, and the median of some more."""
    layer, example = torch.nn.LSTM(64, 128), torch.zeros(steps, 4, 64)
    first, *later = (
        timed(lambda: tw.compile(layer, (example,), precision="f16"), time.process_time)[1]
        for _ in range(1 + REPEATS)
    )
    return first, statistics.median(later)


def run():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(seconds_to_compile, [SHORT, LONG] * RUNS))
    for column, when in enumerate(("first compile", "again")):
        short, long = (statistics.median(run[column] for run in runs[start::2]) for start in (0, 1))
        beside = f"{long / short:.2f} × {SHORT} steps ({short:.2f} CPU-s)"
        line(f"LSTM(64, 128) of {LONG} steps, {when}", f"{long:.2f} CPU-s", beside)
