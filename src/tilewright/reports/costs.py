"""What the planner believed, beside what the simulator's timeline shows, for one plan or several.

`mid` and `phases` have the shape of osmarks/ipu-stack's cost report; `simulated` has both again.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.program.timeline import timing
from tilewright.reports.barriers import Barrier, by_chip, simulated_barriers, split
from tilewright.reports.barriers.shares import apportion, shares
from tilewright.target import WORD

Report = dict[str, Any]
Cycles = dict[str, list[int]]
"""For each operation, its cycles in all, and those in exchanges and link phases with their barriers."""


def costs_report(program: Executable, provenance: Provenance) -> Report:
    """The report of one chip's plan."""
    name, estimates = provenance.model, provenance.estimates
    return {
        "mid": {name: {operation: list(cycles) for operation, cycles in estimates.operations.items()}},
        "phases": {name: {str(number): list(phase) for number, phase in estimates.phases.items()}},
        "simulated": {
            "mid": {name: _operations(simulated_barriers(program))},
            "phases": {name: _phases(program)},
        },
        "totals": {name: {"estimated_cycles": provenance.estimated_cycles, "cycles": timing(program).cycles}},
    }


def system_costs_report(
    records: list[Barrier], provenances: Mapping[int, Provenance], summary: Mapping[str, Any]
) -> Report:
    """The report of the critical path through several chips, from their barrier records.

    A chip's estimates count by the share of its time that lies on that path. The planner does not estimate
    link phases, so they have their simulated cycles on both sides. Exchanges are listed only for one chip.
    """
    weights: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for chip, own in by_chip(records).items():
        on_path = split([record for record in records if record.chip == chip])
        share_of_chip = (on_path.cycles - on_path.link) / max(split(own).cycles, 1)
        for operation, cycles in _without_links(provenances[chip], own).items():
            weights[operation] += share_of_chip * cycles
    totals = apportion(
        summary["estimated_cycles"] - summary["link_cycles"], [round(x) for x, _ in weights.values()]
    )
    estimated = {
        operation: [total, min(round(exchange), total)]
        for (operation, (_, exchange)), total in zip(weights.items(), totals, strict=True)
    }
    for share in (share for record in records if record.total.link for share in shares(record)):
        estimated[share.operation] = [x + share.parts.link for x in estimated.get(share.operation, (0, 0))]
    name = summary["model"]
    return {
        "mid": {name: estimated},
        "phases": {name: {}},
        "simulated": {"mid": {name: _operations(records)}, "phases": {name: {}}},
        "totals": {name: {key: summary[key] for key in ("estimated_cycles", "cycles")}},
    }


def _without_links(provenance: Provenance, own: list[Barrier]) -> dict[str, Array]:
    """A chip's estimates without the barriers of its link phases, which are part of the links' cycles."""
    estimates = {name: np.array(cycles) for name, cycles in provenance.estimates.operations.items()}
    links = [record for record in own if record.exchange and record.exchange.peer == "chips"]
    for share in (share for record in links for share in shares(record)):
        if share.operation in estimates:
            estimates[share.operation] = np.maximum(estimates[share.operation] - share.parts.barrier, 0)
    return {name: cycles for name, cycles in estimates.items() if cycles.any()}


def side_by_side(reports: Mapping[str, Report]) -> Report:
    """One report from those of single plans, which are given new names."""

    def joined(*keys: str) -> Report:
        return {name: next(iter(reduce(getitem, keys, report).values())) for name, report in reports.items()}

    return {
        "mid": joined("mid"),
        "phases": joined("phases"),
        "simulated": {"mid": joined("simulated", "mid"), "phases": joined("simulated", "phases")},
        "totals": joined("totals"),
    }


def _operations(records: Iterable[Barrier]) -> Cycles:
    found: Cycles = defaultdict(lambda: [0, 0])
    for share in (share for record in records for share in shares(record)):
        found[share.operation][0] += share.parts.cycles
        found[share.operation][1] += share.parts.cycles - share.parts.compute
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
