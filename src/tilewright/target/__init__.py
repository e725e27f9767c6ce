"""The chip as data. `c600.toml` has each number with its unit and source; other chips are changes to it."""

from tilewright.target.changes import load_target
from tilewright.target.chip import WORD, Memory, Target

__all__ = ["WORD", "Memory", "Target", "load_target"]
