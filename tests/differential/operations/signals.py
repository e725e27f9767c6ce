"""Recurrent layers, Fourier transforms, folding and distances."""

import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from differential.intervals import Interval, bilinear, monotonic, pointwise
from differential.operations.table import bounds_of, define, on_arrays


def _recurrent(x, inputs, hidden):
    """The last state of a plain layer whose steps are the rows of `x`. The weights are [from, to]."""
    state = Interval.of_constant(np.zeros((1, hidden.shape[0])), x.form)
    for step in range(x.shape[0]):
        row = monotonic(lambda rows, step=step: rows[step : step + 1], x)
        total = bounds_of("add", bounds_of("matmul", row, inputs), bounds_of("matmul", state, hidden))
        state = bounds_of("tanh", total)
    return state


def _torch_recurrent(x, inputs, hidden):
    first = x.new_zeros(1, 1, len(hidden))
    return torch.rnn_tanh(x[:, None], first, [inputs.T, hidden.T], False, 1, 0.0, False, False, False)[0][-1]


define("recurrent", _recurrent, _torch_recurrent)


def _cosine_transform(x):
    """The real part of a Fourier transform. A fast one mixes the roundings and the NaNs of a whole row."""
    length = x.shape[-1]
    cosines = Interval.of_constant(np.fft.rfft(np.eye(length)).real, x.form)
    total = x.magnitude.sum(-1, keepdims=True)
    result = bilinear(np.matmul, x, cosines, length).rounded(4, total)
    return Interval(result.low, result.high, x.form, ~np.isfinite(total))


define(
    "cosine_transform", _cosine_transform, lambda x: torch.fft.rfft(x).real, lambda x: jnp.fft.rfft(x).real
)


def _fold(x, stride):
    """The columns of `x` are windows of a signal."""
    size, count = x.shape
    return functional.fold(x, (1, (count - 1) * stride + size), (1, size), stride=stride)[0]


define("fold", lambda x, stride: monotonic(on_arrays(_fold, stride=stride), x, roundings=x.shape[0]), _fold)
define("hypot", lambda x, y: pointwise(np.hypot, x, y, roundings=4, turns=(0,)), torch.hypot)
