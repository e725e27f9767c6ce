"""Discrete Fourier transforms, as products with a matrix of sines and cosines.

The matrix unit does that faster than tiles could exchange the stages of a fast transform. Only a long
transform, whose matrix would fill the chip, is split into shorter ones. No operand is rounded to FP8.
"""

import math

import numpy as np

from tilewright.arrays import shape_along
from tilewright.errors import UnsupportedError
from tilewright.graph.builder import Graph
from tilewright.graph.composites.arrays import move_axis, pad_axis
from tilewright.graph.composites.complex_numbers import Complex, bilinear, multiply
from tilewright.graph.ir import Value
from tilewright.graph.ops import require

LONGEST_WHOLE = 1024
"""A longer transform is split, if its length is not prime."""
LONGEST_PRIME = 8192


def fourier(
    g: Graph, x: Complex, axis: int, length: int, inverse: bool = False, onesided: bool = False
) -> Complex:
    """The transform of `length` points along an axis, which is cut or padded with zeros. It is not scaled.

    With `onesided`, only the frequencies up to `length // 2` are given.
    """
    require(length > 0, f"a Fourier transform cannot have {length} points")
    rows = x.each(lambda part: g.slice(move_axis(g, part, axis, -1), -1, 0, length))
    result = _of_rows(g, rows, length, length // 2 + 1 if onesided else length, inverse)
    return result.each(lambda part: move_axis(g, part, -1, axis))


def real_signal(g: Graph, x: Complex, axis: int, length: int) -> Value:
    """The inverse of a one-sided transform, not scaled. Each frequency stands for its mirror image too."""
    count = min(x.shape[axis], length // 2 + 1)
    frequencies = np.arange(count).reshape(shape_along(axis, len(x.shape)))
    weights = g.constant(np.where(2 * frequencies % length == 0, 1, 2), dtype=str(x.real.dtype))
    x = x.each(lambda part: g.map("mul", g.slice(part, axis, 0, count), weights))
    return fourier(g, x, axis, length, inverse=True).real


def short_time(g: Graph, x: Complex, length: int, step: int, window: Value | None, onesided: bool) -> Complex:
    """The transform of each frame of a signal [..., time], as [..., frames, frequencies]."""

    def frames(part: Value) -> Value:
        windows = g.windows(part, -1, length, step)
        return g.map("mul", windows, window) if window and not (x.is_real and part is x.imag) else windows

    return fourier(g, x.each(frames), -1, length, onesided=onesided)


def _of_rows(g: Graph, x: Complex, length: int, frequencies: int, inverse: bool) -> Complex:
    """The first `frequencies` of each row's transform. Rows may be shorter than `length`."""
    factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length > LONGEST_WHOLE and factor > 1:
        return _in_two_steps(g, x, factor, length // factor, inverse).each(
            lambda part: g.slice(part, -1, 0, frequencies)
        )
    if length > LONGEST_PRIME:
        raise UnsupportedError(f"a Fourier transform whose length has the prime factor {length}")
    matrix = _roots(g, (x.shape[-1], frequencies), length, inverse, str(x.real.dtype))
    return bilinear(g, lambda rows, columns: g.matmul(rows, columns, fp8=False), x, matrix)


def _in_two_steps(g: Graph, x: Complex, height: int, width: int, inverse: bool) -> Complex:
    """Cooley and Tukey's step: see each row as a matrix, and transform its columns and then its rows."""
    *outer, given = x.shape
    length = height * width
    x = x.each(lambda part: g.reshape(pad_axis(g, part, -1, 0, length - given), (*outer, height, width)))
    x = fourier(g, x, -2, height, inverse)
    x = multiply(g, x, _roots(g, (height, width), length, inverse, str(x.real.dtype)))
    x = fourier(g, x, -1, width, inverse)
    return x.each(lambda part: g.reshape(move_axis(g, part, -1, -2), (*outer, length)))


def _roots(g: Graph, shape: tuple[int, int], length: int, inverse: bool, dtype: str) -> Complex:
    """exp(∓2πi × row × column / length). Its zeros are exact, so a real signal's mean comes out real."""
    angles = np.arange(length) * (2 if inverse else -2) * np.pi / length
    turns = np.multiply.outer(*(np.arange(size, dtype=np.int32) for size in shape)) % length
    tables = [np.round(function(angles), 14).astype(np.float32) for function in (np.cos, np.sin)]
    return Complex(*(g.constant(table[turns], "fourier", dtype) for table in tables))
