"""A plan in the making: the steps so far, where each live value is, and what it has all cost.

Strategies work on a fork of a draft. They `fetch` operands into the layouts that a kernel needs,
`compute`, and `define` where the results are. `fetch` alone decides how anything gets anywhere.
"""

import copy
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.graph import Origin, Value
from tilewright.kernels import Kernel
from tilewright.kernels.cast import CAST_FP8
from tilewright.layout import Cut, Layout, View
from tilewright.layout.route import Staging
from tilewright.layout.trace import first_replica
from tilewright.native import Array, ceil_div
from tilewright.numerics import DType
from tilewright.planner.estimates import Cost, compute_cost, move_costs
from tilewright.planner.plan import Compute, Contents, Loop, Move, Place, Step, Tensor, Weights
from tilewright.target import Target

SHORTEST_STRETCH = 128
"""Bytes. Dealing a replicated operand more thinly than this costs more in rows than it saves."""

OVERDRAFT = 1000
"""The score for each byte of working memory over the limit: enough to choose any plan that keeps it."""


@dataclass(frozen=True)
class Limits:
    """What a search may spend."""

    target: Target
    working_bytes: int  # on a tile, for the tensors that are live in any one operation
    byte_price: float  # in cycles, of a byte that a tile gives up for good: code, rows or weights
    effort: int


class Held(NamedTuple):
    """Like a `Place`, but the source may still be on the host: weights, or an input not yet placed."""

    source: Tensor | Weights | Value
    view: View


def hold_constant(name: str, data: Array, sliced: bool = False) -> Held:
    layers = [
        View.of_array(layer[...])
        for layer in ([data[i, ...] for i in range(len(data))] if sliced else [data])
    ]
    return Held(Weights(name or "constant", [layer for layer, _ in layers], sliced), layers[0][1])


@dataclass(frozen=True)
class _Trail:
    """Steps as a linked list, which forks share."""

    step: Step
    before: "_Trail | None"


class Draft:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.origin = Origin("input")
        self.held: dict[Value, Held] = {}
        self.inputs: dict[Value, Place] = {}
        self.cycles = 0.0
        self.score = 0.0  # cycles, plus the price of memory
        self._trail: _Trail | None = None
        self._fetched: dict[tuple[Held, Layout, int], Tensor] = {}
        self._working = 0.0

    def fork(self, origin: Origin) -> "Draft":
        """A copy on which to try one way of doing an operation."""
        other = copy.copy(self)
        other.origin, other.held, other.inputs, other._fetched = (
            origin,
            dict(self.held),
            dict(self.inputs),
            {},
        )
        other._working = self.live_bytes
        return other

    def loop_body(self) -> "Draft":
        """A fork with no steps and no cost."""
        body = self.fork(self.origin)
        body._trail, body.cycles, body.score = None, 0, 0
        return body

    def add_loop(self, body: "Draft", count: int) -> None:
        steps = tuple(step for step in body.steps if not isinstance(step, Loop))
        self._trail = _Trail(Loop(steps, count), self._trail)
        self.cycles += count * body.cycles
        self.score += count * body.score

    @property
    def tiles(self) -> int:
        return self.limits.target.tiles

    @property
    def steps(self) -> tuple[Step, ...]:
        steps, trail = [], self._trail
        while trail:
            steps.append(trail.step)
            trail = trail.before
        return tuple(reversed(steps))

    @property
    def live_bytes(self) -> int:
        tensors = {place.tensor.storage for place in self.places()}
        return sum(tensor.layout.largest_piece for tensor in tensors if not tensor.contents)

    def places(self) -> Iterator[Place]:
        """Of the live values that are on the chip."""
        for source, view in map(self.find, self.held):
            if isinstance(source, Tensor):
                yield Place(source, view)

    def find(self, value: Value) -> Held:
        if value.data is not None:
            return hold_constant(value.name, value.data)
        source, view = self.held[value]
        if isinstance(source, Value) and source in self.inputs:
            return Held(self.inputs[source].tensor, self.inputs[source].view.then(view))
        return Held(source, view)

    def define(self, value: Value, tensor: Tensor, view: View | None = None) -> None:
        self.held[value] = Held(tensor, view or View.identity(value.size))

    def spread(self, value: Value, least: int = 64) -> Layout:
        return Layout.spread(value.size, value.dtype, self.tiles, least)

    def tensor(self, layout: Layout) -> Tensor:
        self._occupy(layout.largest_piece)
        return Tensor(layout, self.origin)

    def compute(
        self, kernel: Kernel, operands: Sequence[Tensor], layouts: Sequence[Layout], scalar: float = 0
    ) -> list[Tensor]:
        results = [self.tensor(layout) for layout in layouts]
        cost = compute_cost(kernel, (*(x.layout for x in operands), *layouts), self.limits.target)
        self._add(Compute(kernel, tuple(operands), tuple(results), scalar, self.origin), cost)
        return results

    def move(self, source: Tensor, view: View, target: Tensor, partial: bool = False) -> Tensor:
        """Add a move, with its cheapest staging."""
        staging, cost = self._cheapest(source.layout, view, target.layout, partial, bool(source.stack))
        self._add(
            Move(source, view, target, staging, self.origin, partial), cost, bool(source.storage.contents)
        )
        return target

    def place(self, value: Value) -> Place:
        """Where a value is on the chip. If it is not there yet, its source is spread evenly."""
        return self._on_chip(self.find(value), value.dtype)

    def fetch(self, value: Value, layout: Layout, through: View | None = None, scale: int = 0) -> Tensor:
        """A tensor in `layout` that holds the view `through` of `value`: in FP8, divided by 2^`scale`."""
        source, view = self.find(value)
        key = Held(source, view.then(through) if through else view), layout, scale
        if key not in self._fetched:
            self._fetched[key] = self._fetch(key[0], value.dtype, layout, scale)
        return self._fetched[key]

    def _fetch(self, held: Held, dtype: DType, layout: Layout, scale: int) -> Tensor:
        source, view = held
        compact, whole = self._compact(layout), View.identity(layout.size)
        if isinstance(source, Weights) and not view.repeats and not view.fill:
            return self._bring(self._resident(Contents(source, view, scale), compact), whole, layout)
        if isinstance(source, Value) and view.permutes:
            self.inputs[source] = Place(self._input(source, replace(compact, dtype=dtype)), view.inverse)
            tensor, view = self.inputs[source].tensor, whole
        else:
            tensor, view = self._on_chip(held, dtype)
        if view.fill and layout.padded:  # one move cannot leave both a fill value and zeros
            tensor, view = self._bring(tensor, view, Layout.spread(view.size, dtype, self.tiles)), whole
        if layout.dtype is DType.FP8:  # casting before replicating halves the traffic and the casts
            packed = self._bring(tensor, view, replace(compact, dtype=dtype))
            tensor, view = self.compute(CAST_FP8, [packed], [compact], 2.0**-scale)[0], whole
        elif self._packs_first(tensor.layout, view, compact, layout):
            tensor, view = self._bring(tensor, view, compact), whole
        return self._bring(tensor, view, layout)

    def _on_chip(self, held: Held, dtype: DType) -> Place:
        source, view = held
        if isinstance(source, Tensor):
            return Place(source, view)
        layout = Layout.spread(view.source_size, dtype, self.tiles, SHORTEST_STRETCH // dtype.bytes)
        layout = replace(layout, first_tile=self._salt(source.name) % (self.tiles - layout.last_tile))
        if isinstance(source, Weights):
            return Place(self._resident(Contents(source, View.identity(layout.size), 0), layout), view)
        self.inputs[source] = Place(self._input(source, layout), View.identity(layout.size))
        return Place(self.inputs[source].tensor, view)

    def _input(self, value: Value, layout: Layout) -> Tensor:
        return replace(self.tensor(layout), origin=Origin(value.name))

    def _resident(self, contents: Contents, layout: Layout) -> Tensor:
        self.score += self.limits.byte_price * layout.largest_piece
        origin = Origin(contents.weights.name, self.origin.source)
        if not contents.weights.sliced:
            return Tensor(layout, origin, contents)
        stack = Tensor(replace(layout, layers=Cut(len(contents.weights.layers))), origin, contents)
        return Tensor(layout, origin, stack=stack)

    def _compact(self, layout: Layout) -> Layout:
        """One copy of a layout. A small one is dealt to only some holders, which differ from use to use."""
        if layout.replicas == 1:
            return layout
        planes = layout.batch.largest
        holders = min(
            layout.holders, ceil_div(first_replica(layout).largest_piece // planes, SHORTEST_STRETCH)
        )
        apart = layout.holders // holders
        first_tile = layout.first_tile + self._salt(len(self._fetched)) % apart * layout.holder_stride
        return replace(
            layout.compact, holders=holders, holder_stride=apart * layout.holder_stride, first_tile=first_tile
        )

    def _salt(self, what: object) -> int:
        """A number that differs between small tensors, so that they do not all rest on the same tiles."""
        return zlib.crc32(f"{self.origin.name} {what}".encode())

    def _packs_first(self, source: Layout, view: View, compact: Layout, layout: Layout) -> bool:
        """Whether to put the elements in order once, so that the replicas receive long runs."""
        if compact == layout or (source == compact and view.is_identity):
            return False
        packing = self._price(self._cheapest(source, view, compact)[1])
        spreading = self._price(self._cheapest(compact, View.identity(layout.size), layout)[1])
        return packing + spreading < self._price(self._cheapest(source, view, layout)[1])

    def _bring(self, tensor: Tensor, view: View, layout: Layout) -> Tensor:
        return (
            tensor
            if view.is_identity and tensor.layout == layout
            else self.move(tensor, view, self.tensor(layout))
        )

    def _cheapest(
        self, source: Layout, view: View, target: Layout, partial: bool = False, moving: bool = False
    ) -> tuple[Staging, Cost]:
        costs = move_costs(source, view, target, partial, moving, self.limits.target)
        room = max(self.limits.working_bytes - self._working, 0)
        return min(
            costs.items(), key=lambda item: self._price(item[1]) + OVERDRAFT * max(item[1].scratch - room, 0)
        )

    def _price(self, cost: Cost) -> float:
        barrier = self.limits.target.barrier * bool(cost.exchange)
        return cost.compute + cost.exchange + barrier + self.limits.byte_price * cost.code

    def _add(self, step: Step, cost: Cost, shares_barrier: bool = False) -> None:
        cycles = (
            cost.compute + cost.exchange + self.limits.target.barrier * (cost.exchange and not shares_barrier)
        )
        self._trail = _Trail(step, self._trail)
        self.cycles += cycles
        self.score += cycles + self.limits.byte_price * cost.code
        self._occupy(cost.scratch)
        self._working -= cost.scratch

    def _occupy(self, size: float) -> None:
        self._working += size
        self.score += OVERDRAFT * min(size, max(self._working - self.limits.working_bytes, 0))
