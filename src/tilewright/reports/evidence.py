"""How much of a Program's time rests on what a card is known to have done."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tilewright.arrays import Bools, Ints
from tilewright.program import Batch, Executable, Phase
from tilewright.program.timeline import critical_runs
from tilewright.target import Target
from tilewright.validation.measurements import listed, published

# The most that is known to have run on a C600, from the notes and tests of osmarks/ipu-stack.
LONGEST_OWN_MULTICAST = 512  # words
WIDEST_MULTICAST = 91  # tiles
SHORT_RECEIVE, LONGEST_BURST = 8, 16  # words, and receives. Only four in a row are known to work


def compute_shares(program: Executable, compute_cycles: int) -> dict[str, float]:
    """The shares of the critical path's compute in calls of timed sizes, and in kernels with assembly."""
    timed = without_code = 0
    for (_, step), runs in zip(program.supersteps(), critical_runs(program), strict=True):
        for batch in step.batches:
            cycles = runs[batch.calls["tile"]] * batch.calls["cycles"]
            timed += int(cycles[_has_timed_sizes(batch, program.target)].sum())
            if not batch.kernel.routine.code_bytes:
                without_code += int(cycles.sum())
    return {
        "within_timed_sizes": timed / max(compute_cycles, 1),
        "machine_code_share": (compute_cycles - without_code) / max(compute_cycles, 1),
    }


@cache
def timed_ranges() -> dict[str, dict[str, tuple[int, int]]]:
    """For each name in the price list that was timed, the least and the greatest of each of its sizes."""
    ranges: dict[str, dict[str, tuple[int, int]]] = {}
    for call in listed(published().calls):
        known = ranges.setdefault(call.kernel, {})
        for name, size in call.sizes.items():
            least, greatest = known.get(name, (size, size))
            known[name] = min(least, size), max(greatest, size)
    return ranges


def _has_timed_sizes(batch: Batch, target: Target) -> Bools:
    labels = batch.kernel.labels(batch.calls, target.memory)
    timed = np.zeros(len(labels), bool)
    for label in timed_ranges().keys() & set(labels):
        within = np.array(labels) == label
        for name, (least, greatest) in timed_ranges()[label].items():
            within &= (batch.calls[name] >= least) & (batch.calls[name] <= greatest)
        timed |= within
    return timed


def untried_exchanges(program: Executable) -> list[dict[str, object]]:
    """Each pattern that is not known to have run on a card, with the share of exchange time that has it."""
    total, cycles = 0, dict.fromkeys(PATTERNS, 0)
    for site, step in program.supersteps():
        if phase := step.exchange:
            length = site.runs * int(phase.row_ends(program.target).max())
            total += length
            for pattern, is_in in PATTERNS.items():
                if is_in(phase, program.target):
                    cycles[pattern] += length
    return [{"pattern": pattern, "share": part / total} for pattern, part in cycles.items() if part]


def _has_long_own_multicast(phase: Phase, _: Target) -> bool:
    own = phase.transfer[phase.dst_tile == phase.src_tile[phase.transfer]]
    return bool((phase.words[own] > LONGEST_OWN_MULTICAST).any())


def _has_long_burst(phase: Phase, target: Target) -> bool:
    short = phase.words[phase.transfer] <= SHORT_RECEIVE
    # With the tiles' times laid end to end, a receive is gapless if it starts where the one before ends.
    starts: Ints = ((phase.dst_tile.astype(np.int64) << 32) + phase.landings(target))[short]
    ends = starts + phase.durations(target)[phase.transfer[short]]
    gaps = np.flatnonzero(np.sort(starts)[1:] != np.sort(ends)[:-1])
    return bool(np.diff(gaps, prepend=-1, append=len(starts) - 1).max() > LONGEST_BURST)


def _has_wide_multicast(phase: Phase, _: Target) -> bool:
    return bool(np.diff(phase.first_receiver).max(initial=0) > WIDEST_MULTICAST)


PATTERNS: dict[str, Callable[[Phase, Target], bool]] = {
    f"a sender receives its own multicast of over {LONGEST_OWN_MULTICAST} words": _has_long_own_multicast,
    f"a tile has over {LONGEST_BURST} gapless receives of at most {SHORT_RECEIVE} words": _has_long_burst,
    f"a multicast goes to over {WIDEST_MULTICAST} tiles": _has_wide_multicast,
}
