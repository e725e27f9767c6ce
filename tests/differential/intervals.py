"""Interval arithmetic, which bounds what rounding may do to each element of a program's result.

An interval holds every result that the program's own operations could give, in their own order, if each
rounded to a `Format`. Its width is the judge's tolerance, so an element that cancels gets a wide one, and
an exact zero or tie gets none. Nothing here comes from Tilewright.

An element is in one of three states:

- finite, between `low` and `high`;
- certainly NaN or an infinity, which both bounds then are;
- unknown, with the bounds -inf and inf. It may be anything, even NaN, as after a division by about 0.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Format(NamedTuple):
    dtype: type
    unit: float  # the relative error of one rounding
    tiny: float  # the absolute error of one rounding near 0
    largest: float  # beyond which the framework itself overflows


F32 = Format(np.float32, 2.0**-24, 2.0**-126, float(np.finfo(np.float32).max))
F16 = Format(np.float16, 2.0**-11, 2.0**-25, 65504.0)
F16_FOR_F32 = F16._replace(largest=F32.largest)
"""An F32 model in the precision f16. A value beyond F16 must be right all the same, or be warned of."""


class Interval:
    def __init__(self, low, high, form, unknown=False):
        low, high = np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64))
        is_special = (np.isinf(low) & (low == high)) | (np.isnan(low) & np.isnan(high))
        is_finite = np.maximum(abs(low), abs(high)) <= form.largest
        self.unknown = ~(is_special | is_finite) | unknown
        self.low, self.high = np.where(self.unknown, -np.inf, low), np.where(self.unknown, np.inf, high)
        self.form, self.shape = form, low.shape

    @staticmethod
    def of_constant(data, form):
        """A constant may be rounded to the format's number of bits, but may not vanish or be clipped."""
        data = np.asarray(data, np.float64)
        is_exact = (data.astype(form.dtype) == data) | ~np.isfinite(data)
        slack = np.where(is_exact, 0, abs(data) * form.unit)
        return Interval(data - slack, np.minimum(data + slack, np.maximum(data, form.largest)), form)

    @property
    def width(self):
        return np.where(np.isfinite(self.low) | self.unknown, self.high - self.low, 0)

    @property
    def magnitude(self):
        return np.maximum(abs(self.low), abs(self.high))

    def in_format(self, form):
        return Interval(self.low, self.high, form)

    def unknown_where(self, test):
        """Give up on the elements that pass a test, such as `np.isnan`."""
        return Interval(self.low, self.high, self.form, test(self.low))

    def rounded(self, count, magnitude=None, absolute=0.0, is_exact=False):
        """After `count` roundings of numbers up to `magnitude`, and an `absolute` error besides."""
        own = self.magnitude
        magnitude = own if magnitude is None else magnitude
        slack = np.where(magnitude > 0, count * (self.form.unit * magnitude + self.form.tiny), 0) + absolute
        slack = np.where(np.isfinite(own) & ~np.asarray(is_exact), slack, 0)
        low, high = self.low - slack, self.high + slack
        keeps_sign = (magnitude <= own * (1 + 1e-9)) & (np.asarray(absolute) == 0)  # nothing has cancelled
        low = np.where(keeps_sign & (self.low >= 0), np.maximum(low, 0), low)
        high = np.where(keeps_sign & (self.high <= 0), np.minimum(high, 0), high)
        return Interval(low, high, self.form, np.isfinite(own) & (magnitude > self.form.largest))


def pointwise(function, *operands, roundings=1, turns=(), absolute=0.0, can_be_exact=False):
    """A function of each element, which is monotonic in each operand between its `turns`."""
    points = [[x.low, x.high, *(np.clip(turn, x.low, x.high) for turn in turns)] for x in operands]
    values = np.array([function(*corner) for corner in itertools.product(*points)], np.float64)
    unknown = np.isnan(values).any(0) & ~np.isnan(values).all(0)
    for operand in operands:
        unknown = unknown | operand.unknown
    result = Interval(values.min(0), values.max(0), operands[0].form, unknown)
    is_exact = can_be_exact & (result.width == 0) & (result.low.astype(result.form.dtype) == result.low)
    return result.rounded(roundings, absolute=absolute, is_exact=is_exact)


def monotonic(function, *operands, roundings=0):
    """A function of whole arrays that no increase of an element decreases, such as a view or a sum."""
    low, high = function(*(x.low for x in operands)), function(*(x.high for x in operands))
    unknown = np.isnan(function(*(np.where(x.unknown, np.nan, 0) for x in operands)))
    result = Interval(low, high, operands[0].form, unknown)
    if not roundings:
        return result
    magnitude = abs(function(*(np.where(np.isfinite(x.low), x.magnitude, 0) for x in operands)))
    return result.rounded(roundings, np.maximum(magnitude, result.magnitude))


def bilinear(function, left, right, terms):
    """Sums of `terms` products. One that meets an infinity is unknown, since 0 may be its other factor."""
    middles = [np.where(np.isfinite(x.low), (x.low + x.high) / 2, 0) for x in (left, right)]
    sizes = [np.where(np.isfinite(x.low), x.magnitude, 0) for x in (left, right)]
    middle, magnitude = function(*middles), function(*sizes)
    radius = np.maximum(magnitude - function(*map(abs, middles)), 0)

    def meets(test):
        return np.isnan(function(*(np.where(test(x.low), np.nan, 0) for x in (left, right))))

    middle = np.where(meets(np.isnan), np.nan, middle)
    result = Interval(middle - radius, middle + radius, left.form, meets(np.isinf))
    return result.rounded(roundings_of_sum(terms) + 1, magnitude)


def roundings_of_sum(terms):
    """What a sum by halves needs, with one to spare. The worst order would need one for each term."""
    return 1 + np.log2(max(terms, 1))


def select(condition, x, y):
    """Where the condition is in doubt, the result is anywhere between the two."""
    low = np.where(condition.low > 0, x.low, np.where(condition.high < 1, y.low, np.minimum(x.low, y.low)))
    high = np.where(
        condition.low > 0, x.high, np.where(condition.high < 1, y.high, np.maximum(x.high, y.high))
    )
    return Interval(low, high, x.form, (condition.width > 0) & (np.isnan(x.low) != np.isnan(y.low)))


def argmax(x):
    """Along the last axis: the first NaN, or the first of exact ties, or any element that may be greatest."""
    contends = np.isnan(x.low) | (x.high >= x.low.max(-1, keepdims=True))
    first, last = contends.argmax(-1), x.shape[-1] - 1 - contends[..., ::-1].argmax(-1)
    is_tie = ~(contends & (x.width > 0)).any(-1)
    unknown = x.unknown.any(-1, keepdims=True)
    return Interval(first[..., None], np.where(is_tie, first, last)[..., None], x.form, unknown)
