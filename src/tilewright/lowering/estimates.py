"""The planner's estimates, by the operations and exchanges of the Program that it led to."""

from collections import defaultdict

import numpy as np

from tilewright.arrays import Array
from tilewright.lowering.supersteps import Agenda
from tilewright.planner import Plan
from tilewright.program.file import Estimates


def estimates_of(plan: Plan, agenda: Agenda) -> Estimates:
    operations: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for step, runs in plan.runs():
        operations[step.origin.name] += runs * np.array([step.cost.cycles, step.cost.exchange])
    phases = {}
    for number, group in enumerate(agenda.groups()):
        if group.sends:
            names, costs = (
                {send.origin.name for send in group.sends},
                {id(x.estimate): x.estimate for x in group.sends},
            )
            traffic, fragments, cycles = np.sum(
                [(x.traffic, x.fragments, x.exchange) for x in costs.values()], axis=0
            )
            phases[number] = (
                names.pop() if len(names) == 1 else "None",
                round(traffic),
                round(fragments),
                round(cycles),
            )
    return Estimates(
        {name: (round(total), round(part)) for name, (total, part) in operations.items()}, phases
    )
