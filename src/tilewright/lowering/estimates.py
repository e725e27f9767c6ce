"""The planner's estimates, by the operations and exchanges of the Program that it led to."""

import math
from collections import defaultdict

import numpy as np

from tilewright.arrays import Array
from tilewright.lowering.schedule import EntrySchedule
from tilewright.planner.plan import EntryPlan, nested
from tilewright.program.provenance import Estimates


def estimates_of(plan: EntryPlan, schedule: EntrySchedule) -> Estimates:
    operations: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for step, counts in nested(plan.steps):
        operations[step.origin.name] += math.prod(counts) * np.array([step.cost.cycles, step.cost.exchange])
    phases = {}
    for site, group in schedule.groups():
        if not group.sends:
            continue
        names = {send.origin.name for send in group.sends}
        costs = {id(send.estimate): send.estimate for send in group.sends}.values()  # each move's once
        traffic, fragments, cycles = np.sum([(x.traffic, x.fragments, x.exchange) for x in costs], axis=0)
        name = names.pop() if len(names) == 1 else "None"
        phases[site.number] = name, round(traffic), round(fragments), round(cycles)
    # Rounding the running sum keeps the operations' estimates adding up to the plan's.
    totals = np.diff(np.cumsum([0, *(total for total, _ in operations.values())]).round()).astype(int)
    rounded = {
        name: (total, min(round(exchange), total))
        for (name, (_, exchange)), total in zip(operations.items(), totals.tolist(), strict=True)
    }
    return Estimates(rounded, phases)
