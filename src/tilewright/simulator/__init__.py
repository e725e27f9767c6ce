"""Running a Program byte for byte."""

from tilewright.simulator.chip import Chip

__all__ = ["Chip"]
