"""Exact products of 8-bit integers, on a matrix unit that takes only floats.

F32 holds every whole number below 2^24. So a product of whole numbers is exact, in whatever order its terms
are added, if the magnitudes of its terms add up to less than that. A longer product is cut into parts that
do, and the parts' results are added as integers.
"""

import math

import numpy as np

from tilewright.arrays import ceil_div, distinct
from tilewright.graph import ops
from tilewright.graph.arguments import common_shape
from tilewright.graph.builder import Graph, apply
from tilewright.graph.composites.arrays import move_axis, pad_axis
from tilewright.graph.constants import values_of
from tilewright.graph.ir import Value

LARGEST = 255
"""The largest magnitude of an 8-bit code from which a zero point has been taken."""

EXACT_SUM = 2**24

ANY_TERMS = 256
"""So many terms are exact whatever their values. It is also a whole number of panels."""


def byte_matmul(g: Graph, left: Value, right: Value) -> Value:
    """As `Graph.matmul`, of integers that the caller knows to lie within plus or minus `LARGEST`."""
    if not (left.size and right.size and left.shape and right.shape):
        return g.matmul(left, right)
    if len(right.shape) == 1:
        return g.reshape(byte_matmul(g, left, g.reshape(right, (-1, 1))), left.shape[:-1])
    if len(left.shape) == 1:
        return g.reshape(byte_matmul(g, g.reshape(left, (1, -1)), right), right.shape[:-2] + right.shape[-1:])
    ops.require(left.shape[-1] == right.shape[-2], f"cannot multiply {left.type} by {right.type}")
    batch, (inner, columns) = common_shape([left.shape[:-2], right.shape[:-2]]), right.shape[-2:]
    shape, parts = (*batch, left.shape[-2], columns), _parts(right)
    left, right = g.cast(left, "f32"), g.cast(right, "f32")
    if math.prod(right.shape[:-2]) == 1:
        left, right = g.reshape(left, (-1, inner)), g.reshape(right, (inner, columns))
    else:
        left, right = (g.broadcast(x, batch + x.shape[-2:]) for x in (left, right))
    if parts == 1:
        return g.reshape(apply(g, ops.ByteMatMul(), [left, right])[0], shape)
    (sums,) = apply(g, ops.ByteMatMul(), [_cut(g, left, -1, parts), _cut(g, right, -2, parts)])
    total = g.slice(sums, 0, 0, 1)
    for part in range(1, parts):
        total = g.map("add", total, g.slice(sums, 0, part, part + 1))
    return g.reshape(total, shape)


def _parts(right: Value) -> int:
    """Into how many equal parts the inner axis must be cut. Known weights need fewer than the worst do."""
    inner, weights = right.shape[-2], values_of(right)
    most = ceil_div(inner, ANY_TERMS)
    if weights is None or most == 1:
        return most
    magnitudes = np.abs(distinct(weights)).astype(np.int64)
    magnitudes = np.broadcast_to(magnitudes, (*magnitudes.shape[:-2], inner, magnitudes.shape[-1]))
    for parts in range(1, most):
        starts = np.arange(0, inner, ceil_div(inner, parts))
        if LARGEST * np.add.reduceat(magnitudes, starts, axis=-2).max() < EXACT_SUM:
            return parts
    return most


def _cut(g: Graph, x: Value, axis: int, parts: int) -> Value:
    """A value in equal parts along an axis, which is padded with zeros. The parts are a new first axis."""
    axis %= len(x.shape)
    padded = pad_axis(g, x, axis, 0, -x.shape[axis] % parts)
    cut = g.reshape(padded, (*x.shape[:axis], parts, -1, *x.shape[axis + 1 :]))
    return move_axis(g, cut, axis, 0)
