"""Fourier transforms. A last axis of 2 holds complex numbers, and one of 1 holds real ones.

ONNX defines the usual windows by other operators. `MelWeightMatrix` only ever has constant operands.
"""

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array
from tilewright.bounds import MOST_COMPUTED, check_shape
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.frontends.onnx.tensors import type_name
from tilewright.graph import Value
from tilewright.graph.composites.complex_numbers import Complex, from_pairs, from_real, to_pairs
from tilewright.graph.composites.fourier import fourier, real_signal, short_time
from tilewright.graph.ops import require


def _signal(n: Call, x: Value) -> Complex:
    require(x.shape[-1:] in ((1,), (2,)), f"{x.type} has no last axis of real or complex numbers")
    return from_pairs(n.g, x) if x.shape[-1] == 2 else from_real(n.g, n.g.reshape(x, x.shape[:-1]))


@rule("DFT", static=[1, 2])
def _transform(
    n: Call,
    x: Value,
    length: Array | None = None,
    axis: ArrayLike | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    g, signal = n.g, _signal(n, x)
    (along,) = integers(axis) or [1 if n.version < 20 else -2]
    along = range(len(x.shape))[along]
    require(along < len(signal.shape), "the last axis holds the parts of complex numbers")
    if inverse and not onesided:
        # ONNX's tests of this form expect NumPy's rounding error where a product gives the exact 0.
        raise UnsupportedError("an inverse transform that is not one-sided")
    if inverse:
        (points,) = integers(length) or [2 * (x.shape[along] - 1)]
        real = real_signal(g, signal, along, points)
        return g.map("div", g.reshape(real, (*real.shape, 1)), points)
    (points,) = integers(length) or [x.shape[along]]
    return to_pairs(g, fourier(g, signal, along, points, onesided=bool(onesided)))


@rule("STFT", static=[1, 3])
def _short_time(
    n: Call,
    x: Value,
    step: Array,
    window: Value | None = None,
    length: Array | None = None,
    onesided: int = 1,
) -> Value:
    signal = from_real(n.g, x) if len(x.shape) == 2 else _signal(n, x)  # PyTorch exports the first form
    (points,) = integers(length) or [window.size if window else x.shape[1]]
    require(not window or window.shape == (points,), f"its window does not have {points} points")
    return to_pairs(n.g, short_time(n.g, signal, points, step.item(), window, bool(onesided)))


@rule("MelWeightMatrix", static=range(5))
def _mel_weights(
    n: Call, bands: Array, length: Array, rate: Array, lowest: Array, highest: Array, output_datatype: int = 1
) -> Array:
    """Triangles whose corners are evenly spaced in pitch, and rounded down to whole frequency bins."""
    count, points = bands.item(), length.item()
    check_shape([points // 2 + 1, count], "a mel matrix", MOST_COMPUTED)
    first, last = (np.log1p(x.item() / 700) for x in (lowest, highest))
    pitches = np.linspace(first, last, count + 2, endpoint=False)
    hertz = np.concatenate([[lowest.item()], 700 * np.expm1(pitches[1:])])
    corners = (points + 1) * hertz // rate.item()
    require(corners.min() >= 0 and corners.max() <= points // 2, "its edges are outside the spectrum")
    left, centre, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(points // 2 + 1)[:, None]
    slopes = np.where(bins < centre, centre - left, right - centre)
    weights = np.maximum(1 - np.abs(bins - centre) / np.maximum(slopes, 1), 0)
    return np.asarray(weights, type_name(output_datatype))
