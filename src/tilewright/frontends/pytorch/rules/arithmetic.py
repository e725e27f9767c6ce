"""Functions of each element."""

import math
from functools import partial
from typing import Any

from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand

_ALIKE = "relu abs exp expm1 log log2 log10 log1p sqrt rsqrt sigmoid erf erfc sin cos tan asin acos"
_ALIKE += " atan atan2 sinh cosh tanh asinh acosh atanh"
_RENAMED = {
    "max": "maximum clamp_min",
    "min": "minimum clamp_max",
    "rem": "fmod",
    "and": "bitwise_and logical_and __and__",
    "or": "bitwise_or logical_or __or__",
    "xor": "bitwise_xor logical_xor __xor__",
    "shift_right": "bitwise_right_shift __rshift__",
    "neg": "neg operator.neg",
    "not": "bitwise_not logical_not",
    "shift_left": "bitwise_left_shift __lshift__",
}


def _function(name: str, g: Graph, out: Result, *operands: Operand) -> Value:
    return g.map(name, *operands)


def _rounding(name: str, g: Graph, out: Result, x: Value, decimals: int = 0) -> Value:
    if not x.dtype.is_float:
        return x
    if name == "trunc":
        return g.map("sub", x, g.map("select", composites.is_finite(g, x), g.map("rem", x, 1), 0))
    if not decimals:
        return g.map(name, x)
    first, second = ("mul", "div") if decimals > 0 else ("div", "mul")
    power = 10.0 ** abs(decimals)
    return g.map(second, g.map(name, g.map(first, g.cast(x, "f32"), power)), power)


for _name, _names in ({name: name for name in _ALIKE.split()} | _RENAMED).items():
    rule(_names)(partial(_function, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_name, examines=True)(partial(_function, _name))
for _name in ("floor", "ceil", "round", "trunc"):
    rule(_name)(partial(_rounding, _name))


def scaled(g: Graph, x: Operand, factor: float) -> Operand:
    if not isinstance(x, Value):
        return x * factor
    return x if factor == 1 else g.map("mul", x, factor)


@rule("add operator.add")
def _add(g: Graph, out: Result, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return g.map("or" if out.dtype == "bool" else "add", x, scaled(g, other, alpha))


@rule("sub operator.sub")
def _sub(g: Graph, out: Result, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return g.map("sub", x, scaled(g, other, alpha))


@rule("rsub")
def _rsub(g: Graph, out: Result, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return _sub(g, out, other, x, alpha)


@rule("mul operator.mul")
def _mul(g: Graph, out: Result, x: Operand, other: Operand) -> Value:
    return g.map("and" if out.dtype == "bool" else "mul", x, other)


@rule("div")
def _div(g: Graph, out: Result, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return composites.floor_divide(g, x, other)
    quotient = g.map("div", x, other)
    return _rounding("trunc", g, out, quotient) if rounding_mode else quotient


rule("floor_divide operator.floordiv")(partial(_div, rounding_mode="floor"))


@rule("remainder operator.mod")
def _remainder(g: Graph, out: Result, x: Operand, other: Operand) -> Value:
    return composites.modulo(g, x, other)


@rule("sign")
def _sign(g: Graph, out: Result, x: Value) -> Value:
    if x.dtype.is_float:  # PyTorch's sign of NaN is 0
        return g.map("select", composites.is_nan(g, x), 0, g.map("sign", x))
    return x if out.dtype == "bool" else g.map("sign", x)


@rule("reciprocal")
def _reciprocal(g: Graph, out: Result, x: Value) -> Value:
    return g.map("div", 1, x)


@rule("pow square")
def _pow(g: Graph, out: Result, x: Operand, exponent: Operand = 2) -> Value:
    return composites.power(g, x, exponent)


@rule("exp2")
def _exp2(g: Graph, out: Result, x: Value) -> Value:
    return g.map("pow", 2, x)


@rule("clamp clip")
def _clamp(g: Graph, out: Result, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else g.map("max", x, min)
    return x if max is None else g.map("min", x, max)


@rule("hardtanh")
def _hardtanh(g: Graph, out: Result, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return _clamp(g, out, x, min_val, max_val)


@rule("leaky_relu")
def _leaky_relu(g: Graph, out: Result, x: Value, negative_slope: float = 0.01) -> Value:
    return composites.leaky_relu(g, x, negative_slope)


@rule("elu")
def _elu(
    g: Graph, out: Result, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Operand:
    return scaled(g, composites.elu(g, x, alpha, input_scale), scale)


@rule("softplus")
def _softplus(g: Graph, out: Result, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    steep = g.map("mul", x, beta)
    smooth = scaled(g, composites.softplus(g, steep), 1 / beta if beta else math.inf)
    return g.map("select", g.map("gt", steep, threshold), x, smooth)


@rule("gelu")
def _gelu(g: Graph, out: Result, x: Value, approximate: str = "none") -> Value:
    return g.map("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("silu")
def _silu(g: Graph, out: Result, x: Value) -> Value:
    return g.map("mul", x, g.map("sigmoid", x))


@rule("isnan", examines=True)
def _isnan(g: Graph, out: Result, x: Value) -> Value:
    return composites.is_nan(g, x)


@rule("isinf", examines=True)
def _isinf(g: Graph, out: Result, x: Value) -> Value:
    return g.map("eq", g.map("abs", x if x.dtype.is_float else g.cast(x, "f32")), math.inf)


@rule("where")
def _where(g: Graph, out: Result, condition: Value, x: Operand, other: Operand) -> Value:
    x = x if isinstance(x, Value) else g.constant(x, dtype=out.dtype)
    return g.map("select", g.cast(condition, "bool"), x, other)


@rule("masked_fill")
def _masked_fill(g: Graph, out: Result, x: Value, mask: Value, value: Operand) -> Value:
    return _where(g, out, mask, value, x)


def _triangle(upper: bool, g: Graph, out: Result, x: Value, diagonal: int = 0, **_: Any) -> Value:
    return composites.triangle(g, x, diagonal, upper)


rule("tril")(partial(_triangle, False))
rule("triu")(partial(_triangle, True))
