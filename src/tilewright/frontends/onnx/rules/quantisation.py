"""Linear quantisation: a real number is (code - zero point) × scale.

The operators of the domain com.microsoft are ONNX Runtime's own, which its quantisers write. Those here are
a float operator between dequantising and quantising. `quantised_products.py` has the products.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.arrays import shape_along
from tilewright.frontends.integers import IntegerGraph
from tilewright.frontends.onnx.rules.registry import RULES, Call, rule
from tilewright.frontends.onnx.tensors import carrier, type_name
from tilewright.graph import Graph, Value, composites


def along(g: Graph, x: Value, parameter: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast with `x`.

    It is for the whole tensor, for each item of an axis, or for each block of items along that axis.
    """
    if parameter.size == 1:
        return g.reshape(parameter, ())
    axis = range(len(x.shape))[axis]
    if not block_size:
        return g.reshape(parameter, shape_along(axis, len(x.shape)))
    before, blocks, after = parameter.shape[:axis], parameter.shape[axis], parameter.shape[axis + 1 :]
    block_size = min(block_size, x.shape[axis])
    spread = g.broadcast(
        g.reshape(parameter, (*before, blocks, 1, *after)), (*before, blocks, block_size, *after)
    )
    return g.slice(g.reshape(spread, (*before, blocks * block_size, *after)), axis, 0, x.shape[axis])


def to_codes(g: IntegerGraph, steps: Value, zero: Value | None, code_type: str) -> Value:
    """Numbers that have been divided by their scale, rounded and limited to the codes of a type.

    The zero point is added, and the codes are limited, as integers: F16 has too few bits for that.
    """
    limits = np.iinfo(code_type)
    if limits.bits <= 8:  # so that large numbers saturate without a warning. F16 cannot hold 2^16
        steps = composites.clamp(g, steps, -256, 256)
    codes = g.cast(g.map("round", steps), "i32")
    if zero:
        codes = g.map("add", codes, zero)
    return g.assume(composites.clamp(g, codes, limits.min, limits.max), code_type)


@rule("QuantizeLinear com.microsoft.QuantizeLinear")
def _quantise(
    n: Call,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Value:
    """`saturate` is for FP8 codes, which are refused."""
    g = n.g
    n.result_type = n.types[2] if zero else type_name(output_dtype) if output_dtype else "uint8"
    carrier(n.result_type)
    working = carrier(type_name(precision)) if precision else "f32"
    steps = g.map("div", g.cast(x, working), g.cast(along(g, x, scale, axis, block_size), working))
    return to_codes(g, steps, zero and along(g, x, zero, axis, block_size), n.result_type)


@rule("DequantizeLinear com.microsoft.DequantizeLinear")
def _dequantise_linear(
    n: Call,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    g = n.g
    n.result_type = type_name(output_dtype) if output_dtype else n.types[1]
    steps = g.map("sub", x, along(g, x, zero, axis, block_size)) if zero else x
    real = g.map("mul", g.cast(steps, "f32"), g.cast(along(g, x, scale, axis, block_size), "f32"))
    return g.cast(real, carrier(n.result_type))


@rule("DynamicQuantizeLinear")
def quantise_dynamically(n: Call, x: Value) -> tuple[Value, Value, Value]:
    """The codes, the scale and the zero point that span `x` and 0. If `x` is all zeros, the scale is 1."""
    g, axes = n.g, range(len(x.shape))
    n.result_type = "uint8"
    least, most = (g.map(end, g.reduce(end, x, axes), 0) for end in ("min", "max"))
    span = g.map("sub", most, least)
    scale = g.map("div", g.map("select", g.map("eq", span, 0), 255, span), 255)
    zero = to_codes(g, g.map("div", g.map("neg", least), scale), None, "uint8")
    return to_codes(g, g.map("div", x, scale), zero, "uint8"), scale, zero


def dequantise(g: Graph, codes: Value, scale: Value, zero: Value | None = None) -> Value:
    """Dequantise with one scale and one zero point."""
    steps = g.map("sub", codes, g.reshape(zero, ())) if zero else codes
    return g.map("mul", g.cast(steps, "f32"), g.reshape(scale, ()))


def _coded(n: Call, real: Value, scale: Value, zero: Value | None = None) -> Value:
    """Quantise to the type that the operator's codes have."""
    n.result_type = next(name for name in n.types if "int" in name)
    steps = n.g.map("div", real, n.g.reshape(scale, ()))
    return to_codes(n.g, steps, zero and n.g.reshape(zero, ()), n.result_type)


def _binary(function: str, n: Call, *inputs: Any) -> Value:
    real = n.g.map(function, dequantise(n.g, *inputs[:3]), dequantise(n.g, *inputs[3:6]))
    return _coded(n, real, *inputs[6:])


rule("com.microsoft.QLinearAdd")(partial(_binary, "add"))
rule("com.microsoft.QLinearMul")(partial(_binary, "mul"))


def _unary(n: Call, inputs: Sequence[Any], function: Callable[[Value], Value]) -> Value:
    return _coded(n, function(dequantise(n.g, *inputs[:3])), *inputs[3:])


@rule("com.microsoft.QLinearSigmoid")
def _sigmoid(n: Call, *inputs: Any) -> Value:
    return _unary(n, inputs, partial(n.g.map, "sigmoid"))


@rule("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(n: Call, *inputs: Any, alpha: float = 0.01) -> Value:
    return _unary(n, inputs, lambda x: composites.leaky_relu(n.g, x, alpha))


@rule("com.microsoft.QLinearSoftmax")
def _softmax(n: Call, *inputs: Any, opset: int, axis: int = -1) -> Value:
    n.version = opset
    return _unary(n, inputs, partial(RULES["Softmax"].build, n, axis=axis))


def _pooled(n: Call, inputs: Sequence[Any], operator: str, channels_last: int, **attributes: Any) -> Value:
    def pool(x: Value) -> Value:
        x = composites.move_axis(n.g, x, -1, 1) if channels_last else x
        x = RULES[operator].build(n, x, **attributes)
        return composites.move_axis(n.g, x, 1, -1) if channels_last else x

    return _unary(n, inputs, pool)


@rule("com.microsoft.QLinearGlobalAveragePool")
def _global_average_pool(n: Call, *inputs: Any, channels_last: int = 0) -> Value:
    return _pooled(n, inputs, "GlobalAveragePool", channels_last)


@rule("com.microsoft.QLinearAveragePool")
def _average_pool(
    n: Call,
    *inputs: Any,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    ends = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pooled(n, inputs, "AveragePool", channels_last, **window, **ends)


@rule("com.microsoft.QLinearConcat")
def _concat(n: Call, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [dequantise(n.g, *inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return _coded(n, n.g.concat(parts, axis), scale, zero)


@rule("com.microsoft.QLinearWhere")
def _where(n: Call, condition: Value, *inputs: Any) -> Value:
    real = n.g.map("select", condition, dequantise(n.g, *inputs[:3]), dequantise(n.g, *inputs[3:6]))
    return _coded(n, real, *inputs[6:])
