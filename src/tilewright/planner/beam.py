"""The best partial plans after an operation, and a screen for ways that are unlikely to join them."""

import math

from tilewright.planner.choices import Choice
from tilewright.planner.partial import PartialPlan


class Beam:
    """The cheapest plans of those that it is given, no two of which have their values in the same layouts."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.cutoff = math.inf  # the score that a plan must beat to be kept
        self._plans: dict[object, PartialPlan] = {}

    def add(self, plan: PartialPlan) -> None:
        placements = plan.placements()
        rival = self._plans.get(placements)
        if plan.score >= (rival.score if rival else self.cutoff):
            return
        self._plans.pop(placements, None)  # so that ties stay in the order of their arrival
        self._plans[placements] = plan
        if len(self._plans) >= self.width:
            ranked = sorted(self._plans.items(), key=lambda item: item[1].score)[: self.width]
            self._plans = dict(ranked)
            self.cutoff = ranked[-1][1].score

    def plans(self) -> list[PartialPlan]:
        """Best first."""
        return sorted(self._plans.values(), key=lambda plan: plan.score)


class Screen:
    """Guesses whether a way of doing an operation is worth pricing, from a formula and the ways so far.

    It is hopeful, since a formula assumes that operands arrive with no trouble. It expects a new way to beat
    its formula by as much as any has. A way that has been priced from another start is expected to be half
    as far above that as it was then.
    """

    def __init__(self) -> None:
        self.beam = Beam(1)  # the one that is being filled
        self._cheapest: dict[Choice, float] = {}  # the least that each way has added to a score, for one run
        self._best_error = 0.0  # the least by which any has exceeded its formula: 0 or less

    def admits(self, start: PartialPlan, choice: Choice, formula: float) -> bool:
        hoped = formula + self._best_error
        if choice in self._cheapest:
            hoped = (hoped + self._cheapest[choice]) / 2
        return not self._cheapest or start.score + start.scope.runs * hoped < self.beam.cutoff

    def record(self, start: PartialPlan, choice: Choice, formula: float, score: float) -> None:
        """Learn from a way that was priced, and took the score from that of `start` to `score`."""
        added = (score - start.score) / start.scope.runs
        self._cheapest[choice] = min(added, self._cheapest.get(choice, math.inf))
        self._best_error = min(self._best_error, added - formula)
