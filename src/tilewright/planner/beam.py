"""The best partial plans after an operation, and a filter that prunes ways unlikely to join them."""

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
        """Keep a plan if it beats the one with the same layouts or, where there is none, the cutoff."""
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
        """The plans that are kept, best first."""
        return sorted(self._plans.values(), key=lambda plan: plan.score)


class Screen:
    """Prunes the ways of doing one operation, since pricing a way in full is slow.

    A strategy gives a quick `estimate` of what a way adds to the score in one run. The screen turns that into
    an optimistic prediction, and admits the way if the prediction would get it into the beam:

    - The estimate is lowered by the most that any estimate so far has proved too high.
    - If the same way has been priced from another start, the prediction is halfway between that lowered
      estimate and its lowest price.

    This is a heuristic and not a bound, so it may prune the best way.
    """

    def __init__(self) -> None:
        self.beam = Beam(1)  # the search replaces this with the beam that it is filling
        self._cheapest: dict[Choice, float] = {}  # the least that each way has added to a score, for one run
        self._best_error = 0.0  # the lowest price minus estimate so far, and never above 0

    def admits(self, start: PartialPlan, choice: Choice, estimate: float) -> bool:
        """Whether a way is worth pricing from `start`. The first way always is."""
        if not self._cheapest:
            return True
        predicted = estimate + self._best_error
        if choice in self._cheapest:
            predicted = (predicted + self._cheapest[choice]) / 2
        return start.score + start.scope.runs * predicted < self.beam.cutoff

    def record(self, start: PartialPlan, choice: Choice, estimate: float, score: float) -> None:
        """Learn from a way that was priced in full, and raised the score of `start` to `score`."""
        added = (score - start.score) / start.scope.runs
        self._cheapest[choice] = min(added, self._cheapest.get(choice, math.inf))
        self._best_error = min(self._best_error, added - estimate)
