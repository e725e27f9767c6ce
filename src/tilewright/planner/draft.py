"""A plan in the making: a ledger of steps, and where each live value is.

Strategies work on a fork of a draft. They `fetch` operands into the layouts that a kernel needs,
`compute`, and `define` where the results are. `fetch` alone decides how anything gets anywhere. It
remembers the copies that it made, so that a later consumer can share one while there is room to keep it.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

from tilewright.arrays import Array, ceil_div
from tilewright.graph import Origin, Value
from tilewright.graph.ops import Scale
from tilewright.kernels.cast import Cast
from tilewright.layout import Cut, Layout, View
from tilewright.layout.trace import first_replica
from tilewright.numerics import DType
from tilewright.planner import missing
from tilewright.planner.choices import OPEN, Choice, Key
from tilewright.planner.estimates import compute_cost, least_move_cycles
from tilewright.planner.forms import STRETCHES
from tilewright.planner.journeys import Hop, Journey, journeys
from tilewright.planner.ledger import Ledger, Trail
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Assumption, Contents, Place, Tensor, Weights, factors

SHORTEST_STRETCH = 128
"""Bytes. Dealing a replicated operand more thinly than this costs more in rows than it saves."""

REPLICA_PRICE = 0.01
"""In cycles, of a byte of spare memory: enough not to take it for nothing."""

UNSCALED: Scale = (0,)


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


class _Copy(NamedTuple):
    tensor: Tensor
    crowding: float  # the most memory that any operation since has used


class Draft(Ledger):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.held: dict[Value, Held] = {}
        self.inputs: dict[Value, Place] = {}
        self.fixed = OPEN  # what the user chose for this operation
        self.choice = OPEN  # what this draft chose for it
        self.decisions: Trail[tuple[Key, Choice]] | None = None
        self.definitions: Trail[tuple[Value, Place]] | None = None
        self.rounded: dict[Value, Scale] = {}  # values that only FP8 products use; all forks share it
        self._constants: dict[Value, Held] = {}  # likewise shared
        self._copies: dict[tuple[Tensor, Hop, Scale], _Copy] = {}
        self._resident: dict[tuple[Contents, Layout], Tensor] = {}
        self._weights: frozenset[Weights] = frozenset()
        self._allowance = 0.0  # bytes that replicas may still take, earned by the weights so far

    def fork(self, origin: Origin, **choice: object) -> Self:
        other = super().fork(origin)
        other.held, other.inputs, other._copies = dict(self.held), dict(self.inputs), dict(self._copies)
        other.choice = Choice(**choice)  # type: ignore[arg-type]
        return other

    def settle(self, dead: Iterable[Value], also_live: Iterable[Tensor] = ()) -> None:
        """End an operation, after which nothing needs the `dead` values."""
        for value in dead:
            self.held.pop(value, None)
        sources = {source for source, _ in map(self.find, self.held)}
        tensors = {source for source in sources if isinstance(source, Tensor)}
        waiting = sum(x.size * x.dtype.bytes for x in sources if isinstance(x, Value)) / self.tiles
        peak, copies = self.account_for_memory([*tensors, *also_live], waiting), self._copies
        self._copies = {}
        for key, (tensor, crowding) in copies.items():  # a copy comes after what it is a copy of
            if key[0] in tensors:
                tensors.add(tensor)
                self._copies[key] = _Copy(tensor, max(crowding, peak) if crowding >= 0 else 0)

    def forget_copies(self) -> None:
        self._copies = {}

    def places(self) -> Iterator[Place]:
        """Of the live values that are on the chip."""
        for source, view in map(self.find, self.held):
            if isinstance(source, Tensor):
                yield Place(source, view)

    def find(self, value: Value) -> Held:
        if value.data is not None:
            if value not in self._constants:
                self._constants[value] = hold_constant(value.name, value.data)
            return self._constants[value]
        source, view = self.held[value]
        if isinstance(source, Value) and source in self.inputs:
            return Held(self.inputs[source].tensor, self.inputs[source].view.then(view))
        return Held(source, view)

    def define(self, value: Value, tensor: Tensor, view: View | None = None) -> None:
        place = Place(tensor, view or View.identity(value.size))
        self.held[value], self.definitions = Held(*place), Trail((value, place), self.definitions)

    def spread(self, value: Value, least: int = 64) -> Layout:
        return Layout.spread(value.size, value.dtype, self.tiles, least)

    def ownership(self, operands: Sequence[Value], result: Held) -> Choice:
        """Who owns the result of an operation that began with this draft."""
        if not isinstance(result.source, Tensor):
            return OPEN
        layout, sources = result.source.layout, [self.find(x).source for x in operands]
        places = [replace(x.layout, dtype=layout.dtype) for x in sources if isinstance(x, Tensor)]
        even = any(layout == Layout.spread(result.view.size, layout.dtype, self.tiles, n) for n in STRETCHES)
        return Choice(
            owners="operand" if layout in places and not even else "spread", tiles=len(layout.pieces)
        )

    def place(self, value: Value) -> Place:
        """Where a value is on the chip. If it is not there yet, its source is spread evenly."""
        return self._on_chip(self.find(value), value.dtype)

    def allowance(self, weights: Weights, dtype: DType) -> float:
        """The bytes on a tile that replicas of each layer of some weights may take."""
        earned = 0 if weights in self._weights else self.limits.spare * self._even_share(weights, dtype)
        return (self._allowance + earned) / len(weights.layers)

    def fetch(
        self,
        value: Value,
        layout: Layout,
        through: View | None = None,
        scale: Scale = UNSCALED,
        replicated: bool | None = None,
    ) -> Tensor:
        """A tensor in `layout` that holds the view `through` of `value`: in FP8, divided by 2^`scale`.

        Weights rest in that very layout if they are to be `replicated`: by default, if memory allows.
        """
        source, view = self.find(value)
        view, whole = view.then(through) if through else view, View.identity(layout.size)
        compact = _compact(layout, source.name if isinstance(source, Weights | Value) else "")
        if isinstance(source, Weights) and not view.fill:
            if replicated is None:
                extra = layout.largest_piece - view.source_size * layout.dtype.bytes / self.tiles
                replicated = extra <= self.allowance(source, layout.dtype)
            if replicated or not view.repeats:
                resting = self._rest(
                    Contents(source, view, scale), layout if replicated else compact, replicated
                )
                return self._travel(resting, [Hop(whole, layout)] * (resting.layout != layout), scale)
        if isinstance(source, Value) and view.permutes:
            tensor = Tensor(replace(compact, dtype=value.dtype), Origin(source.name))
            self.inputs[source], view = Place(tensor, view.inverse), whole
        else:
            tensor, view = self._on_chip(Held(source, view), value.dtype)
        ways = journeys(tensor.layout, view, layout, compact, self.tiles)
        return self._travel(tensor, self._cheapest(tensor, ways, scale) if len(ways) > 1 else ways[0], scale)

    def _cheapest(self, start: Tensor, ways: Sequence[Journey], scale: Scale) -> Journey:
        """Routing a move is most of a search's time, so a way is left as soon as it cannot win."""
        legs = {way: list(self._legs(start, way, scale)) for way in ways}
        floors = {way: [self._floor(*leg) for leg in legs[way]] for way in ways}
        best, least = ways[0], math.inf
        for way in sorted(ways, key=lambda way: sum(floors[way])):
            fare = sum(floors[way])
            for (layout, hop), floor in zip(legs[way], floors[way], strict=True):
                if fare < least and isinstance(hop.by, View):
                    fare += self.price(self.cheapest_move(layout, hop.by, hop.layout)[1]) - floor
            if fare < least:
                best, least = way, fare
        return best

    def _legs(self, start: Tensor, way: Journey, scale: Scale) -> Iterator[tuple[Layout, Hop]]:
        """The hops that are not free, each with the layout that it starts from."""
        tensor: Tensor | None = start
        layout = start.layout
        for hop in way:
            tensor = self._shared(tensor, hop, scale)
            if not tensor and not _coincide(layout, hop):
                yield layout, hop
            layout = hop.layout

    def _floor(self, source: Layout, hop: Hop) -> float:
        """A kernel's price; or the least that a move can cost, which is to copy or fill its largest piece."""
        if isinstance(hop.by, View):
            return least_move_cycles(hop.by, hop.layout, self.limits.target)
        if imagined := self._imagined(source, hop):
            return imagined.cycles
        return self.price(compute_cost(hop.by, (source, hop.layout), self.limits.target))

    def _shared(self, tensor: Tensor | None, hop: Hop, scale: Scale) -> Tensor | None:
        """What an earlier hop like this made, if there has been room to keep it."""
        copy = (
            self._copies.get((tensor, hop, scale if hop.layout.dtype is DType.FP8 else UNSCALED))
            if tensor
            else None
        )
        fits = copy and copy.crowding + hop.layout.largest_piece + self.kept <= self.limits.room
        return copy.tensor if copy and (fits or copy.crowding <= 0) else None

    def _imagined(self, source: Layout, hop: Hop) -> Assumption | None:
        if not isinstance(hop.by, Cast) or self.limits.imagined == frozenset():
            return None
        real = compute_cost(hop.by, (source, hop.layout), self.limits.target)
        return missing.cast_and_pack(self.limits, source, hop.layout, real)

    def _travel(self, tensor: Tensor, hops: Sequence[Hop], scale: Scale) -> Tensor:
        for hop in hops:
            if not (reached := self._shared(tensor, hop, scale)):
                if not isinstance(hop.by, View):
                    imagined = self._imagined(tensor.layout, hop)
                    scalars = factors(scale if isinstance(hop.by, Cast) else UNSCALED, -1)
                    (reached,) = self.compute(hop.by, [tensor], [hop.layout], scalars, imagined)
                elif _coincide(tensor.layout, hop) and not tensor.stack:
                    reached = Tensor(hop.layout, tensor.origin, alias=tensor.storage)
                else:
                    reached = self.move(tensor, hop.by, self.tensor(hop.layout))
                self._copies[tensor, hop, scale if hop.layout.dtype is DType.FP8 else UNSCALED] = _Copy(
                    reached, -1
                )
            tensor = reached
        return tensor

    def _on_chip(self, held: Held, dtype: DType) -> Place:
        source, view = held
        if isinstance(source, Tensor):
            return Place(source, view)
        layout = Layout.spread(view.source_size, dtype, self.tiles, SHORTEST_STRETCH // dtype.bytes)
        layout = replace(layout, first_tile=_salt(source.name) % (self.tiles - layout.last_tile))
        whole = View.identity(layout.size)
        if isinstance(source, Weights):
            return Place(self._rest(Contents(source, whole, UNSCALED), layout, False), view)
        self.inputs[source] = Place(Tensor(layout, Origin(source.name)), whole)
        return Place(self.inputs[source].tensor, view)

    def _rest(self, contents: Contents, layout: Layout, replicated: bool) -> Tensor:
        """Weights that the chip is loaded with. The limits have already set aside one even copy of them."""
        if (contents, layout) in self._resident:
            return self._resident[contents, layout]
        weights = contents.weights
        size = layout.largest_piece * len(weights.layers) * min(4 * len(layout.pieces) / self.tiles, 1)
        if weights not in self._weights:
            share = self._even_share(weights, layout.dtype)
            self._weights, self._allowance = (
                self._weights | {weights},
                self._allowance + self.limits.spare * share,
            )
            size -= share
        self.keep(size, REPLICA_PRICE if replicated else self.limits.byte_price * (size > 0))
        self._allowance -= max(size, 0) * replicated
        origin = Origin(weights.name, self.origin.source)
        tensor = Tensor(
            replace(layout, layers=Cut(len(weights.layers))) if weights.sliced else layout, origin, contents
        )
        tensor = Tensor(layout, origin, stack=tensor) if weights.sliced else tensor
        self._resident = {**self._resident, (contents, layout): tensor}
        return tensor

    def _even_share(self, weights: Weights, dtype: DType) -> float:
        return len(weights.layers) * weights.layers[0].size * dtype.bytes / self.tiles


@lru_cache(maxsize=4096)
def _compact(layout: Layout, name: str) -> Layout:
    """One copy of a layout. A small one is dealt to only some holders, which differ from name to name."""
    if layout.replicas == 1:
        return layout
    plane = first_replica(layout).largest_piece // layout.batch.largest
    holders = min(layout.owners, ceil_div(plane, SHORTEST_STRETCH))
    apart = layout.owners // holders
    first_tile = layout.first_tile + _salt(name) % apart * layout.owner_stride
    return replace(
        layout.compact, owners=holders, owner_stride=apart * layout.owner_stride, first_tile=first_tile
    )


def _salt(name: str) -> int:
    """A number that differs between small tensors, so that they do not all rest on the same tiles."""
    return zlib.crc32(name.encode(errors="replace"))


def _coincide(source: Layout, hop: Hop) -> bool:
    """Whether a move would leave every byte where it is."""
    return (
        isinstance(hop.by, View)
        and hop.by.is_identity
        and source.slices is not None
        and source.slices == hop.layout.slices
    )
