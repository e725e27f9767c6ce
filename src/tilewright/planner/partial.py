"""The state of the search: a plan for the operations so far, and what it costs.

A `PartialPlan` never changes, so any number of longer plans can share it. A `Builder` makes the next one.

Its *score* is what the search minimises: the cycles, plus charges for code and other things that cycles do
not show, plus a penalty for memory beyond the limit.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from tilewright.graph import Value
from tilewright.graph.chains import bytes_of
from tilewright.graph.ops import Scale
from tilewright.layout import Layout, View
from tilewright.planner.choices import Choice, Key
from tilewright.planner.coalescing import coalesce
from tilewright.planner.constants import Constant, Constants
from tilewright.planner.limits import OVER_LIMIT_PENALTY, Limits
from tilewright.planner.paths import Conversion
from tilewright.planner.plan import Loop, Place, Step, Tensor, Weights
from tilewright.planner.supersteps import SuperstepBuilder

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class History(Generic[Item]):
    """A list that grows without being copied: some items, after those of an earlier history."""

    latest: tuple[Item, ...] = ()
    earlier: "History[Item] | None" = None

    def then(self, *items: Item) -> "History[Item]":
        return History(items, self) if items else self

    def __iter__(self) -> Iterator[Item]:
        groups = []
        history: History[Item] | None = self
        while history:
            groups.append(history.latest)
            history = history.earlier
        return (item for group in reversed(groups) for item in group)


class Binding(NamedTuple):
    """What a value is bound to: a view of a tensor, of weights, or of an input that has no place yet.

    Weights and inputs wait so that their first user can choose their layout.
    """

    source: Tensor | Constant | Value
    view: View


class Copy(NamedTuple):
    """A tensor that resharding made, and that a later operation may share if it could have been kept."""

    tensor: Tensor
    peak_since: float | None  # the most memory that later operations used; None until its own has ended


CopyKey = tuple[Tensor, Conversion, Scale]
"""What a copy was made from, by which conversion, and at which FP8 scale."""


class Residents(NamedTuple):
    """The weights that the chip is loaded with."""

    tensors: Mapping[Weights, tuple[Tensor, ...]]
    inherited: Mapping[Weights, tuple[Tensor, ...]]  # those that earlier entry points placed
    excess: float = 0  # bytes on a tile beyond the one even copy that the limits have set aside
    allowance: float = 0  # bytes that replicas may still take, earned by the weights so far


@dataclass(frozen=True)
class Scope:
    """What holds throughout the block that is being planned."""

    depth: int = 0  # how many loops are around it
    runs: int = 1  # how many times each of its steps runs
    pinned: frozenset[Tensor] = frozenset()  # tensors that take memory whether or not a value is in them
    read_only: frozenset[Tensor] = frozenset()  # those that a later iteration needs unchanged
    fp8_scales: Mapping[Value, Scale] = field(default_factory=dict)  # of values that only FP8 products use


@dataclass(frozen=True, slots=True, eq=False)
class PartialPlan:
    limits: Limits
    constants: Constants = field(default_factory=Constants)
    scope: Scope = field(default_factory=Scope)

    # What has been planned.
    steps: History[Step] = field(default_factory=History)  # of the current block
    decisions: History[tuple[Key, Choice]] = field(default_factory=History)
    definitions: History[tuple[Value, Place]] = field(default_factory=History)
    supersteps: SuperstepBuilder[Tensor] = field(default_factory=SuperstepBuilder)  # only ever copied

    # Where things are.
    values: Mapping[Value, Binding] = field(default_factory=dict)  # those that are live, except constants
    inputs: Mapping[Value, Place] = field(default_factory=dict)  # those that have been given a place
    copies: Mapping[CopyKey, Copy] = field(default_factory=dict)
    residents: Residents = field(default_factory=lambda: Residents({}, {}))
    # Inputs before their first use and outputs after their last are left out of `values`, so that an
    # operation takes no longer to plan in a model that has thousands of them.
    parked: History[tuple[Value, Binding]] = field(default_factory=History)  # such outputs
    parked_bytes: float = 0  # of both

    # What it costs. Bytes are those of the fullest tile, and do not include resident tensors.
    cycles: float = 0
    charges: float = 0
    live_bytes: float = 0
    peak_bytes: float = 0

    @property
    def over_limit(self) -> float:
        """The bytes by which its peak is over the limit."""
        return max(self.peak_bytes + self.residents.excess - self.limits.room, 0)

    @property
    def score(self) -> float:
        return self.cycles + self.charges + OVER_LIMIT_PENALTY * self.over_limit

    @property
    def room(self) -> float:
        """The bytes on a tile that the next operation has for its own tensors."""
        return self.limits.room - self.residents.excess - self.live_bytes

    @property
    def tiles(self) -> int:
        return self.limits.target.tiles

    def find(self, value: Value) -> Binding:
        if value.data is not None:
            return Binding(*self.constants.of(value))
        return self.values[value]

    def placements(self) -> tuple[tuple[Layout, View], ...]:
        """How each live value lies on the chip. Plans that agree in this have the same ways to go on."""
        return tuple((x.layout, view) for x, view in self.values.values() if isinstance(x, Tensor))

    def with_inputs(self, inputs: Collection[Value]) -> "PartialPlan":
        """The plan with some of the model's inputs among its values. They have no place yet."""
        values = {**self.values, **{x: Binding(x, View.identity(x.size)) for x in inputs}}
        size = sum(map(bytes_of, inputs)) / self.tiles
        return replace(self, values=values, parked_bytes=self.parked_bytes - size)

    def without_outputs(self, outputs: Iterable[Value]) -> "PartialPlan":
        """The plan with some outputs parked. One stays if anything else can reach its tensor."""
        values = dict(self.values)
        parked = self.parked
        size = self.parked_bytes
        reachable = [source for source, _ in values.values()] + [copy.tensor for copy in self.copies.values()]
        storages = [x.storage for x in reachable if isinstance(x, Tensor)]
        for value in outputs:
            source = values[value].source
            if (
                isinstance(source, Tensor)
                and not source.storage.contents
                and storages.count(source.storage) == 1
            ):
                parked = parked.then((value, values.pop(value)))
                size += source.storage.layout.largest_piece
        return replace(self, values=values, parked=parked, parked_bytes=size)

    def with_outputs(self) -> "PartialPlan":
        """The plan with every parked output among its values again."""
        return replace(self, values={**self.values, **dict(self.parked)}, parked=History(), parked_bytes=0)

    def enter_block(self, scope: Scope, values: Mapping[Value, Binding]) -> "PartialPlan":
        """The plan at the start of a loop's body or an entry point. It shares no earlier copy or barrier."""
        return replace(
            self, scope=scope, values=values, steps=History(), copies={}, supersteps=SuperstepBuilder()
        )

    def leave_loop(self, outside: "PartialPlan", count: int, homes: Collection[Tensor]) -> "PartialPlan":
        """The plan after a loop, whose body this is. `outside` is the plan that entered it."""
        steps, saved = coalesce(list(self.steps), homes)
        return replace(
            self,
            scope=outside.scope,
            values=outside.values,
            steps=outside.steps.then(Loop(tuple(steps), count)),
            cycles=self.cycles - self.scope.runs * saved,
            copies={},
            supersteps=SuperstepBuilder(),
        )
