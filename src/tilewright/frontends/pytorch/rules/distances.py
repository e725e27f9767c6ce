"""Distances, and the statistics and signs that go with them."""

import math
from functools import partial
from typing import Any

from tilewright.frontends.pytorch.rules.reductions import variance, vector_norm
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand
from tilewright.graph.composites.complex_numbers import hypot

MOST_DIFFERENCES = 2**20
"""Beyond this many, Euclidean distances come from a product, which is inexact for points that nearly meet."""
_NEVER_BY_PRODUCT = 2
"""One of `cdist`'s values of `compute_mode`."""


@rule("cdist _cdist_forward _euclidean_dist")
def _distances(
    g: Graph, out: Result, x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None
) -> Value:
    rows = g.reshape(x1, (*x1.shape[:-1], 1, x1.shape[-1]))
    columns = g.reshape(x2, (*x2.shape[:-2], 1, *x2.shape[-2:]))
    if p != 2 or compute_mode == _NEVER_BY_PRODUCT or math.prod(out.shape) * x1.shape[-1] <= MOST_DIFFERENCES:
        return vector_norm(g, out, g.map("sub", rows, columns), p, -1)
    squares = [g.reduce("sum", composites.power(g, g.cast(x, "f32"), 2)) for x in (rows, columns)]
    products = g.matmul(g.cast(x1, "f32"), composites.move_axis(g, g.cast(x2, "f32"), -1, -2), fp8=False)
    return g.map("sqrt", g.map("relu", g.map("sub", g.map("add", *squares), g.map("mul", products, 2))))


def _with_mean(
    is_root: bool, g: Graph, out: Result, x: Value, *arguments: Any, **options: Any
) -> list[Value]:
    """The variance or the standard deviation, and the mean."""
    spread = variance(g, out._replace(dtype="f32"), x, *arguments, **options)
    dim = arguments[0] if arguments and not isinstance(arguments[0], bool) else None
    mean = g.reduce("mean", x, dim if dim and x.shape else range(len(x.shape)))
    return [g.map("sqrt", spread) if is_root else spread, g.reshape(mean, out.shape)]


rule("var_mean")(partial(_with_mean, False))
rule("std_mean")(partial(_with_mean, True))


@rule("hypot")
def _hypot(g: Graph, out: Result, x: Value, other: Value) -> Value:
    return hypot(g, x, other)


@rule("signbit", examines=True)
def _is_negative(g: Graph, out: Result, x: Value) -> Value:
    """True of -0 too, whose angle from the negative axis is -π. A NaN counts as positive."""
    if not x.dtype.is_float:
        return g.map("lt", g.cast(x, "i32"), 0)
    return g.map("lt", g.map("atan2", x, -1), 0)


@rule("copysign")
def _copysign(g: Graph, out: Result, x: Value, other: Operand) -> Value:
    sign = other if isinstance(other, Value) else g.constant(float(other))
    size = g.map("abs", x)
    return g.map("select", _is_negative(g, out, sign), g.map("neg", size), size)
