"""Which superstep each piece of work joins. The planner counts barriers with this, and lowering obeys it.

A superstep is some kernel calls and then, after a barrier, one exchange. Work is added in program order,
and joins the earliest superstep that its buffers allow, so independent moves share a barrier. But nothing
goes back before the latest computation: weights would otherwise all be fetched at the start, and wait in
memory. Small work is the exception, since it holds little memory and a barrier is most of its time.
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


class SuperstepBuilder(Generic[Buffer]):
    """Numbers the supersteps of a section of a program that has no loop in it, from 0."""

    def __init__(self) -> None:
        self.barriers = 0  # every superstep before this one has an exchange
        self._earliest = 0  # the superstep of the latest computation
        self._readable: dict[Buffer, int] = {}  # the first superstep that may read each buffer
        self._writable: dict[Buffer, int] = {}  # the first that may overwrite it

    def add(
        self,
        work: Work,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        not_before: int = 0,
        is_small: bool = False,
    ) -> int:
        """Add some work, and return the number of its superstep."""
        number = max(self._earliest - LOOK_BACK * is_small, not_before)
        for buffer in reads:
            number = max(number, self._readable.get(buffer, 0))
        for buffer in writes:
            last_write = min(self._readable.get(buffer, 0), self._earliest)
            number = max(number, self._writable.get(buffer, 0), last_write)
        done = number + 1 if work is Work.EXCHANGE else number
        for buffer in reads:
            self._writable[buffer] = max(self._writable.get(buffer, 0), done)
        for buffer in writes:
            self._readable[buffer] = max(self._readable.get(buffer, 0), done)
        self.barriers = max(self.barriers, done)
        if work is Work.COMPUTE:
            self._earliest = max(self._earliest, number)
        return number

    def copy(self) -> "SuperstepBuilder[Buffer]":
        """An independent builder in the same state. It forgets what can no longer delay anything."""
        other: SuperstepBuilder[Buffer] = SuperstepBuilder()
        other.barriers = self.barriers
        other._earliest = self._earliest
        other._readable = {x: number for x, number in self._readable.items() if number > self._earliest}
        other._writable = {x: number for x, number in self._writable.items() if number > self._earliest}
        return other
