"""Keep weights that were read from the host, where they would soon be read again.

The search reads weights anew for each use. But the rounds of a tiled chain all use the same weights, and so
may the iterations of a loop. This pass over a finished entry point reads them once before such a loop, and
turns a repeated read into a copy of the first. The search does not count the memory that this takes. So it
is limited, and it is given up if the plan cannot be placed several times over.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilewright.layout import View
from tilewright.layout.route import Staging
from tilewright.planner.limits import Limits
from tilewright.planner.plan import HostReadStep, Loop, Move, Step, Tensor, nested

MOST_KEPT_SHARE = 1 / 8
"""Of a tile's data memory, the most that kept weights may take at any time."""
MOST_FAILURES = 3
"""After this many plans could not be placed, no weights are kept."""


def keep_repeated_reads(steps: Sequence[Step], limits: Limits) -> tuple[Step, ...]:
    if limits.failures >= MOST_FAILURES:
        return tuple(steps)
    return _Keeper(steps, limits).rewrite(steps, depth=0)[0]


def _levels(weights: Tensor) -> tuple[int, ...]:
    """The loops that advance a layer of a stack."""
    return (*_levels(weights.stack), weights.level) if weights.stack else ()


class _Keeper:
    def __init__(self, steps: Sequence[Step], limits: Limits) -> None:
        self._costs = limits.costs
        self._room = MOST_KEPT_SHARE * limits.target.memory.data_bytes
        self._writes = Counter(x.storage for step, _ in nested(steps) for x in step.results)

    def rewrite(self, steps: Sequence[Step], depth: int) -> tuple[tuple[Step, ...], int]:
        """The steps of a block that `depth` loops are around, and the most bytes that it keeps on a tile."""
        found: list[Step] = []
        kept: list[int] = []  # during each step
        for step in steps:
            before: list[Step] = []
            size = 0
            if isinstance(step, Loop):
                before, step, size = self._hoisted(step, depth)
            found += [*before, step]
            kept += [size] * (len(before) + 1)
        return self._without_repeats(found, kept)

    def _can_keep(self, read: HostReadStep) -> bool:
        """Whether it reads whole weights, into a tensor that nothing else writes."""
        return not read.fragments.are_rows and self._writes[read.results[0]] == 1

    def _hoisted(self, loop: Loop, depth: int) -> tuple[list[Step], Loop, int]:
        """The reads that can go before a loop, the loop without them, and the bytes that it then keeps."""
        body, size = self.rewrite(loop.steps, depth + 1)
        before: list[Step] = []
        for step in body:
            if loop.count > 1 and isinstance(step, HostReadStep) and self._can_keep(step):
                piece = step.results[0].layout.largest_piece
                if depth not in _levels(step.operands[0]) and size + piece <= self._room:
                    before.append(step)
                    size += piece
        return before, Loop(tuple(step for step in body if step not in before), loop.count), size

    def _without_repeats(self, steps: list[Step], kept: Sequence[int]) -> tuple[tuple[Step, ...], int]:
        """The steps with repeated reads made copies where there is room, and the most bytes then kept."""
        load = np.array(kept, np.int64)
        latest: dict[object, tuple[int, Tensor]] = {}  # where some weights were last brought, and when
        for now, step in enumerate(steps):
            if not (isinstance(step, HostReadStep) and self._can_keep(step)):
                continue
            (weights,), (result,) = step.operands, step.results
            key, layout = (weights.storage, _levels(weights)), result.layout
            if key in latest:
                then, earlier = latest[key]
                if load[then:now].max() + layout.largest_piece <= self._room:
                    load[then:now] += layout.largest_piece
                    whole = View.identity(layout.size)
                    cost = self._costs.move(layout, whole, layout, False, False)[Staging.NONE]
                    steps[now] = Move(earlier, whole, result, Staging.NONE, step.origin, cost)
            latest[key] = now, result
        return tuple(steps), int(load.max(initial=0))
