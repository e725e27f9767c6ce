"""What a search may spend, and what it may assume."""

from dataclasses import dataclass, field

from tilewright.planner.choices import Choices
from tilewright.target import Target

OVERDRAFT = 1000
"""The score for each byte of memory over the limit: enough to choose any plan that keeps it."""


@dataclass(frozen=True)
class Limits:
    target: Target
    room: int  # bytes on a tile for everything but code and one even copy of the weights
    byte_price: float  # in cycles, of a byte that a tile gives up for good
    effort: int
    spare: float = 0  # bytes of `room` that replicas of weights may take, for each byte of the even copy
    failures: int = 0  # plans that could not be placed
    fixed: Choices = field(default_factory=Choices)
    imagined: frozenset[str] | None = frozenset()  # the missing kernels that may be assumed; None is all
