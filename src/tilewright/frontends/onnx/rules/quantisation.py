"""Linear quantisation: a real number is (code - zero point) × scale."""

import numpy as np

from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.frontends.onnx.tensors import carrier, type_name
from tilewright.graph import Graph, Value


def _along(g: Graph, x: Value, parameter: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, shaped to broadcast with `x`.

    It is for the whole tensor, for each item of an axis, or for each block of items along that axis.
    """
    if parameter.size == 1:
        return g.reshape(parameter, ())
    axis = range(len(x.shape))[axis]
    if not block_size:
        return g.reshape(parameter, (-1, *[1] * (len(x.shape) - 1 - axis)))
    before, blocks, after = parameter.shape[:axis], parameter.shape[axis], parameter.shape[axis + 1 :]
    block_size = min(block_size, x.shape[axis])
    spread = g.broadcast(
        g.reshape(parameter, (*before, blocks, 1, *after)), (*before, blocks, block_size, *after)
    )
    return g.slice(g.reshape(spread, (*before, blocks * block_size, *after)), axis, 0, x.shape[axis])


@rule("QuantizeLinear")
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
    """The zero point is added, and the codes are limited, as integers: F16 has too few bits for that.

    `saturate` is for FP8 codes, which are refused.
    """
    g = n.g
    n.result_type = n.types[2] if zero else type_name(output_dtype) if output_dtype else "uint8"
    carrier(n.result_type)
    limits, working = np.iinfo(n.result_type), carrier(type_name(precision)) if precision else "f32"
    steps = g.map("div", g.cast(x, working), g.cast(_along(g, x, scale, axis, block_size), working))
    if limits.bits <= 8:  # so that large numbers saturate without a warning. F16 cannot hold 2^16
        steps = g.map("min", g.map("max", steps, -256), 256)
    codes = g.cast(g.map("round", steps), "i32")
    if zero:
        codes = g.map("add", codes, _along(g, x, zero, axis, block_size))
    return g.assume(g.map("min", g.map("max", codes, limits.min), limits.max), n.result_type)


@rule("DequantizeLinear")
def _dequantise(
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
    steps = g.map("sub", x, _along(g, x, zero, axis, block_size)) if zero else x
    real = g.map("mul", g.cast(steps, "f32"), g.cast(_along(g, x, scale, axis, block_size), "f32"))
    return g.cast(real, carrier(n.result_type))
