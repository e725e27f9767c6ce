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


class Constants:
    """A memo, so that the same data is always the same `Weights`, and so is loaded onto the chip once."""

    def __init__(self) -> None:
        self._whole: dict[int, tuple[Array, Constant, View]] = {}  # by the `id` of the array, which it keeps
        self._sliced: dict[tuple[Weights, View, Shape], tuple[Weights, View]] = {}

    def of(self, value: Value) -> tuple[Constant, View]:
        """A constant value as a view of weights."""
        assert value.data is not None
        if id(value.data) not in self._whole:
            flat, view = View.of_array(value.data[...])
            weights = Weights(value.name or "constant", [flat], sliced=False)
            self._whole[id(value.data)] = value.data, Constant(weights), view
        return self._whole[id(value.data)][1:]

    def sliced(self, constant: Constant, view: View, shape: Shape, level: int) -> tuple[Constant, View]:
        """What the body of a loop at `level` sees of a view of a constant, whose first axis it slices."""
        key = constant.weights, view, shape
        if key not in self._sliced:
            stacks = [view.apply(layer, shape) for layer in constant.weights.layers]
            items = [View.of_array(stack[i, ...]) for stack in stacks for i in range(shape[0])]
            weights = Weights(constant.weights.name, [flat for flat, _ in items], sliced=True)
            self._sliced[key] = weights, items[0][1]
        weights, item_view = self._sliced[key]
        return Constant(weights, (*constant.loops, Slicing(level, shape[0]))), item_view
