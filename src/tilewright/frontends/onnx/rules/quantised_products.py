"""Products of quantised operands. Those of two 8-bit operands are exact: see `composites/byte_products.py`.

A left operand's scale and zero point may be one for each row, and a right operand's one for each column.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.arrays import Array, ceil_div
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.quantisation import along, quantise_dynamically, to_codes
from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.frontends.onnx.rules.windows import convolution
from tilewright.graph import Graph, Value, composites

Sizes = Sequence[int]

_convolution = partial(convolution, composites.byte_matmul)


def _require_bytes(n: Call, *others: str) -> None:
    """Refuse operands that are neither 8-bit integers nor of one of some other types."""
    if wrong := [name for name in n.types if name not in ("int8", "uint8", *others)]:
        raise UnsupportedError(f"operands of the type {wrong[0]}")


def _by_rows(g: Graph, parameter: Value) -> Value:
    """A left operand's scale or zero point, shaped to broadcast with it."""
    if parameter.size == 1:
        return g.reshape(parameter, ())
    return g.reshape(parameter, (-1, 1)) if len(parameter.shape) == 1 else parameter


def _by_columns(g: Graph, parameter: Value) -> Value:
    return g.reshape(parameter, ()) if parameter.size == 1 else parameter


def _sums(g: Graph, left: Value, right: Value, left_zero: Value | None, right_zero: Value | None) -> Value:
    left = g.map("sub", left, _by_rows(g, left_zero)) if left_zero else left
    right = g.map("sub", right, _by_columns(g, right_zero)) if right_zero else right
    return composites.byte_matmul(g, left, right)


def _scale(g: Graph, left: Value, right: Value) -> Value:
    """The scale of a product's sums, from those of its operands."""
    return g.map("mul", g.cast(_by_rows(g, left), "f32"), g.cast(_by_columns(g, right), "f32"))


def _requantised(n: Call, sums: Value, scale: Value, result_scale: Value, zero: Value | None) -> Value:
    """The sums as codes of `n.result_type`. As in ONNX Runtime, one factor stands for all three scales."""
    g = n.g
    factor = g.map("div", scale, g.cast(_by_rows(g, result_scale), "f32"))
    steps = g.map("mul", g.cast(sums, "f32"), factor)
    return to_codes(g, steps, zero and _by_rows(g, zero), n.result_type)


@rule("MatMulInteger")
def _matmul_integer(
    n: Call, left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None
) -> Value:
    _require_bytes(n)
    n.result_type = "int32"
    return _sums(n.g, left, right, left_zero, right_zero)


@rule("QLinearMatMul")
def _linear_matmul(n: Call, *inputs: Value) -> Value:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = inputs
    _require_bytes(n, "float32", "float16", "bfloat16")
    n.result_type = n.types[-1]
    sums = _sums(n.g, left, right, left_zero, right_zero)
    return _requantised(n, sums, _scale(n.g, left_scale, right_scale), scale, zero)


@rule("com.microsoft.QGemm")
def _gemm(n: Call, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    """Without a scale for its result, it gives real numbers."""
    padded: list[Any] = [*inputs, None, None, None, None]  # for optional inputs that are left out
    left, left_scale, left_zero, right, right_scale, right_zero, bias, scale, zero = padded[:9]
    g = n.g
    _require_bytes(n, "float32", *(["int32"] if bias else []))
    left = composites.move_axis(g, left, -1, -2) if transA else left
    right = composites.move_axis(g, right, -1, -2) if transB else right
    sums = _sums(g, left, right, left_zero, right_zero)
    sums = g.map("add", sums, bias) if bias else sums
    sums_scale = _scale(g, g.map("mul", left_scale, alpha), right_scale)
    if not scale:
        return g.map("mul", g.cast(sums, "f32"), sums_scale)
    n.result_type = n.types[-1] if zero else n.types[0]
    return _requantised(n, sums, sums_scale, scale, zero)


@rule("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(
    n: Call,
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    g = n.g
    _require_bytes(n, "float32", "float16")
    sums = g.cast(_sums(g, left, right, left_zero, right_zero), "f32")
    real = g.cast(g.map("mul", sums, _scale(g, left_scale, right_scale)), str(right_scale.dtype))
    return g.map("add", real, bias) if bias else real


@rule("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    n: Call, x: Value, right: Value, right_scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    left, left_scale, left_zero = quantise_dynamically(n, x)
    return _matmul_to_float(n, left, right, left_scale, right_scale, left_zero, zero, bias)


@rule("ConvInteger")
def _integer_convolution(
    n: Call,
    x: Value,
    weights: Value,
    zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    _require_bytes(n)
    n.result_type = "int32"
    operands = _centred(n.g, x, weights, zero, weights_zero)
    return _convolution(n, *operands, None, auto_pad, dilations, group, kernel_shape, pads, strides)


@rule("QLinearConv")
def _linear_convolution(
    n: Call,
    *inputs: Value,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *given = inputs
    g, bias = n.g, given[0] if given else None
    _require_bytes(n, "float32", *(["int32"] if bias else []))
    n.result_type = n.types[7]
    operands = _centred(g, x, weights, x_zero, weights_zero)
    sums = _convolution(n, *operands, bias, auto_pad, dilations, group, kernel_shape, pads, strides)
    return _requantised(n, sums, along(g, sums, _scale(g, x_scale, weights_scale), 1), scale, zero)


def _centred(
    g: Graph, x: Value, weights: Value, zero: Value | None, weights_zero: Value | None
) -> tuple[Value, Value]:
    """A convolution's operands less their zero points, so that padding with 0 is right."""
    x = g.map("sub", x, g.reshape(zero, ())) if zero else x
    return x, g.map("sub", weights, along(g, weights, weights_zero, 0)) if weights_zero else weights


def _unpacked(packed: Array, bits: int) -> Array:
    """The codes in the bytes along an array's last axis. The first of a byte is in its lowest bits."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"codes of {bits} bits")
    codes = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return np.asarray(codes).reshape(*packed.shape[:-1], -1)


@rule("com.microsoft.MatMulNBits", static=[1, 2, 3, 4])
def _matmul_n_bits(
    n: Call,
    x: Value,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    blocks_of_rows: Array | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` only allows a runtime to round `x`, which is not done here."""
    if weight_prepacked or not packed.size:
        raise UnsupportedError("weights that are absent, or in the order of one processor")
    blocks = np.arange(K) // block_size if blocks_of_rows is None else blocks_of_rows[:K]
    steps = _unpacked(packed.reshape(N, -1), bits)[:, :K].astype(np.float32)
    if zeros is None:
        steps -= 2 ** (bits - 1)
    else:
        zeros = zeros.reshape(N, -1)
        steps -= (_unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, blocks].astype(np.float32)
    steps *= scales.reshape(N, ceil_div(K, block_size))[:, blocks].astype(np.float32)
    product = n.g.matmul(x, n.g.constant(steps.T, dtype=str(x.dtype)))
    return n.g.map("add", product, bias) if bias else product


@rule("com.microsoft.GatherBlockQuantized", static=[0, 2, 3])
def _gather_blocks(
    n: Call,
    codes: Array,
    indices: Value,
    scales: Array,
    zeros: Array | None = None,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    n.result_type, zero = scales.dtype.name, np.float32(0)
    if codes.dtype == np.uint8:
        codes, zero = _unpacked(codes, bits), np.float32(2 ** (bits - 1))
        zeros = None if zeros is None else _unpacked(zeros, bits)[..., : scales.shape[-1]]
    length = codes.shape[quantize_axis]
    blocks = np.arange(length) // (block_size or length)
    steps = codes.astype(np.float32)
    steps -= zero if zeros is None else zeros.astype(np.float32).take(blocks, quantize_axis)
    steps *= scales.astype(np.float32).take(blocks, quantize_axis)
    table = n.g.constant(steps, dtype=composites.dtype_for(n.result_type))
    return composites.take(n.g, table, indices, gather_axis)
