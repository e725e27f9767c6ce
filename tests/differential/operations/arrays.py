"""Views, padding, look-ups, reductions, and writes through views."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from differential import intervals
from differential.intervals import monotonic, roundings_of_sum
from differential.operations.table import define, on_arrays


def define_move(name, torch, jax=None, onnx=None, **others):
    """Define an operation that only picks elements. PyTorch's form of it gives its bounds."""

    def bounds(*operands, **options):
        return monotonic(on_arrays(torch, **options), *operands)

    define(name, bounds, torch, jax, onnx, **others)


def _onnx_pad(n, x, widths, mode, rank):
    before, after = ([0] * (rank - 1) + [width] for width in widths)
    return n("Pad", x, before + after, mode={"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def _jax_pad(x, widths, mode, rank):
    if mode == "constant":
        return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0)] * (rank - 1) + [(*widths, 0)])
    return jnp.pad(
        x, [(0, 0)] * (rank - 1) + [widths], {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    )


define_move(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda x, shape: x.reshape(shape),
    lambda n, x, shape: n("Reshape", x, list(shape)),
)
define_move(
    "transpose",
    lambda x, order: x.permute(order),
    lambda x, order: x.transpose(order),
    lambda n, x, order: n("Transpose", x, perm=order),
)
define_move(
    "flip",
    lambda x, axis: x.flip(axis),
    lambda x, axis: jnp.flip(x, axis),
    lambda n, x, axis: n("Slice", x, [-1], [-(2**63)], [axis], [-1]),
)
define_move(
    "slice",
    lambda x, start, step: x[..., start::step],
    lambda x, start, step: x[..., start::step],
    lambda n, x, start, step: n("Slice", x, [start], n("Add", [2**63 - 2], [1]), [-1], [step]),
)
define_move(
    "concat",
    lambda *parts, axis: torch.cat(parts, axis),
    lambda *parts, axis: jnp.concatenate(parts, axis),
    lambda n, *parts, axis: n("Concat", *parts, axis=axis),
)
define_move("roll", lambda x, shift: x.roll(shift, -1), lambda x, shift: jnp.roll(x, shift, -1))
define_move(
    "tril",
    lambda x, diagonal: x.tril(diagonal),
    lambda x, diagonal: jnp.tril(x, diagonal),
    lambda n, x, diagonal: n("Trilu", x, np.array(diagonal), upper=0),
)
define_move("pad", lambda x, widths, mode, rank: functional.pad(x, widths, mode), _jax_pad, _onnx_pad)


def _look_up(x, positions):
    return monotonic(lambda x: x[..., positions.low.astype(int)], x)


def _put(x, positions, rows):
    def written(x, rows):
        x = x.copy()
        x[positions.low.astype(int)] = rows
        return x

    return monotonic(written, x, rows)


define(
    "take",
    _look_up,
    lambda x, positions: x[..., positions.long()],
    lambda x, positions: x[..., positions],
    lambda n, x, positions: n("Gather", x, positions, axis=-1),
)
define(
    "put",
    _put,
    lambda x, positions, rows: x.index_put((positions.long(),), rows),
    lambda x, positions, rows: x.at[positions].set(rows),
    lambda n, x, positions, rows: n("ScatterND", x, n("Reshape", n.cast(positions, "int64"), [-1, 1]), rows),
)

# Scatters

_COMBINING = {"add": np.add, "max": np.maximum, "min": np.minimum}
_TORCH_REDUCTIONS = {"add": "sum", "max": "amax", "min": "amin"}


def _scatter(x, positions, rows, reduction):
    """Rows may be added in any order, so each addition may round."""

    def combined(x, rows):
        x = x.copy()
        _COMBINING[reduction].at(x, positions.low.astype(int), rows)
        return x

    return monotonic(combined, x, rows, roundings=rows.shape[0] + 1 if reduction == "add" else 0)


def _torch_scatter(x, positions, rows, reduction):
    index = positions.long()[:, None].expand_as(rows)
    return x.scatter_reduce(0, index, rows, _TORCH_REDUCTIONS[reduction])


def _bag(table, items, offsets, mode):
    bags = np.split(items.low.astype(int), offsets.low.astype(int)[1:])

    def pooled(table):
        return np.stack(
            [getattr(table[bag], mode)(0) if len(bag) else np.zeros(table.shape[1]) for bag in bags]
        )

    return monotonic(pooled, table, roundings=0 if mode == "max" else items.shape[0] + 2)


define(
    "scatter",
    _scatter,
    _torch_scatter,
    lambda x, positions, rows, reduction: getattr(x.at[positions], reduction)(rows),
    lambda n, x, positions, rows, reduction: n(
        "ScatterND", x, n("Reshape", n.cast(positions, "int64"), [-1, 1]), rows, reduction=reduction
    ),
    ignores_nan=("jax", "onnx"),
)
define(
    "index_add",
    lambda x, positions, rows: _scatter(x, positions, rows, "add"),
    lambda x, positions, rows: x.index_add(0, positions, rows),
    lambda x, positions, rows: x + jax.ops.segment_sum(rows, positions, len(x)),
)
define(
    "embedding_bag",
    _bag,
    lambda table, items, offsets, mode: functional.embedding_bag(items, table, offsets, mode=mode),
    ignores_nan=("torch",),
)

# Reductions, which keep their axis


def _sum(x, axis):
    return monotonic(lambda x: x.sum(axis, keepdims=True), x, roundings=roundings_of_sum(x.shape[axis]))


def _mean(x, axis):
    return monotonic(lambda x: x.mean(axis, keepdims=True), x, roundings=roundings_of_sum(x.shape[axis]) + 2)


define(
    "sum",
    _sum,
    lambda x, axis: x.sum(axis, keepdim=True),
    lambda x, axis: x.sum(axis, keepdims=True),
    lambda n, x, axis: n.with_axes("ReduceSum", x, [axis], since=13),
)
define(
    "mean",
    _mean,
    lambda x, axis: x.mean(axis, keepdim=True),
    lambda x, axis: x.mean(axis, keepdims=True),
    lambda n, x, axis: n.with_axes("ReduceMean", x, [axis], since=18),
)
define_move(
    "max",
    lambda x, axis: x.amax(axis, keepdim=True),
    lambda x, axis: x.max(axis, keepdims=True),
    lambda n, x, axis: n.with_axes("ReduceMax", x, [axis], since=18),
    ignores_nan=("onnx",),
)
define_move(
    "min",
    lambda x, axis: x.amin(axis, keepdim=True),
    lambda x, axis: x.min(axis, keepdims=True),
    lambda n, x, axis: n.with_axes("ReduceMin", x, [axis], since=18),
    ignores_nan=("onnx",),
)
define(
    "cumsum",
    lambda x, axis: monotonic(lambda x: x.cumsum(axis), x, roundings=roundings_of_sum(x.shape[axis])),
    lambda x, axis: x.cumsum(axis),
    lambda x, axis: x.cumsum(axis),
    lambda n, x, axis: n("CumSum", x, np.array(axis)),
)
define(
    "argmax",
    intervals.argmax,
    lambda x: x.argmax(-1, keepdim=True).to(x.dtype),
    lambda x: x.argmax(-1, keepdims=True).astype(x.dtype),
    lambda n, x: n.cast(n("ArgMax", x, axis=-1), n.dtype),
    ignores_nan=("onnx",),
)

# Writes through views, in PyTorch

VIEWS = {
    "itself": lambda x: x,
    "dropout": lambda x: functional.dropout(x, training=False),
    "contiguous": lambda x: x.contiguous(),
    "same type": lambda x: x.to(x.dtype),
    "detach": lambda x: x.detach(),
    "clone": lambda x: x.clone(),
    "row": lambda x: x[0],
    "columns": lambda x: x[..., 1::2],
    "transposed": lambda x: x.transpose(0, -1),
    "flat": lambda x: x.reshape(-1),
    "flat copy": lambda x: x.transpose(0, -1).reshape(-1),
    "diagonal": lambda x: x.diagonal(),
    "chunk": lambda x: x.chunk(2, -1)[-1],
    "unbind": lambda x: x.unbind(0)[-1],
    "unsqueeze": lambda x: x.unsqueeze(0),
    "looked up": lambda x: x[[0]],
}
"""Some of these are views and some are copies."""

WRITES = {
    "relu_": lambda view, y: functional.relu(view, inplace=True),
    "add_": lambda view, y: view.add_(y),
    "mul_": lambda view, y: view.mul_(2),
    "clamp_": lambda view, y: view.clamp_(min=-0.5),
    "copy_": lambda view, y: view.copy_(y),
    "zero_": lambda view, y: view.zero_(),
    "assign": lambda view, y: view.__setitem__(..., y),
    "out": lambda view, y: torch.add(view, y, out=view),
}
"""None decreases when an operand increases."""


def _write_through_views(x, y, writes, watcher):
    """The tensor that was written to, followed by a view of it that was taken before the writes."""
    base = x * 2
    watching = VIEWS[watcher](base)
    for views, write in writes:
        target = base
        for view in views:
            target = VIEWS[view](target)
        WRITES[write](target, y)
    return torch.cat([base.reshape(-1), watching.reshape(-1)])[None]


define(
    "write_through_views",
    lambda x, y, **options: monotonic(on_arrays(_write_through_views, **options), x, y, roundings=3),
    _write_through_views,
)
