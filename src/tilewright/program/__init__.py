"""The last form: what each tile does."""

from tilewright.program.off_chip import OffChip
from tilewright.program.phase import Phase
from tilewright.program.program import BUFFER, Batch, EntryPoint, Executable, Port, Role, Superstep
from tilewright.program.regions import Counts, Iteration, Loop, Site

__all__ = [
    "BUFFER",
    "Batch",
    "Counts",
    "EntryPoint",
    "Executable",
    "Iteration",
    "Loop",
    "OffChip",
    "Phase",
    "Port",
    "Role",
    "Site",
    "Superstep",
]
