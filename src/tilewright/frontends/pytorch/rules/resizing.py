"""Resizing, and average pooling to a given size. Each treats one axis at a time.

No formula is repeated here. PyTorch resizes a probe, and its answer says where each element comes from.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites

aten = torch.ops.aten


def _nearest(operation: Any, rank: int, g: Graph, out: Result, x: Value, *args: Any, **kwargs: Any) -> Value:
    """The probe has each element's position, and the real sizes, by which PyTorch chooses how to round."""
    sizes = x.shape[-rank:]
    for axis in range(-rank, 0):
        positions = torch.arange(sizes[axis], dtype=torch.float32).reshape(-1, *[1] * (-1 - axis))
        sources = operation(positions.expand(1, 1, *sizes).contiguous(), *args, **kwargs).movedim(axis, 0)
        x = composites.take(g, x, g.constant(sources.flatten(1)[:, 0].int().numpy()), axis)
    return x


def _interpolate(
    operation: Any,
    rank: int,
    g: Graph,
    out: Result,
    x: Value,
    output_size: Sequence[int] | None,
    align_corners: bool,
    *scales: Any,
) -> Value:
    """There is one scale for each axis, or a list of them, or none."""
    factors = scales[0] if scales and isinstance(scales[0], Sequence) else [*scales, *[None] * rank][:rank]
    for axis in range(-rank, 0):
        scale_of_axis = [factors[axis] if other == axis else None for other in range(-rank, 0)]
        x = _along(g, out, x, rank, axis, operation.default, align_corners, *scale_of_axis)
    return x


def _adaptive_average_pool(rank: int, g: Graph, out: Result, x: Value, output_size: Sequence[int]) -> Value:
    if 0 in out.shape:
        return composites.full(g, out.shape, 0, out.dtype)
    sizes, rests = np.divmod(x.shape[-rank:], out.shape[-rank:])
    if not rests.any():
        return composites.average_pool(g, x, sizes.tolist(), sizes.tolist())
    for axis in range(-rank, 0):
        x = _along(g, out, x, rank, axis, getattr(aten, f"adaptive_avg_pool{rank}d"))
    return x


def _along(g: Graph, out: Result, x: Value, rank: int, axis: int, operation: Any, *arguments: Any) -> Value:
    """Apply a linear operation along one axis. What it does to unit vectors is its matrix."""
    if not x.dtype.is_float:
        raise UnsupportedError("interpolating integers")
    size, axes = x.shape[axis], range(-rank, 0)
    # The probe's other axes have two elements: with antialiasing, PyTorch gets a width of one wrong.
    old, new = ([shape[axis] if a == axis else 2 for a in axes] for shape in (x.shape, out.shape))
    units = torch.eye(size).reshape(1, size, *(size if a == axis else 1 for a in axes)).expand(1, size, *old)

    def response(probe: torch.Tensor) -> Array:
        result: torch.Tensor = operation(probe.contiguous(), new, *arguments)[0].movedim(axis, 1)
        return result.reshape(size, out.shape[axis], -1)[..., 0].numpy()

    reads = np.isnan(response(units.masked_fill(units == 1, torch.nan)))
    return composites.resample(g, x, response(units), axis, reads)


for _rank in (1, 2, 3):
    rule(f"adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
    for _name in (f"upsample_nearest{_rank}d", f"_upsample_nearest_exact{_rank}d"):
        rule(_name)(partial(_nearest, getattr(aten, _name), _rank))
for _rank in (2, 3):
    rule(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
for _name, _rank in {
    "upsample_linear1d": 1,
    "upsample_bilinear2d": 2,
    "upsample_bicubic2d": 2,
    "_upsample_bilinear2d_aa": 2,
    "_upsample_bicubic2d_aa": 2,
    "upsample_trilinear3d": 3,
}.items():
    rule(_name)(partial(_interpolate, getattr(aten, _name), _rank))
