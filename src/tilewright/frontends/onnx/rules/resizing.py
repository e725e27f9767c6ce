"""Resizing, one axis at a time. The places that it reads are known while compiling."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Array, shape_along
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.graph import Value, composites

Sizes = Sequence[int]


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
    if mode != "nearest" and not x.dtype.is_float:
        raise UnsupportedError("interpolating integers")
    g, axes = n.g, [axis % len(x.shape) for axis in axes or range(len(x.shape))]
    crops, outside = coordinate_transformation_mode == "tf_crop_and_resize", np.zeros((), bool)
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    for i, (axis, (new, scale)) in enumerate(zip(axes, targets, strict=True)):
        old = x.shape[axis]
        ends = roi[i :: len(axes)].tolist() if crops and roi is not None and roi.size else [0, 1]
        if ends != [0, 1] and (new == old or scale is not None):
            raise UnsupportedError("tf_crop_and_resize by a scale or to the same size, where runtimes differ")
        if new == old and scale in (None, 1):
            continue
        if crops:
            places = _cropped_places(old, new, *ends)
            beyond = (places < 0) | (places > old - 1)
            outside = outside | beyond.reshape(shape_along(axis, len(x.shape)))
            places = places.clip(0, old - 1)
        else:
            places = _places(coordinate_transformation_mode, old, new, scale)
        stretch = max(1 / float(scale or new / old or 1), 1) if antialias else 1
        taps, weights = _taps(places, mode, nearest_mode, cubic_coeff_a, stretch)
        if exclude_outside and mode != "nearest":
            weights = np.where((taps >= 0) & (taps < old), weights, 0)
        matrix = np.zeros((old, new))
        np.add.at(matrix, (taps.clip(0, old - 1), np.arange(new)), weights / weights.sum(axis=0))
        reads = np.zeros((old, new), bool)
        reads[taps.clip(0, old - 1), np.arange(new)] = True
        x = composites.resample(g, x, matrix, axis, reads)
    return g.map("select", g.constant(outside), extrapolation_value, x) if outside.any() else x


def _targets(
    olds: Sizes, scales: Array | None, sizes: Array | None, policy: str
) -> list[tuple[int, np.float32 | None]]:
    """Each axis's new length, and its scale if that is not just the ratio of the lengths."""
    if scales is not None and scales.size:
        pairs = zip(olds, scales.astype(np.float32), strict=True)
        return [(int(np.float32(old) * scale), scale) for old, scale in pairs]
    if policy == "stretch":
        return [(new, None) for new in integers(sizes)]
    ratios = [np.float32(new / old) for old, new in zip(olds, integers(sizes), strict=True)]
    scale = {"not_larger": min(ratios), "not_smaller": max(ratios)}[policy]
    return [(math.floor(np.float32(old) * scale + 0.5), scale) for old in olds]


def _cropped_places(old: int, new: int, start: float, end: float) -> Array:
    """Where each new item lies, between ends that are fractions of the axis. ONNX Runtime too uses F32."""
    if new == 1:
        return np.array([(start + end) / 2 * (old - 1)])
    first, last, items = np.float32(start), np.float32(end), np.arange(new, dtype=np.float32)
    return np.asarray(first * (old - 1) + items * (last - first) * (old - 1) / (new - 1), np.float64)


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


def _taps(places: Array, mode: str, rounding: str, a: float, stretch: float) -> tuple[Array, Array]:
    """[tap, new item]: the old items that each is made of, and their weights. Antialiasing widens them."""
    if mode == "nearest":
        nearest = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
        }[rounding]
        return nearest.astype(int)[None], np.ones((1, len(places)))
    reach = math.ceil({"linear": 1, "cubic": 2}[mode] * stretch)
    taps = np.floor(places).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
    d = np.minimum(np.abs(taps - places) / stretch, 1 if mode == "linear" else 2)
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return taps, 1 - d if mode == "linear" else cubic
