"""How far numbers are from what they should be."""

import numpy as np

from tilewright.arrays import Array
from tilewright.blank import is_blank

ENOUGH = 2**16
"""How many elements are enough to take a median from."""


def largest(values: Array) -> float:
    """The greatest finite magnitude. That of a blank is taken to be 1."""
    if is_blank(values):
        return 1.0
    found = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return found if np.isfinite(found) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def relative_error(got: Array, wanted: Array) -> float:
    """The error's length over that of `wanted`. Infinite if the two are not finite in the same places."""
    with np.errstate(all="ignore"):
        error, length = (
            _length(np.subtract(got, wanted, dtype=np.result_type(got, np.float32))),
            _length(wanted),
        )
    if np.isfinite(error):
        return error / length if length else float(error > 0)
    finite = np.isfinite(wanted)
    if np.array_equal(got[~finite], wanted[~finite], equal_nan=True) and np.isfinite(got[finite]).all():
        return relative_error(got[finite].astype(np.float64), wanted[finite])
    return np.inf


def typical_error(got: Array, wanted: Array) -> float:
    """The median of the elements' relative errors, which an outlier cannot hide as it can the length's."""
    got, wanted = _some(got), _some(wanted)
    counted = np.isfinite(wanted) & np.isfinite(got) & (wanted != 0)
    errors = np.abs((got[counted] - wanted[counted]) / wanted[counted])
    return float(np.median(errors)) if len(errors) >= 16 else 0.0


def typical_magnitude(values: Array) -> float:
    """The median of the magnitudes that are finite and not 0."""
    magnitudes = np.abs(_some(values))
    counted = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.median(counted)) if len(counted) else 0.0


def _length(values: Array) -> float:
    flat = values.reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))


def _some(values: Array) -> Array:
    places = np.arange(values.size) if values.size <= ENOUGH else _scattered(values.size)
    taken: Array = np.asarray(values).flat[places]
    return taken.astype(np.float64)


def _scattered(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=ENOUGH)


def all_finite(values: Array) -> bool:
    """Whether no element is infinite or NaN. Those of a blank are taken to be finite."""
    return is_blank(values) or bool(np.isfinite(values).all())
