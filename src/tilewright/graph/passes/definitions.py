"""The functions that are recognised when they arrive written out, each defined by its normal form."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from tilewright.graph import ops
from tilewright.graph.passes.normal_form import Form, X, apply, as_form, reduce_rows, row_mean
from tilewright.numerics import DType

EXACT = 1e-6
"""The relative difference between coefficients that rounding a few constants to F32 can explain."""

TOLERANCES = {DType.F32: 2e-5, DType.F16: 1e-3}
"""The same for GELU's irrational constants, which people write to five digits or round to F16."""

# The polynomials in which XLA writes erfc, highest power first. It has them from Cephes.
_ERF_BELOW_1 = (7.853861e-5, -8.010194e-4, 5.188328e-3, -2.685381e-2, 0.1128359, -0.3761263, 1.128379)
_ERFC_BELOW_2 = (
    *(0.0232682, -0.1387039, 0.3687425, -0.5824733, 0.6210005),
    *(-0.4944515, 0.340488, -0.2741127, 0.563826),
)
_ERFC_FROM_2 = (-10.47766, 12.9772, -7.495519, 2.921019, -1.015265, 0.4218463, -0.2820767, 0.5641895)
_LOG_OF_LARGEST_F32 = 88.72284


def function_of_elements(form: Form, dtype: DType) -> ops.Map | None:
    """The elementwise operation that a form defines, if there is one."""
    for name, definition in _elementwise_definitions():
        if form.matches(definition, TOLERANCES[dtype] if name.startswith("gelu") else EXACT):
            return ops.Map(name)
    return None


def function_of_rows(form: Form, width: int) -> ops.Softmax | ops.Norm | None:
    """The operation on rows of `width` elements that a form defines, if there is one."""
    if any(form.matches(definition, EXACT) for definition in _softmax_definitions(width)):
        return ops.Softmax()
    for epsilon in sorted({0.0, *(number for number in form.numbers if 1e-37 < number < 1e37)}):
        for norm, definition in _norm_definitions(epsilon):
            if form.matches(definition, EXACT):
                return norm
    return None


@cache
def _elementwise_definitions() -> list[tuple[str, Form]]:
    cubic = math.sqrt(2 / math.pi) * (X + 0.044715 * X * X * X)
    return [
        ("gelu", X / 2 * (1 + apply("erf", X / math.sqrt(2)))),
        ("gelu_tanh", X / 2 * (1 + apply("tanh", cubic))),
        ("gelu_tanh", X * apply("sigmoid", 2 * cubic)),
        ("sigmoid", 1 / (1 + apply("exp", -X))),
        ("erfc", _erfc_of_xla()),
    ]


def _erfc_of_xla() -> Form:
    def polynomial(coefficients: Sequence[float], x: Form) -> Form:
        result = as_form(coefficients[0])
        for coefficient in coefficients[1:]:
            result = result * x + coefficient
        return result

    def if_less(x: Form, bound: float, then: Form | float, otherwise: Form) -> Form:
        return apply("select", apply("lt", x, bound), then, otherwise)

    size, square = apply("abs", X), X * X
    series = if_less(size, 2, polynomial(_ERFC_BELOW_2, 1 / square), polynomial(_ERFC_FROM_2, 1 / square))
    tail = if_less(-square, -_LOG_OF_LARGEST_F32, 0, apply("exp", -square) / size * series)
    return if_less(size, 1, 1 - X * polynomial(_ERF_BELOW_1, square), if_less(X, 0, 2 - tail, tail))


@lru_cache(maxsize=64)
def _softmax_definitions(width: int) -> list[Form]:
    """With the row's maximum subtracted and without, which differ only where exp overflows."""
    exponentials = [apply("exp", X - reduce_rows("max", X, width)), apply("exp", X)]
    return [terms / reduce_rows("sum", terms, width) for terms in exponentials]


@lru_cache(maxsize=64)
def _norm_definitions(epsilon: float) -> list[tuple[ops.Norm, Form]]:
    def spellings(deviation: Form) -> Iterator[Form]:
        variance = row_mean(deviation * deviation)
        # Flax keeps a variance from being negative. The kernel's is a sum of squares, so that guard holds.
        for guarded in (variance, apply("max", variance, 0)):
            yield deviation / apply("sqrt", guarded + epsilon)

    deviations = {True: X - row_mean(X), False: X}
    return [(ops.Norm(epsilon, centred), form) for centred, x in deviations.items() for form in spellings(x)]
