"""Reading pictures at places that are data, and putting windows and pooled elements back in place."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.graph import Value, composites
from tilewright.graph.composites.sampling import columns_to_image, grid_sample, sample
from tilewright.graph.ops import require

Sizes = Sequence[int]


def _window(
    rank: int, strides: Sizes, pads: Sizes, dilations: Sizes
) -> tuple[Sizes, list[tuple[int, int]], Sizes]:
    """The strides, padding and dilations of a window, with their defaults."""
    pads = pads or [0] * 2 * rank
    return strides or [1] * rank, list(zip(pads[:rank], pads[rank:], strict=True)), dilations or [1] * rank


@rule("GridSample")
def _grid_sample(
    n: Call, x: Value, grid: Value, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    """Before opset 20, the modes were called bilinear and bicubic."""
    mode = mode.removeprefix("bi")
    return grid_sample(n.g, x, grid, mode, padding_mode, bool(align_corners), reflects_first=False)


@rule("Col2Im", static=[1, 2])
def _columns_to_image(
    n: Call,
    x: Value,
    image: Array,
    block: Array,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = _window(image.size, strides, pads, dilations)
    return columns_to_image(n.g, x, integers(image), integers(block), *window)


@rule("DeformConv")
def _deformable_convolution(
    n: Call,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    offset_group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    """Sample every tap of every window, and then convolve those with a window of one element."""
    g = n.g
    batch, channels, *lengths = x.shape
    sizes, counts = weights.shape[2:], offsets.shape[2:]
    rank, items, taps = len(sizes), batch * offset_group, math.prod(sizes)
    shifts = composites.unstack(g, g.reshape(g.cast(offsets, "f32"), (items, taps, rank, -1)), 2)
    within, windows = (np.indices(shape).reshape(rank, -1) for shape in (sizes, counts))
    places = []
    for axis, (stride, (before, _), step) in enumerate(
        zip(*_window(rank, strides, pads, dilations), strict=True)
    ):
        regular = np.add.outer(within[axis] * step, windows[axis] * stride - before)
        places.append(g.map("add", shifts[axis], g.constant(regular, dtype="f32")))
    x = g.reshape(x, (items, channels // offset_group, *lengths))
    patches = sample(g, x, composites.iota(g, (items, 1, 1), 0), places, "linear", "zeros")
    patches = g.map("mul", patches, g.reshape(mask, (items, taps, -1, 1))) if mask else patches
    patches = g.reshape(composites.move_axis(g, patches, -1, 1), (batch, channels * taps, *counts))
    filters = g.reshape(weights, (weights.shape[0], -1, *[1] * rank))
    return composites.convolution(g, patches, filters, bias, groups=group)


@rule("RoiAlign")
def _align_regions(
    n: Call,
    x: Value,
    boxes: Value,
    items: Value,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Value:
    if sampling_ratio <= 0:
        raise UnsupportedError("a number of samples that depends on each box: set sampling_ratio")
    if mode != "avg":
        raise UnsupportedError(f"the mode {mode}")
    g, is_centred = n.g, n.version >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = g.map("mul", g.reshape(g.cast(boxes, "f32"), (-1, 1, 1, 4)), spatial_scale)
    left, top, right, bottom = composites.unstack(
        g, g.map("sub", corners, 0.5) if is_centred else corners, -1
    )
    places, inside = [], g.constant(True)
    for axis, (start, stop, bins) in enumerate([(top, bottom, output_height), (left, right, output_width)]):
        extent, count = g.map("sub", stop, start), bins * sampling_ratio
        shares = g.constant(np.expand_dims((np.arange(count) + 0.5) / count, 1 - axis))
        place = g.map("add", start, g.map("mul", extent if is_centred else g.map("max", extent, 1), shares))
        inside = g.map(
            "and", inside, g.map("and", g.map("ge", place, -1), g.map("le", place, x.shape[2 + axis]))
        )
        places.append(place)
    samples = composites.move_axis(
        g, sample(g, x, g.reshape(items, (-1, 1, 1)), places, "linear", "edge"), -1, 0
    )
    samples = composites.move_axis(g, g.map("select", inside, samples, 0), 0, 1)
    return composites.average_pool(g, samples, [sampling_ratio] * 2, [sampling_ratio] * 2)


@rule("MaxUnpool", static=[2])
def _unpool(
    n: Call,
    x: Value,
    positions: Value,
    shape: Array | None = None,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    g, (strides, padding, _) = n.g, _window(len(kernel_shape), strides, pads, ())
    axes = zip(x.shape[2:], kernel_shape, strides, padding, strict=True)
    lengths = [(count - 1) * stride + size - sum(pair) for count, size, stride, pair in axes]
    whole = integers(shape) or [*x.shape[:2], *lengths]
    require(positions.shape == x.shape, f"{positions.type} are not the positions of {x.type}")
    zeros = composites.full(g, [math.prod(whole)], 0, str(x.dtype))
    return g.reshape(g.update(zeros, g.reshape(positions, (-1,)), g.reshape(x, (-1,))), whole)


@rule("ReverseSequence")
def _reverse_sequences(n: Call, x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "time and the batch must be the first two axes")
    g, shape = n.g, x.shape[:2]
    time, lengths = composites.iota(g, shape, time_axis), g.reshape(lengths, (-1, 1) if time_axis else (-1,))
    sources = g.map("select", g.map("lt", time, lengths), g.map("sub", g.map("sub", lengths, 1), time), time)
    return composites.index(g, x, composites.along_axis(g, sources, time_axis))
