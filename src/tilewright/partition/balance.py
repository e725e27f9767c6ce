"""Choose where the stages of a pipeline begin.

Stages are filled greedily up to a limit on their cycles and on their bytes. A range of limits gives a few
dozen cuts, and the best is kept. Since a model's layers repeat, a greedy cut soon repeats too, so most of its
stages are alike and compile once.

Runs of a model without state can follow each other through the pipeline, so its slowest stage counts. A run
of a model with state needs the run before it, so its latency counts.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Ints
from tilewright.partition.estimates import cycles_of, handing_on_cycles
from tilewright.partition.line import Line
from tilewright.target import Target

KIND_CHARGE = 0.02
"""The share by which a cut must be faster, for each more kind of stage that has to be compiled."""
FULLNESS_CHARGE = 0.2
"""The same, for filling a chip. It falls steeply for one that is less full, since that has room to plan."""
BYTE_LIMITS, CYCLE_LIMITS = 32, np.linspace(1, 1.3, 11)
"""How many limits on bytes are tried, and the limits on cycles as multiples of the least possible."""


class Balance(NamedTuple):
    """A cut, with its estimates."""

    starts: tuple[int, ...]  # the gap at which each stage begins
    fullest: int  # bytes of weights and state on a chip
    score: float  # cycles, with the charges


class Balancer:
    def __init__(self, line: Line, target: Target, ranks: int, room: int) -> None:
        """`room` is the bytes that one chip should hold at most."""
        self.line = line
        self.target = target
        self.ranks = ranks
        self.room = room
        self.end = len(line.items)
        cycles = [cycles_of(node, target, ranks) for node in line.items] * line.is_timed
        self._cycles = np.concatenate([[0], np.cumsum(cycles)])
        prices = {size: handing_on_cycles(target, size) for size in set(line.crossing.tolist()) - {0}}
        self._links = np.array([prices.get(size, 0) for size in line.crossing.tolist()])
        kinds: dict[object, int] = {}
        self._kinds = [
            kinds.setdefault((x.op, *(y.type for y in x.operands)), len(kinds)) for x in line.items
        ]
        self._bytes: dict[int, Ints] = {}

        # Narrow gaps, such as those that only the residual stream crosses, are tried by themselves first.
        gaps = line.weight_gaps()
        usual = np.quantile(line.crossing[gaps], 0.25) if len(gaps) else 0
        self._gap_sets = [gaps[line.crossing[gaps] <= 1.05 * usual], gaps]
        self._all_gaps = line.all_gaps()

    @property
    def most_stages(self) -> int:
        return len(self._all_gaps) + 1

    def fewest_stages(self) -> int | None:
        """How many stages it takes to keep every chip within its room, if any number does."""
        starts = self._greedy(self._gap_sets[-1], math.inf, self.room)
        return len(starts) if starts else None

    def best(self, count: int) -> Balance:
        """The best cut that keeps within the room, or else the one that exceeds it least."""
        cuts = {
            self._with_count(starts, count) for gaps in self._gap_sets for starts in self._cuts(gaps, count)
        }
        return min(map(self.judge, sorted(cuts)), key=lambda x: (max(x.fullest, self.room), x.score))

    def judge(self, starts: tuple[int, ...]) -> Balance:
        stages = list(pairwise([*starts, self.end]))
        fullest = max(self._bytes_of(*stage) for stage in stages)
        if self.line.module.state:
            cycles = self._cycles[-1] + self._links[list(starts)].sum()
        else:
            cycles = max(self._cycles_of(*stage) for stage in stages)
        kinds = len({tuple(self._kinds[start:stop]) for start, stop in stages})
        charges = KIND_CHARGE * kinds + FULLNESS_CHARGE * (fullest / self.room) ** 4
        return Balance(starts, fullest, float(cycles) * (1 + charges))

    def _bytes_from(self, start: int) -> Ints:
        if start not in self._bytes:
            self._bytes[start] = np.concatenate([[0], self.line.bytes_from(start) // self.ranks])
        return self._bytes[start]

    def _bytes_of(self, start: int, stop: int) -> int:
        return int(self._bytes_from(start)[stop - start])

    def _cycles_of(self, start: int, stop: int) -> float:
        return float(self._cycles[stop] - self._cycles[start] + self._links[start] + self._links[stop])

    def _cuts(self, gaps: Ints, count: int) -> Iterator[tuple[int, ...]]:
        """Greedy cuts into at most `count` stages."""

        def is_possible(cycles: float, size: float) -> bool:
            return 0 < len(self._greedy(gaps, cycles, size)) <= count

        least_bytes = _least(lambda size: is_possible(math.inf, size), self._bytes_of(0, self.end))
        most_bytes = max(least_bytes, self.room)
        slowest = self._cycles[-1] + 2 * self._links.max()
        least_cycles = _least(lambda cycles: is_possible(cycles, most_bytes), slowest)
        limits = [(math.inf, size) for size in np.linspace(least_bytes, most_bytes, BYTE_LIMITS)]
        limits += [(least_cycles * factor, most_bytes) for factor in CYCLE_LIMITS]
        yield from (self._greedy(gaps, *pair) for pair in limits if is_possible(*pair))

    def _greedy(self, gaps: Ints, most_cycles: float, most_bytes: float) -> tuple[int, ...]:
        """Make each stage as long as the limits allow. The result is empty if one cannot be made."""
        ends, starts = np.append(gaps, self.end), [0]
        while True:
            start = starts[-1]
            later = ends[ends > start]
            cycles = self._cycles[later] - self._cycles[start] + self._links[start] + self._links[later]
            allowed = later[(cycles <= most_cycles) & (self._bytes_from(start)[later - start] <= most_bytes)]
            if not len(allowed):
                return ()
            if allowed[-1] == self.end:
                return tuple(starts)
            starts.append(int(allowed[-1]))

    def _with_count(self, starts: tuple[int, ...], count: int) -> tuple[int, ...]:
        """Halve the slowest stages until there are enough, at the best kind of gap that any stage has."""
        for gaps in (*self._gap_sets, self._all_gaps):
            while len(starts) < count:
                stages = [(a, b) for a, b in pairwise([*starts, self.end]) if len(self._inside(gaps, a, b))]
                if not stages:
                    break
                start, stop = max(stages, key=lambda stage: self._cycles_of(*stage))
                halves = {
                    gap: max(self._cycles_of(start, gap), self._cycles_of(gap, stop))
                    for gap in self._inside(gaps, start, stop).tolist()
                }
                starts = tuple(sorted([*starts, min(halves, key=halves.__getitem__)]))
        return starts

    @staticmethod
    def _inside(gaps: Ints, start: int, stop: int) -> Ints:
        return gaps[np.searchsorted(gaps, start, "right") : np.searchsorted(gaps, stop)]


def _least(is_enough: Callable[[float], bool], plenty: float) -> float:
    """The least limit that is enough, to a thousandth, by bisection."""
    low, high = 0.0, float(plenty) + 1
    while high - low > max(high / 1000, 1):
        middle = (low + high) / 2
        if is_enough(middle):
            high = middle
        else:
            low = middle
    return high
