"""Running a Program byte for byte."""

from tilewright.simulator.chip import Chip
from tilewright.simulator.device import Device

__all__ = ["Chip", "Device"]
