"""Complex numbers, as pairs of real values. The chip has no complex type."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import full, stack, unstack
from tilewright.graph.constants import uniform
from tilewright.graph.ir import Value


class Complex(NamedTuple):
    """Both parts have one shape and type."""

    real: Value
    imag: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    @property
    def is_real(self) -> bool:
        """Whether the imaginary part is known to be 0, so that products with it can be left out."""
        return uniform(self.imag) == 0

    def each(self, function: Callable[[Value], Value]) -> "Complex":
        """Apply a function to both parts."""
        return Complex(function(self.real), function(self.imag))


def from_real(g: Graph, x: Value) -> Complex:
    return Complex(x, full(g, x.shape, 0, str(x.dtype)))


def from_pairs(g: Graph, x: Value) -> Complex:
    """From a last axis that holds the real and the imaginary part."""
    return Complex(*unstack(g, x, -1))


def to_pairs(g: Graph, x: Complex) -> Value:
    return stack(g, x, -1)


def polar(g: Graph, length: Value, angle: Value) -> Complex:
    return Complex(*(g.map("mul", length, g.map(function, angle)) for function in ("cos", "sin")))


def conjugate(g: Graph, x: Complex) -> Complex:
    return Complex(x.real, g.map("neg", x.imag))


def combine(g: Graph, function: str, x: Complex, y: Complex) -> Complex:
    """The sum or difference, as `function` is "add" or "sub"."""
    return Complex(g.map(function, x.real, y.real), g.map(function, x.imag, y.imag))


def bilinear(g: Graph, product: Callable[[Value, Value], Value], x: Complex, y: Complex) -> Complex:
    """Any kind of product of real values, extended to complex ones."""
    if y.is_real:
        return x.each(lambda part: product(part, y.real))
    if x.is_real:
        return y.each(partial(product, x.real))
    return Complex(
        g.map("sub", product(x.real, y.real), product(x.imag, y.imag)),
        g.map("add", product(x.real, y.imag), product(x.imag, y.real)),
    )


def multiply(g: Graph, x: Complex, y: Complex) -> Complex:
    return bilinear(g, partial(g.map, "mul"), x, y)


def divide(g: Graph, x: Complex, y: Complex) -> Complex:
    """The divisor is first brought to length 1, so that no square of it can overflow or vanish."""
    if y.is_real:
        return x.each(lambda part: g.map("div", part, y.real))
    length = hypot(g, *y)
    is_zero = g.map("eq", length, 0)
    unit = conjugate(g, y).each(lambda part: g.map("div", part, length))
    turn = Complex(g.map("select", is_zero, 1, unit.real), g.map("select", is_zero, 0, unit.imag))
    return multiply(g, x, turn).each(lambda part: g.map("div", part, length))


def hypot(g: Graph, x: Value, y: Value) -> Value:
    """sqrt(x² + y²), from the ratio of the two, so that it overflows or vanishes only if its result does."""
    x, y = g.map("abs", x), g.map("abs", y)
    larger = g.map("max", x, y)
    ratio = g.map("div", g.map("min", x, y), g.map("select", g.map("eq", larger, 0), 1, larger))
    length = g.map("mul", larger, g.map("sqrt", g.map("add", g.map("mul", ratio, ratio), 1)))
    for side in (x, y):  # an infinite side decides, even beside a NaN
        length = g.map("select", g.map("eq", side, math.inf), side, length)
    return length
