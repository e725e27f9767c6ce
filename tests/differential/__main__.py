"""Run the programs of some seeds, and count how they end: `python -m differential 0:5000 7123`."""

import argparse
import signal
import sys
import time
from collections import Counter

import jax

from differential.judge import FAILED, OUTCOMES, judge_seed

MOST_SECONDS = 200
"""Of CPU for one program, of which the first may have to compile Tilewright's own code."""


def give_up(*_):
    raise TimeoutError(f"it took over {MOST_SECONDS} s")


def seeds_of(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop) if stop else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seeds_of, help="a seed, or FIRST:STOP")
    ranges = parser.parse_args().seeds
    signal.signal(signal.SIGPROF, give_up)
    counts, elements, unjudged, start = Counter(), 0, 0, time.process_time()
    for seeds in ranges:
        for seed in seeds:
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
            program, outcome, reason, compared, skipped, arrays = judge_seed(seed)
            counts.update([(program.framework, outcome), ("all", outcome)])
            elements, unjudged = elements + compared, unjudged + skipped
            if outcome == FAILED or len(seeds) == 1:
                print(f"seed {seed} ({program.recipe}) {outcome}: {reason}\n{program}\n", flush=True)
            if arrays and len(seeds) == 1:
                print(*(f"{name}:\n{x}" for name, x in arrays.items()), sep="\n")
            if seed % 200 == 0:
                jax.clear_caches()
    print(f"{'':6}", *(f"{outcome:>8}" for outcome in OUTCOMES))
    for row in ("torch", "jax", "onnx", "all"):
        print(f"{row:6}", *(f"{counts[row, outcome]:8,}" for outcome in OUTCOMES))
    print(f"Of {elements:,} elements, {unjudged / max(elements, 1):.1%} could be anything after rounding.")
    print(f"It took {time.process_time() - start:.0f} s of CPU.")
    if counts["all", FAILED]:
        sys.exit("To run one program again: make fuzz SEEDS=SEED")


main()
