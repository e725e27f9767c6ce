"""Reading and writing at positions that tensors give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.scattering import add_at
from tilewright.numerics import DType


@rule("embedding")
def _embedding(g: Graph, out: Result, weight: Value, indices: Value, *_: Any, **__: Any) -> Value:
    return g.gather(weight, indices)


@rule("one_hot")
def _one_hot(g: Graph, out: Result, x: Value, num_classes: int = -1) -> Value:
    return g.cast(g.map("eq", g.reshape(x, (*x.shape, 1)), composites.iota(g, out.shape, -1)), out.dtype)


@rule("index_select")
def _index_select(g: Graph, out: Result, x: Value, dim: int, index: Value) -> Value:
    return g.reshape(composites.take(g, x, index, dim), out.shape)


@rule("gather")
def _gather(g: Graph, out: Result, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return composites.take_along_axis(g, x, index, dim)


def _indexed_first(x: Value, indices: Sequence[Value | None]) -> tuple[list[Value], list[int], int]:
    """The positions, the order of axes that puts theirs first, and the axis that they take in a result."""
    axes = [axis for axis, positions in enumerate(indices) if positions]
    if any(positions and positions.dtype is DType.BOOL for positions in indices):
        raise UnsupportedError("indexing with a mask, which makes a shape depend on data")
    together = axes[-1] - axes[0] + 1 == len(axes)
    order = axes + [axis for axis in range(len(x.shape)) if axis not in axes]
    return [positions for positions in indices if positions], order, axes[0] * together


@rule("index _unsafe_index")
def _index(g: Graph, out: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    positions, order, axis = _indexed_first(x, indices)
    items = composites.index(g, g.transpose(x, order), positions)
    rank = len(items.shape) - len(x.shape) + len(positions)
    return g.transpose(
        items, [*range(rank, rank + axis), *range(rank), *range(rank + axis, len(items.shape))]
    )


@rule("index_put")
def _index_put(
    g: Graph, out: Result, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    if (mask := indices[-1]) and mask.dtype is DType.BOOL and values.size == 1 and not any(indices[:-1]):
        after = len(x.shape) - len(indices) + 1 - len(mask.shape)
        number = g.reshape(values, ())
        written = g.map("add", x, number) if accumulate else number
        return g.map("select", g.reshape(mask, mask.shape + (1,) * after), written, x)
    positions, order, axis = _indexed_first(x, indices)
    x = g.transpose(x, order)
    places, rest = np.broadcast_shapes(*(at.shape for at in positions)), x.shape[len(positions) :]
    shape, rank = rest[:axis] + places + rest[axis:], len(places)
    values = g.broadcast(g.reshape(values, values.shape[-len(shape) :] if shape else ()), shape)
    values = g.transpose(values, [*range(axis, axis + rank), *range(axis), *range(axis + rank, len(shape))])
    write = add_at if accumulate else composites.put
    return g.transpose(write(g, x, positions, values), np.argsort(order).tolist())


@rule("index_copy")
def _index_copy(g: Graph, out: Result, x: Value, dim: int, index: Value, source: Value) -> Value:
    return g.update(x, g.reshape(index, (-1,)), source, dim)
