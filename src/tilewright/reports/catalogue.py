"""The reports that any Program can give, a saved one too, by name."""

from collections.abc import Callable
from typing import Any

from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.reports.barriers import barriers_report
from tilewright.reports.costs import costs_report
from tilewright.reports.memory import memory_report
from tilewright.reports.staging import staging_report

REPORTS: dict[str, Callable[[Executable, Provenance], Any]] = {
    "barriers": lambda program, _: barriers_report(program),
    "costs": costs_report,
    "memory": lambda program, _: memory_report(program),
    "staging": lambda program, _: staging_report(program),
}
