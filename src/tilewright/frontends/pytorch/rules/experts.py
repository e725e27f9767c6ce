"""Mixtures of experts: as `frontends/pytorch/experts.py` traces them, and as a product of groups of rows."""

from collections.abc import Sequence
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import apply
from tilewright.graph.composites.scattering import segment_numbers
from tilewright.graph.experts import Experts


@rule("tilewright.experts")
def _experts(g: Graph, out: Result, forms: Sequence[Value], *sizes: int) -> Value:
    return apply(g, Experts(*sizes), forms)[0]


@rule("_grouped_mm transformers.grouped_mm_fallback")
def _grouped_product(
    g: Graph,
    out: Result,
    x: Value,
    weights: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    *_: Any,
) -> Value:
    """Each group of rows, which ends at one of `offs`, times its own matrix. Later rows give zeros.

    This is what a model has that was traced before it came to us. Every row meets every matrix.
    """
    if not offs or bias or (len(x.shape), len(weights.shape)) != (2, 3):
        raise UnsupportedError("anything but groups of rows, each with a matrix and no bias")
    rows, (count, inner, columns) = x.shape[0], weights.shape
    products = g.matmul(x, g.reshape(g.transpose(weights, (1, 0, 2)), (inner, count * columns)))
    groups = g.map("add", segment_numbers(g, offs, rows), 1)
    positions = g.map(
        "add", g.map("min", groups, count - 1), g.map("mul", composites.iota(g, (rows,), 0), count)
    )
    own = g.gather(g.reshape(products, (rows * count, columns)), positions)
    result = g.map("select", g.reshape(g.map("lt", groups, count), (rows, 1)), own, 0)
    return apply(g, Experts(count, rows), [result])[0]
