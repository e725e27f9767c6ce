"""Resharding: getting a value into the layout that a kernel needs.

`fetch` alone decides how anything gets anywhere. Weights, and an input that has no place yet, are put
where their first user wants them. Anything else takes the cheapest of the paths in `paths.py`. Each tensor
on the way is remembered as a copy, which a later operation shares if there has been room to keep it.
"""

import math
from collections.abc import Iterator, Sequence

from tilewright.graph import Origin, Value
from tilewright.graph.ops import Scale
from tilewright.kernels.cast import Cast
from tilewright.layout import Layout, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder
from tilewright.planner.constants import Constant
from tilewright.planner.host_reads import brought_on_chip
from tilewright.planner.partial import Binding, Copy, CopyKey
from tilewright.planner.paths import Conversion, Path, paths
from tilewright.planner.plan import UNSCALED, Place, Tensor, factors
from tilewright.planner.residents import (
    compact_layout,
    inherited_place,
    place_weights,
    replica_allowance,
    resting_layout,
)


def fetch(
    builder: Builder,
    value: Value,
    layout: Layout,
    through: View | None = None,
    scale: Scale = UNSCALED,
    replicated: bool | None = None,
) -> Tensor:
    """A tensor in `layout` that holds a value, or the view `through` of it. In FP8 it is over 2^`scale`.

    Weights rest in that very layout if they are to be `replicated`, which by default they are if memory
    allows.
    """
    source, view = builder.find(value)
    if through:
        view = view.then(through)
    if isinstance(source, Constant):
        compact = compact_layout(layout, source.weights.name)
        if source.weights.on_host:  # a replica would be read as often as it is there
            replicated = False
        resting = _weights_for(builder, source, view, value.dtype, layout, scale, replicated)
        start = brought_on_chip(builder, resting)
    elif isinstance(source, Value):
        compact = compact_layout(layout, source.name)
        if view.permutes:
            start = Place(
                Tensor(compact.with_dtype(value.dtype), Origin(source.name)), View.identity(view.size)
            )
            builder.place_input(source, Place(start.tensor, view.inverse))
        else:
            start = _placed(builder, Binding(source, view), value.dtype)
    else:
        compact = compact_layout(layout, "")
        start = Place(source, view)
    options = paths(start.tensor.layout, start.view, layout, compact, builder.start.tiles, scale != UNSCALED)
    return _follow(builder, start.tensor, _cheapest(builder, start.tensor, options, scale), scale)


def place(builder: Builder, value: Value) -> Place:
    """Where a value is on the chip, in whatever layout. If it is not there yet, it is spread evenly."""
    return brought_on_chip(builder, _placed(builder, builder.find(value), value.dtype))


def _placed(builder: Builder, binding: Binding, dtype: DType) -> Place:
    source, view = binding
    if isinstance(source, Tensor):
        return Place(source, view)
    name = source.name if isinstance(source, Value) else source.weights.name
    layout = resting_layout(view.source_size, dtype, builder.start.tiles, name)
    whole = View.identity(layout.size)
    if isinstance(source, Constant):
        inherited = inherited_place(builder.residents, source, view, dtype, UNSCALED)
        return inherited or Place(place_weights(builder, source, whole, UNSCALED, layout), view)
    tensor = Tensor(layout, Origin(name))
    builder.place_input(source, Place(tensor, whole))
    return Place(tensor, view)


def _weights_for(
    builder: Builder,
    constant: Constant,
    view: View,
    dtype: DType,
    layout: Layout,
    scale: Scale,
    replicated: bool | None,
) -> Place:
    """Where weights of the type `dtype` rest, whose view is wanted in `layout`."""
    residents, weights = builder.residents, constant.weights
    inherited = inherited_place(residents, constant, view, layout.dtype, scale)
    if inherited := inherited or inherited_place(residents, constant, view, dtype, UNSCALED):
        return inherited
    if replicated is None:
        excess = layout.largest_piece - view.source_size * layout.dtype.bytes / builder.start.tiles
        replicated = excess <= replica_allowance(residents, builder.limits, weights, layout.dtype)
    # The host packs only zeros as fill, and a broadcast that it carried out would be a replica in effect.
    if view.fill or (view.repeats and not replicated):
        return _placed(builder, Binding(constant, view), dtype)
    resting = layout if replicated else compact_layout(layout, weights.name)
    return Place(place_weights(builder, constant, view, scale, resting, replicated), View.identity(view.size))


def _cheapest(builder: Builder, start: Tensor, options: Sequence[Path], scale: Scale) -> Path:
    """Branch and bound: estimating moves is most of a search's time, so a path is left once it cannot win."""
    if len(options) == 1:
        return options[0]
    bounded = []
    for path in options:
        steps = [
            (source, step, _bound(builder, source, step))
            for source, step in _unpaid(builder, start, path, scale)
        ]
        bounded.append((sum(bound for _, _, bound in steps), path, steps))
    best, least = options[0], math.inf
    for price, path, steps in sorted(bounded, key=lambda option: option[0]):
        for source, step, bound in steps:
            if price < least and isinstance(step.by, View):
                _, cost = builder.cheapest_move(source, step.by, step.layout)
                price += builder.costs.price(cost) - bound
        if price < least:
            best, least = path, price
    return best


def _unpaid(builder: Builder, start: Tensor, path: Path, scale: Scale) -> Iterator[tuple[Layout, Conversion]]:
    """The conversions of a path that cost something, each with the layout that it starts from."""
    copy: Tensor | None = start
    layout = start.layout
    for step in path:
        copy = copy and _existing_copy(builder, copy, step, scale)
        if not copy and not _moves_nothing(layout, step):
            yield layout, step
        layout = step.layout


def _bound(builder: Builder, source: Layout, step: Conversion) -> float:
    """The least that a conversion can cost. For a kernel it is exact."""
    if isinstance(step.by, View):
        return builder.costs.move_bound(step.by, step.layout)
    return builder.costs.price(builder.costs.compute(step.by, (source, step.layout)))


def _follow(builder: Builder, tensor: Tensor, path: Path, scale: Scale) -> Tensor:
    """Add the steps of a path, and return the tensor at its end."""
    for step in path:
        reached = _existing_copy(builder, tensor, step, scale)
        if not reached:
            reached = _convert(builder, tensor, step, scale)
            builder.copies[_copy_key(tensor, step, scale)] = Copy(reached, None)
        tensor = reached
    return tensor


def _convert(builder: Builder, tensor: Tensor, step: Conversion, scale: Scale) -> Tensor:
    if not isinstance(step.by, View):
        scalars = factors(scale if isinstance(step.by, Cast) else UNSCALED, -1)
        return builder.compute(step.by, [tensor], [step.layout], scalars)[0]
    if _moves_nothing(tensor.layout, step) and not tensor.advances:
        return Tensor(step.layout, tensor.origin, alias=tensor.storage)
    return builder.move(tensor, step.by, builder.tensor(step.layout))


def _copy_key(tensor: Tensor, step: Conversion, scale: Scale) -> CopyKey:
    return tensor, step, scale if step.layout.dtype is DType.FP8 else UNSCALED


def _existing_copy(builder: Builder, tensor: Tensor, step: Conversion, scale: Scale) -> Tensor | None:
    """What the same conversion made earlier, if every operation since has had room to keep it."""
    copy = builder.copies.get(_copy_key(tensor, step, scale))
    if not copy:
        return None
    room = builder.limits.room - builder.residents.excess - step.layout.largest_piece
    return copy.tensor if not copy.peak_since or copy.peak_since <= room else None


def _moves_nothing(source: Layout, step: Conversion) -> bool:
    """Whether a conversion is a move that would leave every byte where it is."""
    if not isinstance(step.by, View) or not step.by.is_identity:
        return False
    return source.slices is not None and source.slices == step.layout.slices
