"""Functions of each element, and conversions."""

import math
from functools import partial, reduce

from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.frontends.onnx.tensors import carrier, type_name
from tilewright.graph import Value, composites
from tilewright.graph.constants import uniform
from tilewright.graph.ops import require

_ALIKE = "Relu Sign Exp Expm1 Log Log1p Sqrt Sigmoid Erf Floor Ceil Round Sin Cos Tan Asin Acos Atan"
_ALIKE += " Sinh Cosh Tanh Asinh Acosh Atanh And Or Xor Not"
_ALIKE += " Add Sub Mul Div Neg Abs"
_RENAMED = {
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "BitwiseNot": "not",
    "Where": "select",
}


def _function(name: str, n: Call, *operands: Value) -> Value:
    return n.g.map(name, *operands)


def _of_all(name: str, n: Call, *operands: Value) -> Value:
    return reduce(partial(n.g.map, name), operands)


for _operator, _name in ({x: x.lower() for x in _ALIKE.split()} | _RENAMED).items():
    rule(_operator)(partial(_function, _name))
for _operator, _name in {"Max": "max", "Min": "min", "Sum": "add"}.items():
    rule(_operator)(partial(_of_all, _name))


@rule("Mean")
def _mean(n: Call, *operands: Value) -> Value:
    return n.g.map("div", _of_all("add", n, *operands), len(operands))


@rule("Reciprocal")
def _reciprocal(n: Call, x: Value) -> Value:
    return n.g.map("div", 1, x)


@rule("Pow")
def _pow(n: Call, x: Value, exponent: Value) -> Value:
    """Operands of two types meet in F32, except that an integer to a whole power stays exact."""
    number = uniform(exponent)
    is_whole = number is not None and number.is_integer() and 0 <= number < 2**31
    working = str(x.dtype) if x.dtype is exponent.dtype or (is_whole and not x.dtype.is_float) else "f32"
    return n.g.cast(composites.power(n.g, n.g.cast(x, working), n.g.cast(exponent, working)), str(x.dtype))


@rule("Mod")
def _mod(n: Call, x: Value, y: Value, fmod: int = 0) -> Value:
    return n.g.map("rem", x, y) if fmod else composites.modulo(n.g, x, y)


@rule("BitShift")
def _shift(n: Call, x: Value, y: Value, direction: str) -> Value:
    require(direction in ("LEFT", "RIGHT"), f"unknown direction {direction!r}")
    return n.g.map("shift_left" if direction == "LEFT" else "shift_right", x, y)


@rule("Clip")
def _clip(n: Call, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    x = n.g.map("max", x, min) if min else x
    return n.g.map("min", x, max) if max else x


@rule("LeakyRelu")
def _leaky_relu(n: Call, x: Value, alpha: float = 0.01) -> Value:
    return composites.leaky_relu(n.g, x, alpha)


@rule("PRelu")
def _parametric_relu(n: Call, x: Value, slope: Value) -> Value:
    return n.g.map("add", n.g.map("relu", x), n.g.map("mul", n.g.map("min", x, 0), slope))


@rule("Elu")
def _elu(n: Call, x: Value, alpha: float = 1) -> Value:
    return composites.elu(n.g, x, alpha)


@rule("Selu")
def _selu(n: Call, x: Value, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return n.g.map("mul", composites.elu(n.g, x, alpha), gamma)


@rule("Softplus")
def _softplus(n: Call, x: Value) -> Value:
    return composites.softplus(n.g, x)


@rule("Gelu")
def _gelu(n: Call, x: Value, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"unknown approximation {approximate!r}")
    return n.g.map("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("IsNaN")
def _is_nan(n: Call, x: Value) -> Value:
    return composites.is_nan(n.g, x)


@rule("IsInf")
def _is_infinite(n: Call, x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    signs = [sign for sign, wanted in ((-1, detect_negative), (1, detect_positive)) if wanted]
    none = composites.full(n.g, x.shape, False, "bool")
    return _of_all("or", n, none, *(n.g.map("eq", x, sign * math.inf) for sign in signs))


@rule("Cast")
def _cast(n: Call, x: Value, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes are for types that are refused."""
    n.result_type = type_name(to)
    carrier(n.result_type)  # refuses the types that the chip cannot carry
    return n.g.convert(x, n.result_type)


@rule("CastLike")
def _cast_like(n: Call, x: Value, like: Value, saturate: int = 1, round_mode: str = "up") -> Value:
    n.result_type = n.types[1]
    return n.g.convert(x, n.result_type)
