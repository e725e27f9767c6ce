"""Products, attention, norms, convolution and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.arithmetic import scaled
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand
from tilewright.layout.view import Shape
from tilewright.numerics import DType

Sizes = Sequence[int]


@rule("matmul mm bmm mv dot")
def _matmul(g: Graph, out: Result, x: Value, other: Value) -> Value:
    return g.matmul(x, other)


@rule("linear")
def _linear(g: Graph, out: Result, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = g.matmul(x, g.transpose(weight, range(len(weight.shape))[::-1]))
    return g.map("add", product, bias) if bias else product


@rule("addmm baddbmm")
def _addmm(
    g: Graph, out: Result, x: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Operand:
    product = scaled(g, g.matmul(left, right), alpha)
    return g.map("add", product, scaled(g, x, beta)) if beta else product


@rule("einsum")
def _einsum(g: Graph, out: Result, equation: str, tensors: Sequence[Value], path: object = None) -> Value:
    return composites.einsum(g, equation, tensors)


@rule("scaled_dot_product_attention")
def _attention(
    g: Graph,
    out: Result,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise UnsupportedError("dropout in attention")
    if attn_mask and attn_mask.dtype is not DType.BOOL:
        attn_mask = g.cast(attn_mask, out.dtype)
    return composites.attention(g, query, key, value, attn_mask, is_causal, scale)


# Norms


def _normalised(
    g: Graph, x: Value, shape: Shape, parameters: Sequence[Value | None], eps: float, centred: bool
) -> Value:
    rows = g.reshape(x, (*x.shape[: -len(shape)], math.prod(shape)))
    scales, biases = (parameter and g.reshape(parameter, rows.shape[-1:]) for parameter in parameters)
    return g.reshape(g.norm(rows, scales, biases, eps, centred), x.shape)


@rule("layer_norm")
def _layer_norm(
    g: Graph,
    out: Result,
    x: Value,
    normalized_shape: Shape,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return _normalised(g, x, normalized_shape, (weight, bias), eps, centred=True)


@rule("native_layer_norm")
def _native_layer_norm(g: Graph, out: Result, *arguments: Any) -> list[Value]:
    return [_layer_norm(g, out, *arguments)]  # its statistics are only for training


@rule("rms_norm")
def _rms_norm(
    g: Graph,
    out: Result,
    x: Value,
    normalized_shape: Shape,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return _normalised(g, x, normalized_shape, (weight, None), eps, centred=False)


@rule("group_norm")
def _group_norm(
    g: Graph,
    out: Result,
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return composites.group_norm(g, x, num_groups, weight, bias, eps)


@rule("batch_norm")
def _batch_norm(
    g: Graph,
    out: Result,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    measures: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
    across_batch: bool = True,
) -> Value:
    if measures and (mean or variance):
        raise UnsupportedError("only inference is compiled, and this norm updates its statistics")
    if not (mean and variance):
        x = composites.move_axis(g, x, 0, across_batch)
        x = _normalised(g, x, x.shape[2 - across_batch :], (None, None), eps, centred=True)
        return composites.by_channel(g, composites.move_axis(g, x, across_batch, 0), weight, bias)
    return composites.batch_norm(g, x, weight, bias, mean, variance, eps)


rule("instance_norm")(partial(_batch_norm, across_batch=False))


@rule("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(g: Graph, out: Result, *arguments: Any) -> list[Value]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return [_batch_norm(g, out, x, weight, bias, mean, variance, False, momentum, eps)]


@rule("_native_batch_norm_legit")
def _measuring_batch_norm(g: Graph, out: Result, x: Value, *arguments: Any) -> list[Value]:
    weight, bias, *statistics, measures, momentum, eps = arguments
    mean, variance = statistics or (None, None)
    return [_batch_norm(g, out, x, weight, bias, mean, variance, measures, momentum, eps)]


# Windows


def _each(values: Sizes, rank: int) -> list[int]:
    return list(values) * (rank // len(values))


@rule("convolution")
def _convolution(
    g: Graph,
    out: Result,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Value:
    rank = len(weight.shape) - 2
    stride, dilation = _each(stride, rank), _each(dilation, rank)
    if isinstance(padding, str):
        reaches = [d * (n - 1) for n, d in zip(weight.shape[2:], dilation, strict=True)]
        totals = reaches if padding == "same" else [0] * rank
        widths = [(total // 2, total - total // 2) for total in totals]
    else:
        extras = _each(output_padding if transposed else [0], rank)
        widths = [(width, width - extra) for width, extra in zip(_each(padding, rank), extras, strict=True)]
    x = g.reshape(x, (1, *x.shape)[-rank - 2 :])
    convolve = composites.transposed_convolution if transposed else composites.convolution
    return g.reshape(convolve(g, x, weight, bias, stride, widths, dilation, groups=groups), out.shape)


@rule("conv1d conv2d conv3d")
def _conv(
    g: Graph,
    out: Result,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = (1,),
    padding: Sizes | str = (0,),
    dilation: Sizes = (1,),
    groups: int = 1,
) -> Value:
    return _convolution(g, out, x, weight, bias, stride, padding, dilation, False, (), groups)


def _windows(
    rank: int, out: Result, x: Value, sizes: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> tuple[Sizes, Sizes, list[tuple[int, int]], Sizes]:
    """Sizes, strides, padding and dilations. The padding grows where `ceil_mode` has added a window."""
    sizes, stride, padding, dilation = (
        _each(values, rank) for values in (sizes, stride or sizes, padding, dilation)
    )
    reaches = [(out.shape[i] - 1) * stride[i] + (sizes[i] - 1) * dilation[i] + 1 for i in range(-rank, 0)]
    widths = [(padding[i], max(padding[i], reaches[i] - x.shape[i] - padding[i])) for i in range(-rank, 0)]
    return sizes, stride, widths, dilation


def _max_pool(
    rank: int,
    g: Graph,
    out: Result,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Value | list[Value]:
    windows = _windows(rank, out, x, kernel_size, stride, padding, dilation)
    largest = composites.reduce_window(g, "max", x, *windows)
    return largest if len(out.shapes) == 1 else [largest]


def _average_pool(
    rank: int,
    g: Graph,
    out: Result,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    windows = _windows(rank, out, x, kernel_size, stride, padding, (1,))
    if divisor_override:
        return g.map("div", composites.reduce_window(g, "sum", x, *windows), divisor_override)
    counted = [(width, width) for width in _each(padding, rank)] * count_include_pad
    return composites.average_pool(g, x, *windows, counted)


def _adaptive_max_pool(rank: int, g: Graph, out: Result, x: Value, output_size: Sizes) -> list[Value]:
    """Windows that are shorter than the longest repeat their last element."""
    for axis in range(len(x.shape) - rank, len(x.shape)):
        size, count = x.shape[axis], out.shape[axis]
        edges = np.arange(count + 1) * size / count
        starts, stops = np.floor(edges[:-1, None]), np.ceil(edges[1:, None])
        positions = np.minimum(starts + np.arange((stops - starts).max()), stops - 1).astype(np.int32)
        x = g.reduce("max", composites.take(g, x, g.constant(positions), axis), axis + 1)
    return [x]


for _rank in (1, 2, 3):
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rule(f"max_pool{_rank}d max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
