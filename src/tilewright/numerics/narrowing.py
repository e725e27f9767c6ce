"""The one rule for whether F16 can hold a constant, which watches both ends of its range.

F16 keeps 11 bits of a number between 2^-14 and 65504. Above that range it clips, and below it each
halving costs a bit, until numbers under 2^-25 vanish. Zeros, infinities and NaN are always held.

A blank has no values to judge, and is taken for ordinary weights, which F16 holds.
"""

import numpy as np

from tilewright.arrays import Array, Bools
from tilewright.blank import as_array, is_blank
from tilewright.numerics.formats import F16_OVERFLOW

F16_LEAST_NORMAL = 2.0**-14
F16_ROUNDING = 2.0**-11
"""The most by which rounding changes a normal number, as a share of it."""

COARSEST = 2.0**-8
"""The most by which it may change a small element of a constant whose other elements are larger."""

NEARLY_LOST = 2.0**-21
"""F16 keeps at most three bits of anything smaller."""

LEAST_MASKED_SCALE = 2.0**-6
"""The least F16 still hides an element from a softmax after it has been multiplied by this."""

GLANCE = 16
"""Items to look at first, which nearly always show that weights do not vanish."""


def fits_f16(values: Array | float, each: bool = True) -> bool:
    """Whether F16 neither clips a constant nor loses it.

    With `each`, every element matters by itself, as a factor does. Without it, an element may vanish
    beside much larger ones, as in a bias.
    """
    values = as_array(values)
    if values.dtype == np.float16 or is_blank(values):
        return True
    if too_large_for_f16(values).size or vanishes_in_f16(values.reshape(-1, 1)).any():
        return False
    small = np.abs(values[np.abs(values) < F16_LEAST_NORMAL]) if each else np.zeros(0)
    return bool((_rounding_errors(small) <= COARSEST * small).all())


def fits_f16_as_well(scaled: Array, weights: Array) -> bool:
    """Whether F16 holds a product's weights, [..., rows, columns], about as well after scaling as before.

    They must fit as a whole, and no column may vanish that did not before. Some weights are always near
    zero, so it is enough that most of each column keeps a few bits.
    """
    if is_blank(scaled):
        return True
    largest = max(scaled.max(), -scaled.min())
    if not (largest < F16_OVERFLOW and (largest >= F16_LEAST_NORMAL or fits_f16(scaled, each=False))):
        return False
    weights = np.broadcast_to(weights, scaled.shape)
    if (vanishes_in_f16(scaled, COARSEST) & ~vanishes_in_f16(weights, COARSEST)).any():
        return False
    small = np.abs(scaled) < NEARLY_LOST
    if not small.any():
        return True
    harmed = small & (scaled != 0) & (np.abs(weights) >= F16_LEAST_NORMAL)
    return bool(2 * np.count_nonzero(harmed, axis=-2).max() < scaled.shape[-2])


def too_large_for_f16(values: Array) -> Array:
    """The elements that F16 would clip."""
    if is_blank(values):
        return np.zeros(0, values.dtype)
    sizes = np.abs(values)
    return values[(sizes >= F16_OVERFLOW) & (sizes < np.inf)]


def vanishes_in_f16(matrices: Array, tolerance: float = F16_ROUNDING) -> Bools:
    """For each column of [..., rows, columns], whether F16 loses over `tolerance` of its largest item."""
    if is_blank(matrices):
        return np.zeros((*matrices.shape[:-2], matrices.shape[-1]), bool)
    lost = np.asarray(~(np.abs(matrices[..., :GLANCE, :]) >= F16_LEAST_NORMAL).any(axis=-2))
    if lost.any():
        columns = np.abs(np.moveaxis(matrices, -2, -1)[lost])
        errors = _rounding_errors(np.minimum(columns, F16_LEAST_NORMAL))
        lost[lost] = errors.max(axis=-1, initial=0) > tolerance * columns.max(axis=-1, initial=0)
    return lost


def _rounding_errors(values: Array) -> Array:
    errors: Array = np.abs(values.astype(np.float16) - values)
    return errors
