"""A Graph's constants as `Weights`, which are still on the host and have no layout yet."""

from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import Array
from tilewright.graph import Value
from tilewright.layout import View
from tilewright.layout.view import Shape
from tilewright.planner.plan import Weights


class Slicing(NamedTuple):
    """A loop that takes one item of some weights in each iteration."""

    level: int  # its depth: 0 is outermost
    iterations: int


class Constant(NamedTuple):
    """Weights, with the enclosing loops that slice them, outermost first."""

    weights: Weights
    loops: tuple[Slicing, ...] = ()


def resident_weights(source: object) -> Weights | None:
    """The weights that a value's source is, unless it is something else or they stay on the host."""
    return source.weights if isinstance(source, Constant) and not source.weights.on_host else None


def whole_weights(name: str, data: Array) -> tuple[Weights, View]:
    """An array as a view of weights."""
    flat, view = View.of_array(data[...])
    return Weights(name, [flat], data), view


def sliced_weights(weights: Weights, view: View, shape: Shape) -> tuple[Weights, View]:
    """Weights with a layer for each item on the first axis of a view of these, and an item as a view."""
    stacks = [view.apply(layer, shape) for layer in weights.layers]
    items = [View.of_array(stack[i, ...]) for stack in stacks for i in range(shape[0])]
    layers = [flat for flat, _ in items]
    return replace(weights, layers=layers, slicings=(*weights.slicings, (view, shape))), items[0][1]


class Constants:
    """A memo, so that the same data is always the same `Weights`, and so is loaded onto the chip once."""

    def __init__(self) -> None:
        # By the `id` of the array, which it keeps, and whether that stays on the host.
        self._whole: dict[tuple[int, bool], tuple[Array, Constant, View]] = {}
        self._tables: dict[Weights, Weights] = {}
        self._sliced: dict[tuple[Weights, View, Shape], tuple[Weights, View]] = {}

    def of(self, value: Value) -> tuple[Constant, View]:
        """A constant value as a view of weights."""
        assert value.data is not None
        key = id(value.data), value.on_host
        if key not in self._whole:
            weights, view = whole_weights(value.name or "constant", value.data)
            self._whole[key] = value.data, Constant(replace(weights, on_host=value.on_host)), view
        return self._whole[key][1:]

    def as_table(self, constant: Constant) -> Constant:
        """The same data as weights of their own, for a table on the host, whose layout suits no other use."""
        return constant._replace(weights=self._tables.setdefault(constant.weights, replace(constant.weights)))

    def sliced(self, constant: Constant, view: View, shape: Shape, level: int) -> tuple[Constant, View]:
        """What the body of a loop at `level` sees of a view of a constant, whose first axis it slices."""
        key = constant.weights, view, shape
        if key not in self._sliced:
            self._sliced[key] = sliced_weights(constant.weights, view, shape)
        weights, item_view = self._sliced[key]
        return Constant(weights, (*constant.loops, Slicing(level, shape[0]))), item_view
