"""Functions of each element."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from differential.intervals import Interval, pointwise, select
from differential.operations.table import bounds_of, define, on_arrays

APPROXIMATION = 2.0**-21
"""The absolute error of the polynomials with which XLA and ONNX Runtime compute a bounded function."""

TANH_FOR_GELU = 5e-4
"""In F16 the chip computes GELU in its tanh form, which is within this of the exact one."""

exact = partial(pointwise, roundings=0)
basic = partial(pointwise, can_be_exact=True)
elementary = partial(pointwise, roundings=4)
bounded = partial(pointwise, roundings=4, absolute=APPROXIMATION)


define("add", partial(basic, np.add), operator.add, operator.add, "Add")
define("sub", partial(basic, np.subtract), operator.sub, operator.sub, "Sub")
define("mul", partial(basic, np.multiply, turns=(0,)), operator.mul, operator.mul, "Mul")

# A division may be a product with the reciprocal, and so round twice.
define(
    "div", partial(pointwise, np.divide, roundings=2, turns=(0,)), operator.truediv, operator.truediv, "Div"
)
define(
    "maximum",
    partial(exact, np.maximum),
    lambda x, y: torch.maximum(x, y) if torch.is_tensor(y) else x.clamp(min=y),
    jnp.maximum,
    "Max",
)
define(
    "minimum",
    partial(exact, np.minimum),
    lambda x, y: torch.minimum(x, y) if torch.is_tensor(y) else x.clamp(max=y),
    jnp.minimum,
    "Min",
)
define("clip", partial(exact, np.clip), torch.clamp, jnp.clip, "Clip")
define("neg", partial(exact, np.negative), torch.neg, jnp.negative, "Neg")
define("abs", partial(exact, np.abs, turns=(0,)), torch.abs, jnp.abs, "Abs")
define("sign", partial(exact, np.sign), torch.sign, jnp.sign, "Sign", ignores_nan=("torch", "onnx"))
define("floor", partial(exact, np.floor), torch.floor, jnp.floor, "Floor")
define("ceil", partial(exact, np.ceil), torch.ceil, jnp.ceil, "Ceil")
define("round", partial(exact, np.rint), torch.round, jnp.round, "Round")
define("trunc", partial(exact, np.trunc), torch.trunc, jnp.trunc)
define("relu", partial(exact, lambda x: np.maximum(x, 0)), torch.relu, jax.nn.relu, "Relu")
define(
    "square",
    partial(basic, np.square, turns=(0,)),
    lambda x: x * x,
    jnp.square,
    lambda n, x: n("Mul", x, x),
)
define(
    "power",
    lambda x, exponent: elementary(lambda x: x**exponent, x, turns=(0,)),
    lambda x, exponent: x**exponent,
    lambda x, exponent: x**exponent,
    lambda n, x, exponent: n("Pow", x, exponent),
)
define("expm1", partial(elementary, np.expm1), torch.expm1, jnp.expm1)
define("log", partial(bounded, np.log), torch.log, jnp.log, "Log")
define("log1p", partial(bounded, np.log1p), torch.log1p, jnp.log1p)
define("log2", partial(elementary, np.log2, can_be_exact=True), torch.log2)
define("sqrt", partial(pointwise, np.sqrt, roundings=2), torch.sqrt, jnp.sqrt, "Sqrt")
define(
    "rsqrt",
    partial(elementary, lambda x: 1 / np.sqrt(x)),
    torch.rsqrt,
    jax.lax.rsqrt,
    lambda n, x: n("Reciprocal", n("Sqrt", x)),
)
define("tanh", partial(bounded, np.tanh), torch.tanh, jnp.tanh, "Tanh")
define("sigmoid", partial(bounded, on_arrays(torch.sigmoid)), torch.sigmoid, jax.nn.sigmoid, "Sigmoid")
define(
    "softplus",
    partial(bounded, lambda x: np.logaddexp(x, 0)),
    functional.softplus,
    jax.nn.softplus,
    "Softplus",
)
define("elu", partial(bounded, on_arrays(functional.elu)), functional.elu, jax.nn.elu, "Elu")
define(
    "leaky_relu",
    lambda x, slope: pointwise(lambda x: np.where(x < 0, x * slope, x), x, roundings=2, turns=(0,)),
    lambda x, slope: functional.leaky_relu(x, slope),
    lambda x, slope: jax.nn.leaky_relu(x, slope),
    lambda n, x, slope: n("LeakyRelu", x, alpha=float(slope)),
)


def _exp(x):
    """A recognised softmax gives the mathematical value where its terms overflow, or all underflow."""
    result = elementary(np.exp, x)
    high = np.where(np.isfinite(x.high), np.maximum(result.high, x.form.tiny), result.high)
    return Interval(result.low, high, x.form, np.isposinf(high))


def _erf(x):
    """A written-out GELU may become the chip's, so its erf has that one's error."""
    allowed = TANH_FOR_GELU if x.form.dtype is np.float16 else APPROXIMATION
    return elementary(on_arrays(torch.erf), x, absolute=allowed)


def _gelu(x, approximate):
    """Frameworks add 1 to an erf or a tanh, which cancels for a negative x. They differ at infinity."""
    x, function = x.unknown_where(np.isinf), on_arrays(functional.gelu, approximate=approximate)
    allowed = np.minimum(x.magnitude, 8) * max(APPROXIMATION, x.form.unit)
    if x.form.dtype is np.float16 and approximate == "none":
        allowed = allowed + np.minimum(x.magnitude, 1) * TANH_FOR_GELU
    return elementary(function, x, turns=(-0.752,), absolute=np.nan_to_num(allowed))


define("exp", _exp, torch.exp, jnp.exp, "Exp")
define("erf", _erf, torch.erf, jax.lax.erf, "Erf")
define(
    "gelu",
    _gelu,
    functional.gelu,
    lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    lambda n, x, approximate: n("Gelu", x, approximate=approximate),
)
define(
    "floor_divide",
    lambda x, y: bounds_of("floor", bounds_of("div", x, y)),
    operator.floordiv,
    operator.floordiv,
)


def _remainder(x, y):
    """It is exact for exact operands, and otherwise may jump."""
    result = pointwise(np.mod, x, y, can_be_exact=True)
    return Interval(result.low, result.high, x.form, (x.width > 0) | (y.width > 0))


define("remainder", _remainder, operator.mod, operator.mod)

# Conditions, and the guards that are made of them


def _equal(x, y):
    return exact(np.minimum, exact(np.less_equal, x, y), exact(np.greater_equal, x, y))


def _nan_to_num(x, limit):
    return exact(lambda x: np.nan_to_num(x, nan=0, posinf=limit, neginf=-limit), x)


define("less", partial(exact, np.less), operator.lt, operator.lt, "Less")
define("greater", partial(exact, np.greater), operator.gt, operator.gt, "Greater")
define("equal", _equal, operator.eq, operator.eq, "Equal")
define("is_nan", partial(exact, np.isnan), torch.isnan, jnp.isnan, "IsNaN")
define("logical_not", partial(exact, lambda x: 1 - x), operator.invert, operator.invert, "Not")
define("where", select, torch.where, jnp.where, "Where")
define(
    "masked_fill",
    lambda x, mask, fill: select(mask, fill, x),
    torch.Tensor.masked_fill,
    lambda x, mask, fill: jnp.where(mask, fill, x),
    lambda n, x, mask, fill: n("Where", mask, fill, x),
)
define(
    "nan_to_num",
    _nan_to_num,
    lambda x, limit: torch.nan_to_num(x, 0, limit, -limit),
    lambda x, limit: jnp.nan_to_num(x, posinf=limit, neginf=-limit),
    lambda n, x, limit: n(
        "Where", n("IsNaN", x), 0, n("Where", n("IsInf", x), n("Mul", n("Sign", x), limit), x)
    ),
)
