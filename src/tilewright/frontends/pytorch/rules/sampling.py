"""Sampling pictures at places that are data, and adding windows back into a picture or a signal."""

from collections.abc import Sequence

from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.sampling import columns_to_image, grid_sample, overlap_add

Sizes = Sequence[int]


@rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Graph,
    out: Result,
    x: Value,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return grid_sample(g, x, grid, mode, padding, align_corners, reflects_first=True)


@rule("col2im")
def _fold(
    g: Graph,
    out: Result,
    x: Value,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Value:
    return columns_to_image(g, x, output_size, kernel_size, stride, [(n, n) for n in padding], dilation)


@rule("unfold_backward")
def _add_windows(
    g: Graph, out: Result, windows: Value, input_sizes: Sizes, dim: int, size: int, step: int
) -> Value:
    """`torch.istft` joins its frames with this."""
    dim %= len(out.shape)
    joined = overlap_add(g, composites.move_axis(g, windows, dim, -2), step)
    padded = composites.pad_axis(g, joined, -1, 0, out.shape[dim] - joined.shape[-1])
    return composites.move_axis(g, padded, -1, dim)
