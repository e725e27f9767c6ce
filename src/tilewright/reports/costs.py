"""What the planner believed, beside what the simulator's timeline shows, for one plan or several.

`mid` and `phases` have the shape of osmarks/ipu-stack's cost report; `simulated` has both again.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.program.timeline import timing
from tilewright.reports.barriers.shares import shares
from tilewright.reports.barriers.simulated import simulated_barriers
from tilewright.target import WORD


def costs_report(plans: Mapping[str, tuple[Executable, Provenance]]) -> dict[str, Any]:
    report: dict[str, Any] = {"mid": {}, "phases": {}, "simulated": {"mid": {}, "phases": {}}, "totals": {}}
    for name, (program, provenance) in plans.items():
        estimates = provenance.estimates
        report["mid"][name] = {operation: list(cycles) for operation, cycles in estimates.operations.items()}
        report["phases"][name] = {str(number): list(phase) for number, phase in estimates.phases.items()}
        report["simulated"]["mid"][name] = _operations(program)
        report["simulated"]["phases"][name] = _phases(program)
        report["totals"][name] = {
            "estimated_cycles": provenance.estimated_cycles,
            "cycles": timing(program).cycles,
        }
    return report


def _operations(program: Executable) -> dict[str, list[int]]:
    found: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for share in (share for record in simulated_barriers(program) for share in shares(record)):
        exchange = share.parts.exchange + share.parts.barrier
        found[share.operation][0] += share.parts.compute + exchange
        found[share.operation][1] += exchange
    return dict(found)


def _phases(program: Executable) -> dict[str, list[str | int]]:
    found: dict[str, list[str | int]] = {}
    for number, (_, step) in enumerate(program.supersteps()):
        if phase := step.exchange:
            names = {program.labels[label][0] for label in np.unique(phase.label)}
            fragments = max(int(np.bincount(tiles).max()) for tiles in (phase.src_tile, phase.dst_tile))
            cycles = int(phase.row_ends(program.target).max()) + program.target.barrier
            found[str(number)] = [
                names.pop() if len(names) == 1 else "None",
                WORD * phase.traffic(),
                fragments,
                cycles,
            ]
    return found
