"""Products, softmax, norms, pooling, resizing, quantisation and loops, as each framework provides them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
from onnx_models import by_onnx_runtime, model_of
from torch.nn import functional

from differential.intervals import F32, Interval, bilinear, monotonic, pointwise, roundings_of_sum
from differential.operations.table import bounds_of, define, on_arrays


def _number(number, like):
    return Interval.of_constant(number, like.form)


def _convolution(x, weights, stride, padding, groups):
    function = on_arrays(functional.conv2d, stride=stride, padding=padding, groups=groups)
    terms = math.prod(weights.shape[1:])
    return bilinear(function, x, weights, 2**terms if groups > 1 else terms)  # a depthwise one adds in turn


define("matmul", lambda x, y: bilinear(np.matmul, x, y, x.shape[-1]), torch.matmul, jnp.matmul, "MatMul")
define(
    "convolution",
    _convolution,
    functional.conv2d,
    lambda x, weights, stride, padding, groups: jax.lax.conv_general_dilated(
        x, weights, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups
    ),
    lambda n, x, weights, stride, padding, groups: n(
        "Conv", x, weights, strides=[stride] * 2, pads=[padding] * 4, group=groups
    ),
)

# Softmax


def _shifted(x, axis):
    """A softmax is the same for any shift, so this takes an exact one."""
    peak = x.high.max(axis, keepdims=True)
    return bounds_of("sub", x, Interval(peak, peak, x.form, x.unknown.any(axis, keepdims=True)))


def _softmax(x, axis):
    terms = bounds_of("exp", _shifted(x, axis))
    return bounds_of("div", terms, bounds_of("sum", terms, axis))


def _log_softmax(x, axis):
    shifted = _shifted(x, axis)
    return bounds_of("sub", shifted, bounds_of("log", bounds_of("sum", bounds_of("exp", shifted), axis)))


def _masked_softmax(x, mask):
    shares = _softmax(bounds_of("where", mask, x, _number(-np.inf, x)), -1)
    return bounds_of("where", mask, shares, _number(0, x))


def _old_softmax(x, axis):
    """ONNX's before opset 13, in which the axes from `axis` on count as one."""
    rows = bounds_of("reshape", x, shape=(*x.shape[:axis], -1))
    return bounds_of("reshape", _softmax(rows, -1), shape=x.shape)


def _onnx_softmax(n, x, axis):
    return n("Softmax", x, axis=axis)


define("softmax", _softmax, lambda x, axis: x.softmax(axis), jax.nn.softmax, _onnx_softmax, ("onnx",))
define("old_softmax", _old_softmax, onnx=_onnx_softmax, ignores_nan=("onnx",))
define("masked_softmax", _masked_softmax, jax=lambda x, mask: jax.nn.softmax(x, where=mask))
define(
    "log_softmax",
    _log_softmax,
    lambda x, axis: x.log_softmax(axis),
    jax.nn.log_softmax,
    lambda n, x, axis: n("LogSoftmax", x, axis=axis),
    ignores_nan=("onnx",),
)

# Norms, whose statistics must be as good as F32 makes them


def _norm(x, scales, epsilon, is_centred):
    wide = x.unknown_where(np.isinf).in_format(F32)
    if is_centred:
        wide = bounds_of("sub", wide, bounds_of("mean", wide, -1))
    variance = bounds_of("add", bounds_of("mean", bounds_of("square", wide), -1), _number(epsilon, wide))
    normed = bounds_of("mul", wide, bounds_of("rsqrt", variance))
    return bounds_of("mul", normed.in_format(x.form).rounded(1), scales)


def _normalize(x):
    wide = x.in_format(F32)
    length = bounds_of("sqrt", bounds_of("sum", bounds_of("square", wide), -1)).in_format(x.form).rounded(1)
    return bounds_of("div", x, bounds_of("maximum", length, _number(1e-12, x)))


def _batch_norm(x, scales, biases, mean, variance):
    """As a product and a sum, which is how PyTorch and ONNX Runtime compute it."""
    factors = bounds_of("mul", scales, bounds_of("rsqrt", bounds_of("add", variance, _number(1e-5, x))))
    offsets = bounds_of("sub", biases, bounds_of("mul", mean, factors))
    factors, offsets = (bounds_of("reshape", vector, shape=(-1, 1, 1)) for vector in (factors, offsets))
    return bounds_of("add", bounds_of("mul", x, factors), offsets)


define(
    "layer_norm",
    lambda x, scales, epsilon: _norm(x, scales, epsilon, is_centred=True),
    lambda x, scales, epsilon: functional.layer_norm(x, x.shape[-1:], scales, eps=epsilon),
    onnx=lambda n, x, scales, epsilon: n("LayerNormalization", x, scales, epsilon=epsilon),
)
define(
    "rms_norm",
    lambda x, scales, epsilon: _norm(x, scales, epsilon, is_centred=False),
    lambda x, scales, epsilon: functional.rms_norm(x, x.shape[-1:], scales, epsilon),
    onnx=lambda n, x, scales, epsilon: n("RMSNormalization", x, scales, epsilon=epsilon),
)
define("normalize", _normalize, lambda x: functional.normalize(x, dim=-1))
define(
    "batch_norm",
    _batch_norm,
    lambda x, scales, biases, mean, variance: functional.batch_norm(x, mean, variance, scales, biases),
    onnx="BatchNormalization",
)

# Pooling and resizing


def _average_pool(x, size, stride, padding, ceil_mode, counts_padding):
    return functional.avg_pool2d(x, size, stride, padding, ceil_mode, counts_padding)


def _max_pool(x, size, stride, padding, ceil_mode):
    return functional.max_pool2d(x, size, stride, padding, ceil_mode=ceil_mode)


def _onnx_pool(operator, n, x, size, stride, padding, ceil_mode, **attributes):
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
    return n(operator, x, ceil_mode=int(ceil_mode), **window, **attributes)


def _averaging(function):
    return lambda x, **options: monotonic(on_arrays(function, **options), x, roundings=roundings_of_sum(64))


def _resampled(function, x, mode):
    """An infinity that has no weight in a neighbour may or may not make that NaN. F32 places the taps."""
    if mode.startswith("nearest"):
        return monotonic(function, x)
    x = x.unknown_where(lambda low: ~np.isfinite(low))
    largest = x.magnitude[~x.unknown].max(initial=0)
    return monotonic(function, x, roundings=8).rounded(0, absolute=largest * F32.unit * max(x.shape) * 4)


def _onnx_resize(n, x, sizes, scales, **attributes):
    empty = np.zeros(0, np.float32)
    wanted = [empty, list(sizes)] if sizes else [np.float32(scales)]
    return n("Resize", x, empty, *wanted, **attributes)


def _resize(x, sizes, scales, **attributes):
    listed = ", ".join(f'{name} = "{setting}"' for name, setting in attributes.items())
    operands = "x, none, none, to" if sizes else "x, none, to"
    text = f"net (float{list(x.shape)} x) => (y) {{ y = Resize <{listed}> ({operands}) }}"
    model = model_of(
        text, 11, none=np.zeros(0, np.float32), to=np.int64(sizes) if sizes else np.float32(scales)
    )
    return _resampled(lambda x: by_onnx_runtime(model, x=x.astype(np.float32))[0], x, attributes["mode"])


def _interpolate(x, **options):
    def in_f32(x):  # since PyTorch places the taps in the type of the elements
        return functional.interpolate(x.float(), **options)

    return _resampled(on_arrays(in_f32), x, options["mode"])


define(
    "average_pool",
    _averaging(_average_pool),
    _average_pool,
    onnx=lambda n, x, counts_padding, **window: _onnx_pool(
        "AveragePool", n, x, count_include_pad=int(counts_padding), **window
    ),
)
define("adaptive_pool", _averaging(functional.adaptive_avg_pool2d), functional.adaptive_avg_pool2d)
define(
    "max_pool",
    lambda x, **window: monotonic(on_arrays(_max_pool, **window), x),
    _max_pool,
    lambda x, size, stride, padding, ceil_mode: jax.lax.reduce_window(
        x,
        -jnp.inf,
        jax.lax.max,
        (1, 1, size, size),
        (1, 1, stride, stride),
        [(0, 0)] * 2 + [(padding,) * 2] * 2,
    ),
    lambda n, x, **window: _onnx_pool("MaxPool", n, x, **window),
    ignores_nan=("onnx",),
)
define("interpolate", _interpolate, functional.interpolate)
define("resize", _resize, onnx=_onnx_resize)

# Quantisation and loops


def _quantise(x, scale, zero):
    """The codes are integers, so adding the zero point and taking it away again loses nothing."""
    limits, step = np.iinfo(zero.dtype), _number(np.float32(scale), x)
    reach = limits.min - int(zero), limits.max - int(zero)
    steps = pointwise(lambda x: np.rint(x).clip(*reach), bounds_of("div", x, step), roundings=0)
    return bounds_of("mul", steps, step)


def _onnx_quantise(n, x, scale, zero):
    scale = np.array(scale, np.float32)
    return n("DequantizeLinear", n("QuantizeLinear", x, scale, zero), scale, zero)


def _scan(x, stack):
    for layer in range(stack.shape[0]):
        weights = Interval(stack.low[layer], stack.high[layer], x.form)
        x = bounds_of("add", x, bounds_of("tanh", bounds_of("matmul", x, weights)))
    return x


define("quantise", _quantise, onnx=_onnx_quantise, ignores_nan=("onnx",))
define(
    "scan",
    _scan,
    jax=lambda x, stack: jax.lax.scan(lambda x, weights: (x + jnp.tanh(x @ weights), None), x, stack)[0],
)
