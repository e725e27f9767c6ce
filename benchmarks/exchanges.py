"""The scheduler: on a million random transfers, and on ipu-stack's phases where they are at hand."""

import csv
import time

import numpy as np
from support import SHARED, random_phase

from benchmarks.measure import line, timed
from tilewright.arrays import ranks
from tilewright.exchange import lower_bound, schedule
from tilewright.program import Phase
from tilewright.program.phase import no_strides
from tilewright.program.phase_file import read_phase
from tilewright.target import load_target

TARGET = load_target()


def scattered(count):
    """Transfers of 1 to 16 words between random tiles."""
    rng, zeros = np.random.default_rng(0), np.zeros(count)
    destination = np.sort(rng.integers(TARGET.tiles, size=count))
    source = (destination + rng.integers(1, TARGET.tiles, size=count)) % TARGET.tiles
    sent, landing = (
        0x70000 + 4 * rng.integers(4096, size=count),
        0x90000 + 64 * ranks(np.bincount(destination)),
    )
    return Phase(
        source,
        sent,
        no_strides(count),
        rng.integers(1, 17, size=count),
        zeros,
        zeros,
        np.arange(count),
        destination,
        landing,
    )


def run():
    for seed in range(3):  # warms Numba
        schedule(random_phase(seed), TARGET)
    million = scattered(10**6)
    phase, seconds = timed(lambda: schedule(million, TARGET))
    ratio = phase.row_ends(TARGET).max() / lower_bound(phase, TARGET)
    line("a million transfers", f"{seconds:.1f} s", f"{ratio:.2f} × the bound")

    folder = SHARED / "data/exchanges"
    if not folder.exists():
        line("ipu-stack's phases", "skipped", "they are not beside this checkout")
        return
    ours, theirs, seconds, their_seconds = [], [], 0, 0
    for row in csv.DictReader((folder / "index.csv").read_text().splitlines()):
        given = read_phase(folder / f"{row['name']}.npz", timed=False)[0]
        phase, spent = timed(lambda given=given: schedule(given, TARGET), time.process_time)
        floor = lower_bound(phase, TARGET) + 170
        ours.append(phase.row_ends(TARGET).max() / floor)
        theirs.append(int(row["ipu_stack_cycles"]) / floor)
        seconds, their_seconds = seconds + spent, their_seconds + float(row["ipu_stack_cpu_seconds"])
    means = [np.exp(np.log(ratios).mean()) for ratios in (ours, theirs)]
    line(
        f"ipu-stack's {len(ours)} phases: CPU time",
        f"{seconds:.1f} s",
        f"its own, as recorded, is {their_seconds:.1f} s",
    )
    line("cycles / (bound + 170), geometric mean", f"{means[0]:.3f}", f"its own is {means[1]:.3f}")
