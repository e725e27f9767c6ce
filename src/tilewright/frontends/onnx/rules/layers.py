"""Products and norms."""

import math

from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, rule
from tilewright.graph import Value, composites


@rule("MatMul")
def _matmul(n: Call, left: Value, right: Value) -> Value:
    return n.g.matmul(left, right)


@rule("Gemm")
def _gemm(
    n: Call,
    left: Value,
    right: Value,
    bias: Value | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    g, dtype = n.g, str(left.dtype)
    if not left.dtype.is_float and (alpha % 1 or beta % 1):
        raise UnsupportedError("a fractional factor on integers")
    left, right = (
        composites.move_axis(g, x, -1, -2) if swap else x for x, swap in ((left, transA), (right, transB))
    )
    product = g.map("mul", g.matmul(left, right), alpha)
    return g.map("add", product, g.map("mul", g.cast(bias, dtype), beta)) if bias and beta else product


@rule("Einsum")
def _einsum(n: Call, *operands: Value, equation: str) -> Value:
    return composites.einsum(n.g, equation, operands)


def _normalised(
    n: Call, x: Value, axis: int, parameters: tuple[Value, Value | None], epsilon: float, centred: bool
) -> Value:
    """Over all the axes from `axis` on. Parameters that differ from row to row are applied afterwards."""
    g, shape = n.g, x.shape[axis:]
    rows, scales, biases = g.reshape(x, (*x.shape[:axis], math.prod(shape))), *parameters
    if all(len(p.shape) <= len(shape) and p.dtype is x.dtype for p in parameters if p):
        flat = [p and g.reshape(g.broadcast(p, shape), rows.shape[-1:]) for p in parameters]
        return g.reshape(g.norm(rows, flat[0], flat[1], epsilon, centred), x.shape)
    x = g.cast(g.reshape(g.norm(rows, None, None, epsilon, centred), x.shape), str(scales.dtype))
    return g.map("add", g.map("mul", x, scales), biases or 0)


@rule("LayerNormalization")
def _layer_norm(
    n: Call,
    x: Value,
    scales: Value,
    biases: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    g, axes, wide = n.g, range(len(x.shape))[axis:], n.g.cast(x, "f32")
    mean = g.reduce("mean", wide, axes, keepdims=True)
    variance = g.reduce("mean", composites.power(g, g.map("sub", wide, mean), 2), axes, keepdims=True)
    normed = _normalised(n, x, axis, (scales, biases), epsilon, centred=True)
    return [normed, mean, g.map("rsqrt", g.map("add", variance, epsilon))]


@rule("RMSNormalization")
def _rms_norm(
    n: Call, x: Value, scales: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _normalised(n, x, axis, (scales, None), epsilon, centred=False)


@rule("BatchNormalization")
def _batch_norm(
    n: Call,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise UnsupportedError("only inference is compiled, and this norm updates its statistics")
    scales, biases, mean, variance = (n.g.cast(p, str(x.dtype)) for p in parameters)
    return composites.batch_norm(n.g, x, scales, biases, mean, variance, epsilon)


@rule("InstanceNormalization")
def _instance_norm(n: Call, x: Value, scales: Value, biases: Value, epsilon: float = 1e-5) -> Value:
    return composites.group_norm(n.g, x, x.shape[1], scales, biases, epsilon)


@rule("GroupNormalization")
def _group_norm(
    n: Call,
    x: Value,
    scales: Value,
    biases: Value,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21, the parameters are for each group."""
    g, shape = n.g, (scales.size, x.shape[1] // scales.size)
    scales, biases = (g.reshape(g.broadcast(g.reshape(p, (-1, 1)), shape), (-1,)) for p in (scales, biases))
    return composites.group_norm(g, x, num_groups, scales, biases, epsilon)


@rule("LRN")
def _local_response_norm(
    n: Call, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    g, squares = n.g, composites.move_axis(n.g, n.g.map("mul", x, x), 1, -1)
    sums = composites.reduce_window(g, "sum", squares, [size], (), [((size - 1) // 2, size // 2)])
    base = g.map("add", g.map("mul", composites.move_axis(g, sums, -1, 1), alpha / size), bias)
    return g.map("div", x, composites.power(g, base, beta))
