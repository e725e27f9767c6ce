"""The last form: what each tile does."""

from tilewright.program.phase import Phase
from tilewright.program.program import BUFFER, Batch, Executable, Port, Role, Section, Superstep

__all__ = ["BUFFER", "Batch", "Executable", "Phase", "Port", "Role", "Section", "Superstep"]
