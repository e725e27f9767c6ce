"""The steps of a plan in the making, and what they cost in cycles and in a tile's memory.

The score is the cycles, plus a price for code, plus a fine for memory beyond the limit. Steps fall into
supersteps here as they will in lowering, so moves that share a barrier pay for it once.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, Self, TypeVar

from tilewright.graph import Origin
from tilewright.kernels import Evidence, Kernel
from tilewright.layout import Layout, View
from tilewright.layout.route import Staging
from tilewright.planner import missing
from tilewright.planner.estimates import LATENCY, compute_cost, move_costs, partials_cost
from tilewright.planner.limits import OVERDRAFT, Limits
from tilewright.planner.plan import Assumption, Compute, Cost, Loop, Move, Step, Tensor

DOUBT = 0.1
"""A price that is only derived may be off by this share, so a near tie goes to a kernel that was timed."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Trail(Generic[Item]):
    """A linked list, which forks share."""

    last: Item
    before: "Trail[Item] | None"


def unwound(trail: Trail[Item] | None) -> list[Item]:
    items = []
    while trail:
        items.append(trail.last)
        trail = trail.before
    return items[::-1]


class Ledger:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.origin = Origin("input")
        self.runs = 1  # of each step that is added now
        self.cycles = 0.0
        self.kept = 0.0  # bytes that weights take on a tile, beyond one even copy
        self.peak = 0.0  # the most bytes of other tensors on a tile so far
        self.live = 0.0  # those that were there when this operation began
        self._charges = 0.0
        self._steps: Trail[Step] | None = None
        self._recent: tuple[Move | Compute, ...] = ()  # this operation's
        self._latest: Compute | None = None
        self._superstep = self._barriers = 0  # that of the latest kernel; and how many have an exchange
        self._arrivals: dict[Tensor, int] = {}  # the first superstep that may read what is on its way

    @property
    def score(self) -> float:
        return self.cycles + self._charges + OVERDRAFT * max(self.peak + self.kept - self.limits.room, 0)

    @property
    def room(self) -> float:
        """Bytes on a tile for this operation's own tensors."""
        return self.limits.room - self.kept - self.live

    @property
    def tiles(self) -> int:
        return self.limits.target.tiles

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(unwound(self._steps))

    def fork(self, origin: Origin) -> Self:
        """A copy on which to try one way of doing an operation."""
        other = copy.copy(self)
        other.origin, other._arrivals = origin, dict(self._arrivals)
        return other

    def enter_loop(self, count: int) -> Self:
        body = self.fork(self.origin)
        body._steps, body._latest, body.runs = None, None, count
        body._superstep = body._barriers
        return body

    def leave_loop(self, outside: "Ledger") -> None:
        steps = tuple(step for step in self.steps if not isinstance(step, Loop))
        self._steps, self._latest, self.runs = Trail(Loop(steps, self.runs), outside._steps), None, 1
        self._superstep = self._barriers

    def tensor(self, layout: Layout) -> Tensor:
        return Tensor(layout, self.origin)

    def compute(
        self,
        kernel: Kernel,
        operands: Sequence[Tensor],
        layouts: Sequence[Layout],
        scalar: float | tuple[float, ...] = 0,
        assumption: Assumption | None = None,
    ) -> list[Tensor]:
        """`scalar` may have an entry for each iteration of a loop."""
        results, involved = (
            [self.tensor(layout) for layout in layouts],
            (*(x.layout for x in operands), *layouts),
        )
        cost = Cost(assumption.cycles) if assumption else compute_cost(kernel, involved, self.limits.target)
        earlier = self._latest
        if (
            self.limits.imagined != frozenset()
            and not assumption
            and earlier
            and earlier.results[0] in operands
        ):
            assumption = missing.fusion(self.limits, earlier, kernel, involved, cost)
            cost = cost._replace(compute=assumption.cycles - earlier.cost.compute) if assumption else cost
        scalars = scalar if isinstance(scalar, tuple) else (scalar,)
        scalars = scalars if len(set(scalars)) > 1 else scalars[:1]
        self._latest = Compute(
            kernel, tuple(operands), tuple(results), scalars, self.origin, cost, assumption
        )
        self._superstep = max(self._superstep, *(self._arrivals.pop(x.storage, 0) for x in operands))
        self._add(self._latest)
        self._charges += (
            DOUBT * self.runs * cost.compute * (kernel.evidence is Evidence.DERIVED and not assumption)
        )
        return results

    def move(self, source: Tensor, view: View, target: Tensor, partial: bool = False) -> Tensor:
        """Add a move, with its cheapest staging."""
        staging, cost, assumption = self.cheapest_move(
            source.layout, view, target.layout, partial, bool(source.stack)
        )
        cost = self._with_barrier(source, target, cost)
        self._add(Move(source, view, target, staging, self.origin, cost, partial, assumption=assumption))
        return target

    def gather_partials(self, source: Tensor, layout: Layout) -> Tensor:
        target, view = self.tensor(layout), View.identity(source.layout.size)
        cost = self._with_barrier(source, target, partials_cost(source.layout, layout, self.limits.target))
        self._add(Move(source, view, target, Staging.NONE, self.origin, cost, gathers_partials=True))
        return target

    def cheapest_move(
        self, source: Layout, view: View, target: Layout, partial: bool = False, moving: bool = False
    ) -> tuple[Staging, Cost, Assumption | None]:
        ways = []
        for staging, cost in move_costs(source, view, target, partial, moving, self.limits.target).items():
            assumption = missing.pack(self.limits, cost)
            ways.append(
                (staging, cost._replace(compute=assumption.cycles) if assumption else cost, assumption)
            )
        room = max(self.room - target.largest_piece, 0)
        return min(ways, key=lambda way: self.price(way[1]) + OVERDRAFT * max(way[1].scratch - room, 0))

    def price(self, cost: Cost) -> float:
        """Of a step by itself, for comparing it with another."""
        barrier = self.limits.target.barrier * bool(cost.exchange)
        return cost.cycles + barrier + self.limits.byte_price * cost.code

    def keep(self, size: float, price: float) -> None:
        """Give up bytes of a tile for good."""
        self.kept, self._charges = self.kept + size, self._charges + size * price

    def account_for_memory(self, staying: Iterable[Tensor], elsewhere: float) -> float:
        """End an operation, and return its peak. `staying` outlive it, as do `elsewhere` bytes more."""
        live = {tensor.storage for tensor in staying}
        peak = self.live = elsewhere + _bytes(live)
        for steps in _together(self._recent[::-1]):
            live |= {x.storage for step in steps for x in (*step.operands, *step.results)}
            peak = max(peak, elsewhere + _bytes(live) + sum(step.cost.scratch for step in steps))
            live -= {x for step in steps for x in step.results}
        self.peak, self._recent = max(self.peak, peak), ()
        self._arrivals = {x: number for x, number in self._arrivals.items() if number > self._superstep}
        return peak

    def _with_barrier(self, source: Tensor, target: Tensor, cost: Cost) -> Cost:
        number = max(self._superstep, self._arrivals.get(source.storage, 0))
        self._arrivals[target.storage] = max(
            self._arrivals.get(target.storage, 0), number + bool(cost.exchange)
        )
        if not cost.exchange:
            return cost
        shared, self._barriers = number < self._barriers, max(self._barriers, number + 1)
        return cost._replace(exchange=cost.exchange + (-LATENCY if shared else self.limits.target.barrier))

    def _add(self, step: Move | Compute) -> None:
        self._steps, self._recent = Trail(step, self._steps), (*self._recent, step)
        self.cycles += self.runs * step.cost.cycles
        self._charges += self.runs * self.limits.byte_price * step.cost.code


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.layout.largest_piece for tensor in tensors if not tensor.contents)


def _together(steps: Sequence[Move | Compute]) -> Iterator[list[Move | Compute]]:
    """Each kernel by itself, and each run of moves as one, since they may share an exchange."""
    for is_move, run in groupby(steps, lambda step: isinstance(step, Move)):
        listed = list(run)
        yield from [listed] if is_move else ([step] for step in listed)
