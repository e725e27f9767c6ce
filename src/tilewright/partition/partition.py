"""A model that has been cut over chips."""

from typing import NamedTuple

from tilewright.graph.module import Module
from tilewright.program.wiring import Wiring


class Partition(NamedTuple):
    """Chip `stage * ranks + rank` has the Module of that number."""

    modules: list[Module]
    wirings: list[Wiring]  # for each of the model's entry points
    ranks: int = 1  # how many chips each stage has

    @property
    def stages(self) -> int:
        return len(self.modules) // self.ranks
