"""Which superstep each piece of work joins. The planner counts barriers with this, and lowering obeys it.

A superstep is some kernel calls and then, after a barrier, one exchange. Work is added in program order,
and joins the earliest superstep that its buffers allow, so independent moves share a barrier. But nothing
goes back before the latest computation: weights would otherwise all be fetched at the start, and wait in
memory. There are two exceptions, which save barriers. Small work may go further back, since it holds little
memory. And the planner may let a move join an earlier exchange: see `Join`.
"""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Generic, TypeVar

Buffer = TypeVar("Buffer", bound=Hashable)

SMALL_BYTES, LOOK_BACK = 512, 8
"""Work that writes at most this much on a tile may join one of this many supersteps before the latest."""


class Work(Enum):
    COMPUTE = auto()
    COPY = auto()  # a kernel that only moves bytes within a tile
    EXCHANGE = auto()


class Join(Enum):
    """Which exchange a move may join."""

    USUAL = auto()
    EARLY = auto()  # also the one just before the latest computation
    FORWARDING = auto()  # also the one that delivers its source, whose words it then sends on as they land


class SuperstepBuilder(Generic[Buffer]):
    """Numbers the supersteps of a section of a program that has no loop in it, from 0."""

    def __init__(self) -> None:
        self.barriers = 0  # every superstep before this one has an exchange
        self._earliest = 0  # the superstep of the latest computation
        self._readable: dict[Buffer, int] = {}  # the first superstep that may read each buffer
        self._writable: dict[Buffer, int] = {}  # the first that may overwrite it
        self._last_written: dict[Buffer, int] = {}

    def after_writes_to(self, buffers: Sequence[Buffer]) -> int:
        """The first superstep for a step that writes these, so that going back overtakes no earlier write."""
        return min(max((self._readable.get(buffer, 0) for buffer in buffers), default=0), self._earliest)

    def number(
        self,
        work: Work,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        join: Join,
        is_small: bool = False,
    ) -> int:
        """The first superstep that some work could join."""
        look_back = 0
        if is_small:
            look_back = LOOK_BACK
        elif join is Join.EARLY:
            look_back = 1
        number = max(self._earliest - look_back, 0)
        ready = self._last_written if join is Join.FORWARDING and work is Work.EXCHANGE else self._readable
        for buffer in reads:
            number = max(number, ready.get(buffer, 0))
        for buffer in writes:
            number = max(number, self._writable.get(buffer, 0))
        return number

    def add(
        self,
        work: Work,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        not_before: int = 0,
        join: Join = Join.USUAL,
        is_small: bool = False,
    ) -> int:
        """Add some work, and return the number of its superstep."""
        number = max(self.number(work, reads, writes, join, is_small), not_before)
        done = number + 1 if work is Work.EXCHANGE else number
        for buffer in reads:
            self._writable[buffer] = max(self._writable.get(buffer, 0), done)
        for buffer in writes:
            self._readable[buffer] = max(self._readable.get(buffer, 0), done)
            self._last_written[buffer] = max(self._last_written.get(buffer, 0), number)
        self.barriers = max(self.barriers, done)
        if work is Work.COMPUTE:
            self._earliest = max(self._earliest, number)
        return number

    def copy(self) -> "SuperstepBuilder[Buffer]":
        """An independent builder in the same state. It forgets what can no longer delay anything."""
        other: SuperstepBuilder[Buffer] = SuperstepBuilder()
        other.barriers = self.barriers
        other._earliest = self._earliest
        other._readable = self._recent(self._readable)
        other._writable = self._recent(self._writable)
        other._last_written = self._recent(self._last_written)
        return other

    def _recent(self, numbers: dict[Buffer, int]) -> dict[Buffer, int]:
        return {buffer: number for buffer, number in numbers.items() if number >= self._earliest}
