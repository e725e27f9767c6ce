"""Packing a matrix: by rounding it, or by finding the codes and scales that it was expanded from.

A quantised model's weights are expanded when it is imported, so that every pass can merge, scale, stack and
slice them as it does any others. None of that takes a group of weights off its grid. `recover` finds the grid
again, and accepts a packing only after it has expanded it and compared it with the matrix.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bools, Floats
from tilewright.numerics.formats import FP8_MAX, DType, decode, encode
from tilewright.numerics.packing import BITS, Packing, expand, levels, to_words
from tilewright.parallel import in_parallel

WEIGHTS_AT_ONCE = 2**18
"""A matrix is packed in parts of about this size, which stay in the host's cache."""

GROUPS = (0, 256, 128, 64, 32, 16)
"""The sizes of group that `recover` looks for."""

TOLERANCE = 2.0**-9
"""How far a recovered weight may be off, as a share of its group's largest. It allows four roundings to F16:
of the model's own weight, of the weight that its scale was found from, of that scale, and of the result."""

SAMPLE_ROWS = 4
"""A packing is tried on this many rows before it is tried on all."""

SAMPLE_WEIGHTS = 32
"""A scale is tried on this many weights of a group before it is tried on all."""


class PackedMatrix(NamedTuple):
    """The arrays have the matrix's leading axes."""

    packing: Packing
    arrays: tuple[Array, ...]  # the words, the scales, and the offsets if there are any
    error: float  # the length of what packing changed, over that of the matrix


Grids = tuple[Floats, Floats]
"""The scale and the offset of each group, as columns."""


def quantise(matrix: Array, packing: Packing) -> PackedMatrix:
    """Round each weight to the nearest level. A group's weight of largest magnitude gets the lowest one."""

    def grids(groups: Floats) -> Grids:
        scales = _extremes(groups) / levels(packing.kind)[0]
        return _in_f16(scales), np.zeros_like(scales)

    packed = _pack(matrix, packing, grids, None)
    assert packed
    return packed


def recover(matrix: Array, exactly: bool = False) -> PackedMatrix | None:
    """The smallest packing that gives the matrix back, to within `TOLERANCE` or `exactly`, if any does."""
    width, tolerance = matrix.shape[-1], 0 if exactly else TOLERANCE
    first = matrix[(0,) * (matrix.ndim - 2)]
    sample = first[:: max(len(first) // SAMPLE_ROWS, 1)]
    packings = [
        Packing(kind, group, has_offsets)
        for kind in BITS
        for group in GROUPS
        for has_offsets in ((False,) if kind == "fp8" else (False, True))
        if group < width
    ]
    for packing in sorted(packings, key=lambda packing: packing.row_bytes(width)):
        grids = partial(_find_grids, packing=packing, tolerance=tolerance)
        if _pack(sample, packing, grids, tolerance) and (packed := _pack(matrix, packing, grids, tolerance)):
            return packed
    return None


class _NoGridError(Exception):
    """Some group of weights lies on no grid of the packing that is being tried."""


def _pack(
    matrix: Array, packing: Packing, grids: Callable[[Floats], Grids], tolerance: float | None
) -> PackedMatrix | None:
    """Pack each group on the grid that `grids` gives it. None if some weight is off by over `tolerance`."""
    *outer, height, width = matrix.shape
    step = max(WEIGHTS_AT_ONCE // width, 1)
    parts = [
        (*index, slice(row, row + step)) for index in np.ndindex(*outer) for row in range(0, height, step)
    ]
    padded = width + -width % packing.grain
    words = np.empty((*outer, height, padded // packing.per_word), np.int32)
    scales, offsets = (np.empty((*outer, height, packing.groups(width)), np.float16) for _ in range(2))
    arrays = (words, scales, offsets) if packing.has_offsets else (words, scales)

    def pack_part(part: tuple[int | slice, ...]) -> tuple[float, float]:
        """Returns the sums of the squares of the errors and of the weights."""
        rows = np.ascontiguousarray(matrix[part], np.float32)
        if padded > width:  # a copy of a weight lies on the same grid
            rows = np.pad(rows, [(0, 0), (0, padded - width)], "edge")
        groups = rows.reshape(-1, packing.group or padded)
        with np.errstate(all="ignore"):
            scale, offset = grids(groups)
            codes = _nearest_codes(packing.kind, groups, scale, offset)
            words[part] = to_words(codes.reshape(rows.shape), packing.bits)
            scales[part], offsets[part] = scale.reshape(len(rows), -1), offset.reshape(len(rows), -1)
            errors = expand(packing.kind, *(x[part] for x in arrays)) - rows
        if tolerance is not None:
            allowed = tolerance * np.abs(_extremes(groups))
            if tolerance:  # the scale of a tiny group is subnormal, but its weights count for little
                allowed = np.maximum(allowed, tolerance / 4 * np.abs(rows).mean())
            if not (np.abs(errors.reshape(groups.shape)) <= allowed).all():
                raise _NoGridError
        return float(np.square(errors[:, :width]).sum()), float(np.square(rows[:, :width]).sum())

    try:
        wrong, whole = np.sum(in_parallel(pack_part, parts), axis=0)
    except _NoGridError:
        return None
    return PackedMatrix(packing, arrays, float(np.sqrt(wrong / whole)) if whole else 0.0)


def _extremes(groups: Floats) -> Floats:
    """The weight of largest magnitude in each group, with its sign."""
    return np.take_along_axis(groups, np.abs(groups).argmax(axis=1, keepdims=True), axis=1)


def _in_f16(numbers: Floats) -> Floats:
    return decode(encode(numbers, DType.F16)[0], DType.F16)


def _nearest_codes(kind: str, groups: Floats, scales: Floats, offsets: Floats) -> Array:
    steps = (groups - offsets) / np.where(scales == 0, np.float32(np.inf), scales)
    if kind == "fp8":
        return encode(steps, DType.FP8)[0]
    lowest, highest = levels(kind)[[0, -1]]
    return np.asarray((np.rint(steps).clip(lowest, highest) - lowest).astype(np.uint8))


def _find_grids(groups: Floats, packing: Packing, tolerance: float) -> Grids:
    """For each group, the first of the possible grids on which all of its weights lie."""
    scales, offsets = np.zeros((2, len(groups), 1), np.float32)
    extremes, lowest, highest = _extremes(groups), groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    allowed = tolerance / 2 * np.abs(extremes)  # the other half is for rounding the grid and the result

    def lie_on(rows: Array, count: int | None, scale: Floats, offset: Floats) -> Bools:
        weights = groups[rows, :count]
        numbers = levels(packing.kind)[_nearest_codes(packing.kind, weights, scale[rows], offset[rows])]
        close: Bools = np.abs(numbers * scale[rows] + offset[rows] - weights) <= allowed[rows]
        return np.asarray(close.all(axis=1))

    pending = np.ones(len(groups), bool)
    for scale, offset in _possible_grids(packing, extremes, lowest, highest, whole_first=not tolerance):
        rows = np.flatnonzero(pending)
        for count in (SAMPLE_WEIGHTS, None):
            rows = rows[lie_on(rows, count, scale, offset)]
        scales[rows], offsets[rows], pending[rows] = scale[rows], offset[rows], False
        if not pending.any():
            return scales, offsets
    raise _NoGridError


def _possible_grids(
    packing: Packing, extremes: Floats, lowest: Floats, highest: Floats, whole_first: bool
) -> Iterator[Grids]:
    """Grids that have a level at each group's extreme weight, or with offsets at both of its ends."""
    half, zeros = 2 ** (packing.bits - 1), np.zeros_like(extremes)
    if packing.kind == "fp8":  # a power of two in the scale changes only the codes' exponents
        for level in levels("fp8")[levels("fp8") > FP8_MAX / 2]:
            yield extremes / level, zeros
        return
    if whole_first:  # the weights of an integer product are whole numbers
        yield zeros + 1, lowest + half if packing.has_offsets else zeros
    if packing.has_offsets:
        for steps in range(2 * half - 1, 0, -1):
            scales = (highest - lowest) / np.float32(steps)
            yield scales, lowest + (steps + 1) // 2 * scales
    else:
        for steps in range(half, 0, -1):
            yield extremes / np.float32(-steps), zeros
