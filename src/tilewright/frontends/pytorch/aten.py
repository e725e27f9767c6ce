"""A rule for each ATen operation: how to say it with the Graph's builder.

A rule takes the Graph, the shape of the operation's (first) result, and then the operation's own
arguments. Tensors arrive as values in the result's type.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand
from tilewright.layout.view import Shape

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


class Booleans(Value):
    """A constant of ones and zeros that was boolean."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({f"aten.{name}": function for name in names})
        return function

    return register


# Views


@rule("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
@rule("clone", "contiguous", "alias", "detach", "to", "_to_copy", "type_as", "view_as", "reshape_as")
def _reshape(g: Graph, shape: Shape, x: Value, *_: Any, **__: Any) -> Value:
    return g.reshape(x, shape)  # a change of type has happened on the way in


@rule("dropout")
def _dropout(g: Graph, shape: Shape, x: Value, p: float, train: bool) -> Value:
    if train and p:
        raise UnsupportedError("only inference is compiled, and this dropout is active")
    return x


@rule("expand", "expand_as")
def _expand(g: Graph, shape: Shape, x: Value, *_: Any, **__: Any) -> Value:
    return g.broadcast(x, shape)


@rule("permute")
def _permute(g: Graph, shape: Shape, x: Value, dims: Sequence[int]) -> Value:
    return g.transpose(x, dims)


@rule("transpose", "t")
def _transpose(g: Graph, shape: Shape, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(len(shape)))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return g.transpose(x, order)


@rule("slice")
def _slice(
    g: Graph,
    shape: Shape,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return g.slice(x, dim, start, end, step)


@rule("select")
def _select(g: Graph, shape: Shape, x: Value, dim: int, index: int) -> Value:
    return g.reshape(g.slice(x, dim, index, index + 1 or None), shape)


@rule("flip")
def _flip(g: Graph, shape: Shape, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = g.slice(x, dim, step=-1)
    return x


@rule("split_with_sizes")
def _split(g: Graph, shape: Shape, x: Value, split_sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [g.slice(x, dim, start, stop) for start, stop in pairwise(accumulate(split_sizes, initial=0))]


@rule("cat")
def _cat(g: Graph, shape: Shape, tensors: Sequence[Value], dim: int = 0) -> Value:
    return g.concat(tensors, dim)


@rule("constant_pad_nd")
def _pad(g: Graph, shape: Shape, x: Value, pad: Sequence[int], value: float = 0) -> Value:
    widths = [(0, 0)] * (len(shape) - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    x = g.pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], value)
    for axis, (before, after) in enumerate(widths):  # a negative width crops
        x = g.slice(x, axis, max(-before, 0), min(after, 0) or None)
    return x


# Elementwise


def _function(name: str, g: Graph, shape: Shape, *operands: Operand) -> Value:
    return g.map(name, *operands)


for _name in ("mul", "relu", "exp", "log", "tanh", "sigmoid", "sqrt", "rsqrt", "erf"):
    rule(_name)(partial(_function, _name))
rule("maximum", "clamp_min")(partial(_function, "max"))
rule("minimum", "clamp_max")(partial(_function, "min"))


def _sum(name: str, g: Graph, shape: Shape, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return g.map(name, x, _scaled(g, other, alpha))


rule("add")(partial(_sum, "add"))
rule("sub")(partial(_sum, "sub"))


def _scaled(g: Graph, x: Operand, factor: float) -> Operand:
    if not isinstance(x, Value):
        return x * factor
    return x if factor == 1 else g.map("mul", x, factor)


@rule("div")
def _div(g: Graph, shape: Shape, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise UnsupportedError(f"rounding mode {rounding_mode}")
    return g.map("div", x, other)


@rule("neg")
def _neg(g: Graph, shape: Shape, x: Value) -> Value:
    return g.map("mul", x, -1)


@rule("abs")
def _abs(g: Graph, shape: Shape, x: Value) -> Value:
    return g.map("max", x, g.map("mul", x, -1))


@rule("reciprocal")
def _reciprocal(g: Graph, shape: Shape, x: Value) -> Value:
    return g.map("div", 1, x)


@rule("pow")
def _pow(g: Graph, shape: Shape, x: Operand, exponent: Operand) -> Value:
    if not isinstance(x, Value) or exponent not in (-2, -1, -0.5, 0.5, 1, 2, 3, 4):
        raise UnsupportedError("a power other than ±0.5, ±1, ±2, 3 or 4")
    assert not isinstance(exponent, Value)
    if abs(exponent) == 0.5:
        return g.map("sqrt" if exponent > 0 else "rsqrt", x)
    power = x
    for _ in range(int(abs(exponent)) - 1):
        power = g.map("mul", power, x)
    return power if exponent > 0 else g.map("div", 1, power)


@rule("clamp")
def _clamp(g: Graph, shape: Shape, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else g.map("max", x, min)
    return x if max is None else g.map("min", x, max)


@rule("hardtanh")
def _hardtanh(g: Graph, shape: Shape, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return g.map("min", g.map("max", x, min_val), max_val)


@rule("gelu")
def _gelu(g: Graph, shape: Shape, x: Value, approximate: str = "none") -> Value:
    return g.map("gelu" if approximate == "none" else "gelu_tanh", x)


@rule("silu")
def _silu(g: Graph, shape: Shape, x: Value) -> Value:
    return g.map("mul", x, g.map("sigmoid", x))


# Along an axis


def _reduce(
    name: str, g: Graph, shape: Shape, x: Value, dim: Sequence[int] | None = None, *_: Any, **__: Any
) -> Value:
    return g.reshape(g.reduce(name, x, dim or range(len(x.shape))), shape) if x.shape else x


for _name, _reduction in {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}.items():
    rule(_name)(partial(_reduce, _reduction))


@rule("softmax", "_softmax")
def _softmax(g: Graph, shape: Shape, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return g.softmax(x, dim)


def _normalised(
    g: Graph, x: Value, size: int, parameters: Sequence[Value | None], eps: float, centred: bool
) -> Value:
    scales, biases = (parameter and g.reshape(parameter, (size,)) for parameter in parameters)
    return g.reshape(g.norm(g.reshape(x, (-1, size)), scales, biases, eps, centred), x.shape)


@rule("layer_norm")
def _layer_norm(
    g: Graph,
    shape: Shape,
    x: Value,
    normalized_shape: Shape,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return _normalised(g, x, math.prod(normalized_shape), (weight, bias), eps, centred=True)


@rule("rms_norm")
def _rms_norm(
    g: Graph,
    shape: Shape,
    x: Value,
    normalized_shape: Shape,
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    return _normalised(g, x, math.prod(normalized_shape), (weight, None), eps, centred=False)


# Products


@rule("matmul", "mm", "bmm")
def _matmul(g: Graph, shape: Shape, x: Value, other: Value) -> Value:
    return g.matmul(x, other)


@rule("linear")
def _linear(g: Graph, shape: Shape, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = g.matmul(x, g.transpose(weight, range(len(weight.shape))[::-1]))
    return g.map("add", product, bias) if bias else product


@rule("addmm", "baddbmm")
def _addmm(
    g: Graph, shape: Shape, x: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Operand:
    product = _scaled(g, g.matmul(left, right), alpha)
    return g.map("add", product, _scaled(g, x, beta)) if beta else product


@rule("scaled_dot_product_attention")
def _attention(
    g: Graph,
    shape: Shape,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p or (enable_gqa and key.shape[-3] != query.shape[-3]):
        raise UnsupportedError("dropout in attention" if dropout_p else "grouped-query attention")
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = g.matmul(query, _transpose(g, key.shape, key, -2, -1))
    if is_causal or isinstance(attn_mask, Booleans):
        allowed = (
            attn_mask.data
            if attn_mask and attn_mask.data is not None
            else np.tri(scores.shape[-2], scores.shape[-1])
        )
        attn_mask = (
            None if allowed.all() else g.constant(np.where(allowed, 0, -np.inf), "mask", str(scores.dtype))
        )
    if attn_mask and attn_mask.data is not None and np.isneginf(attn_mask.data).all(axis=-1).any():
        raise UnsupportedError("a mask that hides a whole row")
    if attn_mask:
        scores, scale = g.map("add", _scaled(g, scores, scale), attn_mask), 1
    return g.matmul(g.softmax(scores, scale=scale), value)


@rule("conv1d", "conv2d", "conv3d")
def _convolution(
    g: Graph,
    shape: Shape,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    rank = len(weight.shape) - 2
    steps, spacings = (list(values) * (rank // len(values)) for values in (stride, dilation))
    if isinstance(padding, str):
        totals = [d * (n - 1) * (padding == "same") for n, d in zip(weight.shape[2:], spacings, strict=True)]
    else:
        totals = [2 * width for width in padding] * (rank // len(padding))
    widths = [(total // 2, total - total // 2) for total in totals]
    x = g.reshape(x, (-1, *x.shape[-rank - 1 :]))
    return g.reshape(composites.convolution(g, x, weight, bias, steps, widths, spacings, (), groups), shape)
