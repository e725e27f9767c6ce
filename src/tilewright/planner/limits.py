"""What a search may spend, and which kernels it may use."""

from dataclasses import dataclass, field
from functools import cached_property

from tilewright.kernels import PUBLISHED, Library
from tilewright.planner.choices import Choices
from tilewright.planner.costs import CostModel
from tilewright.target import Target

OVER_LIMIT_PENALTY = 1000
"""The score for each byte of memory over the limit: enough to choose any plan that keeps to it."""


@dataclass(frozen=True)
class Limits:
    target: Target
    room: int  # bytes on a tile for everything but code and one even copy of the weights and the state
    byte_price: float  # in cycles, of a byte that a tile gives up for good
    effort: int
    spare: float = 0  # bytes of `room` that replicas of weights may take, for each byte of the even copy
    failures: int = 0  # how many earlier plans could not be placed
    fixed: Choices = field(default_factory=Choices)  # what the user chose
    library: Library = PUBLISHED
    forwarding: bool = True  # whether an exchange may send on what it delivers

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.target, self.library, self.byte_price)
