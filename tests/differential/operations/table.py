"""The table of operations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch


class Operation(NamedTuple):
    """Each function takes a step's operands and then its options. That for ONNX first takes the `Nodes`."""

    bounds: Callable | None  # of Intervals. An operation on integers needs none
    torch: Callable | None = None
    jax: Callable | None = None
    onnx: Callable | None = None
    ignores_nan: tuple[str, ...] = ()  # the frameworks that do not define what it does with a NaN


OPERATIONS: dict[str, Operation] = {}


def define(name, bounds, torch=None, jax=None, onnx=None, ignores_nan=()):
    """`onnx` may be just an operator's name."""
    spelling = (lambda n, *operands: n(onnx, *operands)) if isinstance(onnx, str) else onnx
    OPERATIONS[name] = Operation(bounds, torch, jax, spelling, ignores_nan)


def bounds_of(name, *operands, **options):
    return OPERATIONS[name].bounds(*operands, **options)


def on_arrays(function, **options):
    """A function of PyTorch tensors as one of NumPy arrays, with which to compute bounds in F64."""
    return lambda *arrays: function(*(torch.tensor(np.array(x)) for x in arrays), **options).numpy()
