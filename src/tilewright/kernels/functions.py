"""The elementwise functions: what each means in NumPy, the types that it takes, and what prices it.

Integers wrap around and divide as XLA's do: towards zero, with x / 0 = -1 and x rem 0 = x. A shift
by a negative count, or by 32 or more, moves every bit out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Array
from tilewright.jit import jit

FLOATS, NUMBERS, INTEGERS, BITS, ANY = "f", "fi", "i", "ib", "fib"
"""Sets of NumPy's letters for floating-point, integer and boolean types."""

UNLISTED = "unlisted"
"""The step that prices a function for which PopLibs has no figure."""


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Array]
    arity: int = 1
    kinds: str = FLOATS
    steps: tuple[str, ...] = (UNLISTED,)  # the rows of the price list that it is made of
    tests: bool = False  # whether its result is boolean whatever its operands are
    grows: bool = False  # whether finite operands may give a result that is too large

    def __call__(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.apply(*operands), bool if self.tests else operands[-1].dtype)


@jit
def _error_function(values: Array, complement: bool) -> Array:
    results = np.empty_like(values)
    for i in range(len(values)):
        results[i] = math.erfc(values[i]) if complement else math.erf(values[i])
    return results


def _erf(x: Array, complement: bool = False) -> Array:
    return _error_function(np.array(x, np.float64).reshape(-1), complement).reshape(np.shape(x))


def _gelu_tanh(x: Array) -> Array:
    inner = np.clip(x, -8, 8)  # beyond which tanh is ±1 anyway, and the cubic might overflow
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (inner + 0.044715 * inner * inner * inner)))


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else np.where(y == 0, -1, (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _log10(x: Array) -> Array:
    """Rounded from F64, so that it is exact at the powers of ten."""
    return np.log10(x.astype(np.float64))


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _shift_right_logical(x: Array, y: Array) -> Array:
    return np.right_shift(x.astype(np.uint32), y.astype(np.uint32)).astype(np.int32)


def _comparison(apply: Callable[..., Array]) -> Function:
    return Function(apply, 2, ANY, ("compare",), tests=True)


FUNCTIONS = {
    "add": Function(np.add, 2, NUMBERS, ("add",), grows=True),
    "sub": Function(np.subtract, 2, NUMBERS, ("add",), grows=True),
    "mul": Function(np.multiply, 2, NUMBERS, ("add",), grows=True),
    "div": Function(_divide, 2, NUMBERS, ("div",)),
    "rem": Function(_remainder, 2, NUMBERS),
    "pow": Function(_power, 2, NUMBERS, grows=True),
    "max": Function(np.maximum, 2, ANY, ("max",)),
    "min": Function(np.minimum, 2, ANY, ("max",)),
    "neg": Function(np.negative, 1, NUMBERS, ("scalar",), grows=True),
    "abs": Function(np.abs, 1, NUMBERS, ("scalar", "max"), grows=True),
    "sign": Function(np.sign, 1, NUMBERS, ("compare", "compare", "add")),
    "relu": Function(lambda x: np.maximum(x, 0), 1, NUMBERS, ("add",)),
    "floor": Function(np.floor),
    "ceil": Function(np.ceil),
    "round": Function(np.rint),
    "round_away": Function(_round_away),
    "exp": Function(np.exp, steps=("exp",), grows=True),
    "expm1": Function(np.expm1, grows=True),
    "log": Function(np.log, steps=("log",)),
    "log2": Function(np.log2, steps=("log",)),
    "log10": Function(_log10, steps=("log", "div")),
    "log1p": Function(np.log1p),
    "sqrt": Function(np.sqrt, steps=("sqrt",)),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), steps=("rsqrt",)),
    "cbrt": Function(np.cbrt),
    "sigmoid": Function(lambda x: 1 / (1 + np.exp(-x)), steps=("sigmoid",)),
    "erf": Function(_erf, steps=("erf",)),
    "erfc": Function(lambda x: _erf(x, complement=True), steps=("erf", "scalar")),
    "gelu": Function(lambda x: x * _erf(-x / math.sqrt(2), complement=True) / 2, steps=("gelu",)),
    "gelu_tanh": Function(_gelu_tanh),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tan": Function(np.tan),
    "asin": Function(np.arcsin),
    "acos": Function(np.arccos),
    "atan": Function(np.arctan),
    "atan2": Function(np.arctan2, 2),
    "sinh": Function(np.sinh, grows=True),
    "cosh": Function(np.cosh, grows=True),
    "tanh": Function(np.tanh, steps=("log",)),
    "asinh": Function(np.arcsinh),
    "acosh": Function(np.arccosh),
    "atanh": Function(np.arctanh),
    "eq": _comparison(np.equal),
    "ne": _comparison(np.not_equal),
    "lt": _comparison(np.less),
    "le": _comparison(np.less_equal),
    "gt": _comparison(np.greater),
    "ge": _comparison(np.greater_equal),
    "select": Function(np.where, 3, ANY, ("select",)),
    "and": Function(np.bitwise_and, 2, BITS),
    "or": Function(np.bitwise_or, 2, BITS),
    "xor": Function(np.bitwise_xor, 2, BITS),
    "not": Function(np.invert, 1, BITS, ("scalar",)),
    "shift_left": Function(np.left_shift, 2, INTEGERS),
    "shift_right": Function(np.right_shift, 2, INTEGERS),
    "shift_right_logical": Function(_shift_right_logical, 2, INTEGERS),
}

REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
"""The function that each reduction folds a row with."""


def reducing_ufunc(reduction: str) -> np.ufunc:
    """NumPy's function for one of `REDUCTIONS`, with its methods `reduce` and `at`."""
    function = FUNCTIONS[REDUCTIONS[reduction]].apply
    assert isinstance(function, np.ufunc)
    return function
