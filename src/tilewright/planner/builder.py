"""What a strategy works with: a `Request` to plan an operation, and a `Builder` for each way of doing it.

A builder starts from a partial plan, and prices each step as it is added. `finish` gives the next partial
plan, and the one that it started from is never changed.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tilewright.arrays import Ints
from tilewright.graph import Node, Origin, Value
from tilewright.kernels import Evidence, Kernel
from tilewright.layout import Layout, View
from tilewright.layout.route import Staging
from tilewright.planner.beam import Screen
from tilewright.planner.choices import OPEN, Choice, Key
from tilewright.planner.costs import LATENCY
from tilewright.planner.limits import OVER_LIMIT_PENALTY
from tilewright.planner.partial import Binding, Copy, CopyKey, PartialPlan
from tilewright.planner.plan import Action, Compute, Cost, Move, OffChipStep, Place, Tensor
from tilewright.planner.supersteps import Join, SuperstepBuilder, Work
from tilewright.program.off_chip import Peer

DERIVED_MARGIN = 0.02
"""A price that is only derived counts as this much dearer, so a near tie goes to a kernel that was timed."""

EARLY_BYTES = 8192
"""The most that an early move may bring a tile. The memory that it takes while it waits is not counted."""


class Request(NamedTuple):
    """An operation to plan. A strategy answers with a builder for each way of doing it."""

    node: Node  # of a fusion, the last
    start: PartialPlan
    fixed: Choice  # what the user chose
    last_uses: Collection[Value]  # the values that nothing needs after this operation
    screen: Screen  # for a strategy that has more ways than are worth pricing

    def builder(self, **choice: Any) -> "Builder":
        """Begin one way of doing it. `choice` is how a plan file would ask for that way."""
        return Builder(self.start, self.node.origin, Choice(**choice))


class Builder:
    """Adds the steps of one operation to a partial plan."""

    def __init__(self, start: PartialPlan, origin: Origin, choice: Choice = OPEN) -> None:
        self.start = start
        self.limits = start.limits
        self.costs = start.limits.costs
        self.origin = origin
        self.choice = choice
        self.residents = start.residents
        self.copies = dict(start.copies)
        self._values = dict(start.values)
        self._inputs = start.inputs
        self._supersteps = start.supersteps.copy()
        self._steps: list[Action] = []
        self._definitions: list[tuple[Value, Place]] = []
        self._cycles = start.cycles
        self._charges = start.charges

    # Values

    def find(self, value: Value) -> Binding:
        return self.start.find(value) if value.data is not None else self._values[value]

    def define(self, value: Value, tensor: Tensor, view: View | None = None) -> None:
        """Say that a result is in a tensor: as it lies, or as a view of it."""
        place = Place(tensor, view or View.identity(value.size))
        self._values[value] = Binding(*place)
        self._definitions.append((value, place))

    def define_view(self, value: Value, binding: Binding) -> None:
        """Say that a result is only another view of something that exists."""
        self._values[value] = binding

    def has_place(self, model_input: Value) -> bool:
        return model_input in self._inputs

    def place_input(self, value: Value, place: Place) -> None:
        """Have the host write an input there. Values that are views of the input follow it."""
        self._inputs = {**self._inputs, value: place}
        for other, (source, view) in self._values.items():
            if source is value:
                self._values[other] = Binding(place.tensor, place.view.then(view))

    def can_overwrite(self, tensor: Tensor, last_uses: Collection[Value]) -> bool:
        """Whether nothing will need what a tensor holds now, once `last_uses` are dead."""
        storage = tensor.storage
        if storage in self.start.scope.read_only or (storage.contents and not storage.mutable):
            return False
        staying = (source for value, (source, _) in self._values.items() if value not in last_uses)
        return not any(isinstance(source, Tensor) and source.storage is storage for source in staying)

    # Steps

    def tensor(self, layout: Layout) -> Tensor:
        return Tensor(layout, self.origin)

    def compute(
        self,
        kernel: Kernel,
        operands: Sequence[Tensor],
        layouts: Sequence[Layout],
        scalar: float | tuple[float, ...] = 0,
        has_plain_sums: bool = False,
    ) -> list[Tensor]:
        """Run the library's kernel for a job, and return its results, which are new tensors in `layouts`.

        `scalar` may have an entry for each iteration of the innermost loop.
        """
        results = [self.tensor(layout) for layout in layouts]
        self._compute(kernel, operands, results, scalar, has_plain_sums)
        return results

    def compute_in_place(self, kernel: Kernel, operands: Sequence[Tensor], scalar: float = 0) -> Tensor:
        """Run a kernel whose result takes the bytes of its first operand. See `can_overwrite`."""
        storage = operands[0].storage
        result = Tensor(operands[0].layout, self.origin, alias=operands[0])
        self._compute(kernel, operands, [result], scalar)
        self.copies = {
            key: copy
            for key, copy in self.copies.items()
            if storage not in (key[0].storage, copy.tensor.storage)
        }
        return result

    def move(self, source: Tensor, view: View, target: Tensor, partial: bool = False) -> Tensor:
        """Fill `target` with a view of `source`, by the cheapest staging, and return it."""
        staging, cost = self.cheapest_move(source.layout, view, target.layout, partial, source.advances)
        join = self._join(source, view, target, staging, cost)
        cost = self._with_barrier(source, target, cost, join)
        self._add(Move(source, view, target, staging, self.origin, cost, partial, join=join))
        return target

    def at_fixed_address(self, tensor: Tensor) -> Tensor:
        """The tensor, or a copy of it if its address advances with a loop. A packet's address cannot."""
        if not tensor.advances:
            return tensor
        return self.move(tensor, View.identity(tensor.layout.size), self.tensor(tensor.layout))

    def gather_partials(self, source: Tensor, layout: Layout) -> Tensor:
        """Bring each owner in `layout` its slice of the partial sums that other tiles hold."""
        target, view = self.tensor(layout), View.identity(source.layout.size)
        cost = self._with_barrier(source, target, self.costs.partials(source.layout, layout))
        self._add(Move(source, view, target, Staging.NONE, self.origin, cost, gathers_partials=True))
        return target

    def transfer_off_chip(
        self, peer: Peer, sent: Sequence[Tensor], layouts: Sequence[Layout], code_bytes: Ints
    ) -> list[Tensor]:
        """Offer some tensors to a peer, and return those that it fills, which are new and in `layouts`.

        The cost is the barrier's. No choice on this chip changes the time that the transfer itself takes.
        """
        received = [self.tensor(layout) for layout in layouts]
        cost = Cost(exchange=self.limits.target.barrier, code=float(code_bytes.max()))
        self.add_transfer(OffChipStep(peer, tuple(sent), tuple(received), code_bytes, self.origin, cost))
        return received

    def add_transfer(self, step: OffChipStep) -> None:
        """Add a transfer with the outside, which no other work passes."""
        self._add(step)
        self._supersteps = SuperstepBuilder()

    def _compute(
        self,
        job: Kernel,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        scalar: float | tuple[float, ...],
        has_plain_sums: bool = False,
    ) -> None:
        kernel = self.limits.library.select(job)
        cost = self.costs.compute(job, tuple(x.layout for x in (*operands, *results)))
        scalars = scalar if isinstance(scalar, tuple) else (scalar,)
        if len(set(scalars)) == 1:
            scalars = scalars[:1]
        self._supersteps.add(Work.COMPUTE, [x.storage for x in operands], [x.storage for x in results])
        self._add(
            Compute(kernel, tuple(operands), tuple(results), scalars, self.origin, cost, None, has_plain_sums)
        )
        if kernel.evidence is Evidence.DERIVED:
            self.charge(DERIVED_MARGIN * self.start.scope.runs * cost.compute)

    def _join(self, source: Tensor, view: View, target: Tensor, staging: Staging, cost: Cost) -> Join:
        """How a move that would open an exchange may join an earlier one instead."""
        ends = ([source.storage], [target.storage])
        barriers = self._supersteps.barriers
        if not cost.exchange or self._supersteps.number(Work.EXCHANGE, *ends, Join.USUAL) < barriers:
            return Join.USUAL
        # A relay multicasts whole slices that have just arrived, with no copy out of an inbox between.
        before = self._steps[-1] if self._steps else None
        arrives = isinstance(before, Move) and before.target is source and not before.cost.scratch
        relays = arrives and view.is_identity and target.layout.replicas > 1 and staging is Staging.NONE
        if relays and self.limits.forwarding:
            return Join.FORWARDING
        return Join.EARLY if target.layout.largest_piece + cost.scratch <= EARLY_BYTES else Join.USUAL

    def _with_barrier(self, source: Tensor, target: Tensor, cost: Cost, join: Join = Join.USUAL) -> Cost:
        """A move pays for a barrier if it opens an exchange. One that runs beside another's saves latency."""
        barriers = self._supersteps.barriers
        work = Work.EXCHANGE if cost.exchange else Work.COPY
        self._supersteps.add(work, [source.storage], [target.storage], join=join)
        if self._supersteps.barriers > barriers:
            return cost._replace(exchange=cost.exchange + self.limits.target.barrier)
        if cost.exchange and join is not Join.FORWARDING:
            return cost._replace(exchange=cost.exchange - LATENCY)
        return cost

    def _add(self, step: Action) -> None:
        runs = self.start.scope.runs
        self._steps.append(step)
        self._cycles += runs * step.cost.cycles
        self.charge(runs * self.limits.byte_price * step.cost.code)

    # Costs

    @property
    def room(self) -> float:
        """The bytes on a tile that this operation has for its own tensors."""
        return self.limits.room - self.residents.excess - self.start.live_bytes

    @property
    def score_bound(self) -> float:
        """A lower bound on the finished plan's score. It leaves out any penalty for this step's memory."""
        return self._cycles + self._charges + OVER_LIMIT_PENALTY * self.start.over_limit

    def charge(self, cycles: float) -> None:
        """Add to the score, for something that takes no time."""
        self._charges += cycles

    def cheapest_move(
        self, source: Layout, view: View, target: Layout, partial: bool = False, advances: bool = False
    ) -> tuple[Staging, Cost]:
        """The best staging whose outbox and inbox fit."""
        ways = self.costs.move(source, view, target, partial, advances)
        if len(ways) == 1:
            return Staging.NONE, ways[Staging.NONE]
        room = max(self.room - target.largest_piece, 0)
        return min(
            ways.items(),
            key=lambda way: self.costs.price(way[1]) + OVER_LIMIT_PENALTY * max(way[1].scratch - room, 0),
        )

    # The end of the operation

    def finish(self, last_uses: Iterable[Value] = (), key: Key | None = None) -> PartialPlan:
        """Free the values whose last use this was, and make the next partial plan.

        The choice is recorded under `key`. The builder must not be used again.
        """
        start = self.start
        for value in last_uses:
            self._values.pop(value, None)
        sources = {source for source, _ in self._values.values()}
        tensors = {source for source in sources if isinstance(source, Tensor)}
        elsewhere = (
            start.parked_bytes
            + sum(x.size * x.dtype.bytes for x in sources if isinstance(x, Value)) / start.tiles
        )
        live = {tensor.storage for tensor in tensors} | start.scope.pinned
        peak = elsewhere + _peak_bytes(self._steps, live)
        decided = [(key, self.choice)] if key and self.choice != OPEN else []
        return PartialPlan(
            self.limits,
            start.constants,
            start.scope,
            steps=start.steps.then(*self._steps),
            decisions=start.decisions.then(*decided),
            definitions=start.definitions.then(*self._definitions),
            supersteps=self._supersteps,
            values=self._values,
            inputs=self._inputs,
            copies=dict(self._copies_of(tensors, peak)),
            residents=self.residents,
            parked=start.parked,
            parked_bytes=start.parked_bytes,
            cycles=self._cycles,
            charges=self._charges,
            live_bytes=elsewhere + _bytes(live),
            peak_bytes=max(start.peak_bytes, peak),
        )

    def _copies_of(self, live: set[Tensor], peak: float) -> Iterator[tuple[CopyKey, Copy]]:
        """The copies that may yet be wanted: those of live tensors, and copies of those copies."""
        wanted = set(live)
        for key, (tensor, peak_since) in self.copies.items():  # a copy comes after its original
            if key[0] in wanted:
                wanted.add(tensor)
                yield key, Copy(tensor, 0 if peak_since is None else max(peak_since, peak))


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.layout.largest_piece for tensor in tensors if not tensor.contents)


def _peak_bytes(steps: Sequence[Action], live_after: set[Tensor]) -> float:
    """The most memory that is in use during some steps. It follows the live tensors from the end back."""
    live = set(live_after)
    peak: float = _bytes(live)
    for is_move, run in groupby(reversed(steps), lambda step: isinstance(step, Move)):
        # Moves in a row may share an exchange, and then all their tensors are live together.
        for group in [list(run)] if is_move else [[step] for step in run]:
            live |= {x.storage for step in group for x in (*step.operands, *step.results)}
            peak = max(peak, _bytes(live) + sum(step.cost.scratch for step in group))
            live -= {x for step in group for x in step.results}
    return peak
