"""The shape of an entry point: a tree of loops whose leaves are supersteps, and its program points.

A *superstep* is some batches of kernel calls and then at most one exchange, or one transfer with the outside.
Each of these is an *event*. Program points number the events, each loop's opening and closing, and the start
and the end:

    0      start: the host writes the inputs
    1 2    superstep 0, with a batch and an exchange
    3      repeat 50:
    4          repeat 8:
    5              superstep 1, with a batch
    6          the inner loop closes
    7      the outer loop closes
    8      end: the host reads the outputs

A loop's body is stored and numbered once. So a buffer that is allocated or freed within a loop is so in every
iteration, and one that must outlast the iterations is live from the loop's opening to its closing.

Lowering and the finished Program have the same shape, so this module is the only one that counts points.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar, cast

Counts = tuple[int, ...]
"""How many times each loop around something runs, the outermost first."""
Iteration = tuple[int, ...]
"""The iteration that each of those loops has reached."""


class HasEvents(Protocol):
    @property
    def event_count(self) -> int: ...


Leaf = TypeVar("Leaf")
Other = TypeVar("Other")
Step = TypeVar("Step", bound=HasEvents)


@dataclass(frozen=True, eq=False)
class Loop(Generic[Leaf]):
    count: int
    body: "Region[Leaf]"


Region: TypeAlias = tuple[Leaf | Loop[Leaf], ...]
"""Supersteps and loops, which run one after another."""


def leaves(region: Region[Leaf]) -> Iterator[Leaf]:
    """Each superstep once, in the order that numbers them."""
    for item in region:
        if isinstance(item, Loop):
            yield from leaves(cast(Region[Leaf], item.body))
        else:
            yield item


def map_leaves(region: Region[Leaf], change: Callable[[Leaf], Other]) -> Region[Other]:
    """The same loops, around other supersteps."""
    return tuple(
        Loop(item.count, map_leaves(cast(Region[Leaf], item.body), change))
        if isinstance(item, Loop)
        else change(item)
        for item in region
    )


class LoopSite(NamedTuple):
    """Where a loop is."""

    iterations: int
    opening: int
    closing: int
    body: "tuple[Site | LoopSite, ...]"


class Site(NamedTuple):
    """Where a superstep is."""

    number: int
    points: range  # of its batches, and then of its exchange or its transfer with the outside
    counts: Counts
    section: int  # how many loops have opened or closed before it

    @property
    def runs(self) -> int:
        """How many times it runs in one run of its entry point."""
        return math.prod(self.counts)


class Numbering:
    """The numbers and program points of an entry point's supersteps and loops."""

    def __init__(self, region: Region[Step]) -> None:
        self.sites: list[Site] = []
        self.loops: list[LoopSite] = []  # each after those within it
        self.end = 1  # the last point
        self._section = 0
        self.tree = self._number(region, ())

    def _number(self, region: Region[Step], counts: Counts) -> tuple[Site | LoopSite, ...]:
        numbered: list[Site | LoopSite] = []
        for item in region:
            first = self.end
            if isinstance(item, Loop):
                self._pass_loop_boundary()
                body = self._number(item.body, (*counts, item.count))
                self.loops.append(LoopSite(item.count, first, self.end, body))
                numbered.append(self.loops[-1])
                self._pass_loop_boundary()
            else:
                self.end += item.event_count
                self.sites.append(Site(len(self.sites), range(first, self.end), counts, self._section))
                numbered.append(self.sites[-1])
        return tuple(numbered)

    def _pass_loop_boundary(self) -> None:
        self.end += 1
        self._section += 1

    def loops_around(self, point: int) -> list[LoopSite]:
        """The loops whose bodies have a point, the outermost first."""
        return [loop for loop in reversed(self.loops) if loop.opening < point < loop.closing]

    def runs(self) -> Iterator[tuple[Site, Iteration]]:
        """Each run of a superstep, in the order of time."""
        return _runs(self.tree, ())


def sites_in(tree: Sequence[Site | LoopSite]) -> Iterator[Site]:
    """Each superstep of a part of the tree once."""
    for item in tree:
        yield from [item] if isinstance(item, Site) else sites_in(item.body)


def _runs(tree: Sequence[Site | LoopSite], iteration: Iteration) -> Iterator[tuple[Site, Iteration]]:
    for item in tree:
        if isinstance(item, Site):
            yield item, iteration
        elif item.body:
            for index in range(item.iterations):
                yield from _runs(item.body, (*iteration, index))
