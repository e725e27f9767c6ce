"""A Graph's constants as `Weights`, which are still on the host and have no layout yet."""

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


def whole_weights(name: str, data: Array) -> tuple[Weights, View]:
    """An array as a view of weights."""
    flat, view = View.of_array(data[...])
    return Weights(name, [flat], data), view


def sliced_weights(weights: Weights, view: View, shape: Shape) -> tuple[Weights, View]:
    """Weights with a layer for each item on the first axis of a view of these, and an item as a view."""
    stacks = [view.apply(layer, shape) for layer in weights.layers]
    items = [View.of_array(stack[i, ...]) for stack in stacks for i in range(shape[0])]
    layers = [flat for flat, _ in items]
    return Weights(weights.name, layers, weights.source, (*weights.slicings, (view, shape))), items[0][1]


class Constants:
    """A memo, so that the same data is always the same `Weights`, and so is loaded onto the chip once."""

    def __init__(self) -> None:
        self._whole: dict[int, tuple[Array, Constant, View]] = {}  # by the `id` of the array, which it keeps
        self._sliced: dict[tuple[Weights, View, Shape], tuple[Weights, View]] = {}

    def of(self, value: Value) -> tuple[Constant, View]:
        """A constant value as a view of weights."""
        assert value.data is not None
        if id(value.data) not in self._whole:
            weights, view = whole_weights(value.name or "constant", value.data)
            self._whole[id(value.data)] = value.data, Constant(weights), view
        return self._whole[id(value.data)][1:]

    def sliced(self, constant: Constant, view: View, shape: Shape, level: int) -> tuple[Constant, View]:
        """What the body of a loop at `level` sees of a view of a constant, whose first axis it slices."""
        key = constant.weights, view, shape
        if key not in self._sliced:
            self._sliced[key] = sliced_weights(constant.weights, view, shape)
        weights, item_view = self._sliced[key]
        return Constant(weights, (*constant.loops, Slicing(level, shape[0]))), item_view
