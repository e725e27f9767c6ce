"""Convolution, pooling and resizing."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewright.arrays import Array, ceil_div
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.graph import Value, composites

Sizes = Sequence[int]
Padding = list[tuple[int, int]]


def _reaches(sizes: Sizes, dilations: Sizes) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(sizes, dilations or [1] * len(sizes), strict=True)]


def _halves(totals: Sizes, more_after: bool) -> Padding:
    return [(n // 2, n - n // 2) if more_after else (n - n // 2, n // 2) for n in totals]


def _padding(lengths: Sizes, reaches: Sizes, strides: Sizes, pads: Sizes, auto_pad: str) -> Padding:
    if not auto_pad.startswith("SAME"):
        pads = pads if pads and auto_pad != "VALID" else [0] * 2 * len(lengths)
        return list(zip(pads[: len(lengths)], pads[len(lengths) :], strict=True))
    axes = zip(lengths, reaches, strides or [1] * len(lengths), strict=True)
    totals = [max((ceil_div(n, stride) - 1) * stride + reach - n, 0) for n, reach, stride in axes]
    return _halves(totals, auto_pad == "SAME_UPPER")


@rule("Conv")
def _convolution(
    n: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    padding = _padding(x.shape[2:], _reaches(weights.shape[2:], dilations), strides, pads, auto_pad)
    return composites.convolution(n.g, x, weights, bias, strides, padding, dilations, groups=group)


@rule("ConvTranspose")
def _transposed_convolution(
    n: Call,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    lengths, reaches = np.array(x.shape[2:]), _reaches(weights.shape[2:], dilations)
    steps, extras = np.array(strides or 1), np.broadcast_to(output_padding or 0, len(lengths))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = np.array(output_shape[-len(lengths) :]) if output_shape else lengths * steps
        totals = steps * (lengths - 1) + extras + reaches - wanted
        halves = _halves(np.maximum(totals, 0).tolist(), auto_pad == "SAME_UPPER")
        cropping, extras = halves, extras - np.minimum(totals, 0)
    else:
        cropping = _padding(x.shape[2:], reaches, strides, pads, auto_pad)
    cropping = [(a, b - int(extra)) for (a, b), extra in zip(cropping, extras, strict=True)]
    return composites.transposed_convolution(n.g, x, weights, bias, strides, cropping, dilations, group)


def _pool(
    kind: str,
    n: Call,
    x: Value,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Value:
    """`ceil_mode` adds a window that hangs over the end, unless it would start in the padding."""
    g, lengths, reaches = n.g, x.shape[2:], _reaches(kernel_shape, dilations)
    declared, padding = _padding(lengths, reaches, strides, pads, auto_pad), []
    for length, reach, stride, (a, b) in zip(
        lengths, reaches, strides or [1] * len(lengths), declared, strict=True
    ):
        last = ceil_div(a + length + b - reach, stride) * stride
        hangs = ceil_mode and not auto_pad.startswith("SAME") and last < a + length
        padding.append((a, last + reach - a - length if hangs else b))
    window = kernel_shape, strides, padding, dilations
    if kind == "average":
        if count_include_pad and padding != declared and max(dilations, default=1) > 1:
            raise UnsupportedError("counting a dilated window beyond the padding, on which runtimes differ")
        return composites.average_pool(g, x, *window, declared if count_include_pad else ())
    if kind == "max":
        return composites.reduce_window(g, "max", x, *window)
    sums = composites.reduce_window(g, "sum", composites.power(g, g.map("abs", x), p), *window)
    return composites.power(g, sums, 1 / p)


for _kind in ("Average", "Max", "Lp"):
    rule(f"{_kind}Pool")(partial(_pool, _kind.lower()))


@rule("Resize", static=[1, 2, 3])
def _resize(
    n: Call,
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    antialias: int = 0,
    axes: Sizes = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise UnsupportedError("antialiasing, or keeping the aspect ratio")
    if mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedError("interpolating integers")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise UnsupportedError("the mode tf_crop_and_resize")
    for i, axis in enumerate(axes or range(len(x.shape))):
        old = x.shape[axis]
        scale = None if scales is None or not scales.size else np.float32(scales[i])
        new = integers(sizes)[i] if scale is None else int(np.float32(old) * scale)
        if new != old or scale not in (None, 1):
            places = _places(coordinate_transformation_mode, old, new, scale)
            taps, weights = _taps(places, mode, nearest_mode, cubic_coeff_a)
            weights = weights * ((taps >= 0) & (taps < old) if exclude_outside and mode != "nearest" else 1)
            matrix = np.zeros((old, new))
            np.add.at(matrix, (taps.clip(0, old - 1), np.arange(new)), weights / weights.sum(axis=0))
            reads = np.zeros((old, new), bool)
            reads[taps.clip(0, old - 1), np.arange(new)] = True
            x = composites.resample(n.g, x, matrix, axis, reads)
    return x


def _places(mode: str, old: int, new: int, scale: np.float32 | None) -> Array:
    """Where each new item lies among the old ones.

    The nearest item jumps at whole numbers and halves, so rounding must not move a place off those.
    Without a `scale`, each place takes one division of exact numbers. A `scale` has itself been rounded
    to F32, and so is divided by in F32, as ONNX Runtime does: 6 / 1.2 is then 5, and not a little less.
    """

    def unscaled(positions: Array) -> Array:
        if scale is None:
            return np.asarray(positions * old / new)
        return np.asarray(positions.astype(np.float32) / scale, np.float64)

    items = np.arange(new)
    centred = unscaled(items + 0.5) - 0.5
    cropped = 0 if scale is None else 1 - new / float(np.float32(old) * scale)
    ways = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * cropped,
        "pytorch_half_pixel": centred if new > 1 else np.zeros(new),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": items * (old - 1) / (new - 1 or 1),
        "asymmetric": unscaled(items),
    }
    if mode not in ways:
        raise UnsupportedError(f"the mode {mode}")
    return np.asarray(ways[mode])


def _taps(places: Array, mode: str, rounding: str, a: float) -> tuple[Array, Array]:
    """[tap, new item]: the old items that each is made of, and their weights."""
    if mode == "nearest":
        nearest = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
        }[rounding]
        return nearest.astype(int)[None], np.ones((1, len(places)))
    taps = np.floor(places).astype(int) + np.array({"linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode])[:, None]
    d = np.abs(taps - places)
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return taps, 1 - d if mode == "linear" else cubic
