"""Who keeps the chip waiting: a record for each superstep, from a Program or from a measured file."""

from typing import Any

import msgspec

from tilewright.program import Executable
from tilewright.reports.barriers.losses import Loss, largest_losses
from tilewright.reports.barriers.records import (
    Barrier,
    Parts,
    along_critical_path,
    by_chip,
    in_time_order,
    split,
)
from tilewright.reports.barriers.simulated import simulated_barriers
from tilewright.reports.barriers.system import system_barriers

__all__ = [
    "Barrier",
    "Loss",
    "Parts",
    "along_critical_path",
    "as_report",
    "barriers_report",
    "by_chip",
    "in_time_order",
    "largest_losses",
    "simulated_barriers",
    "split",
    "system_barriers",
]


def barriers_report(program: Executable) -> list[dict[str, Any]]:
    return as_report(simulated_barriers(program))


def as_report(barriers: list[Barrier]) -> list[dict[str, Any]]:
    """Plain data, the emptiest superstep first."""
    report: list[dict[str, Any]] = msgspec.to_builtins(sorted(barriers, key=lambda x: x.occupancy))
    return report
