"""A model's inputs: checking the user's, reading them from files, and making random ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.graph import Value
from tilewright.numerics import beyond_i32
from tilewright.program import Port

_ACCEPTED = {"f": ("f", "floating-point numbers"), "i": ("iub", "integers"), "b": ("b", "booleans")}
"""For each kind of input, NumPy's kinds of array that will do, and what to call them."""


def checked_input(given: Any, port: Value | Port) -> Array:
    """Any array of the right shape and kind will do, but integers must fit in 32 bits."""
    name, shape, (kinds, wanted) = port.name, port.shape, _ACCEPTED[port.dtype.kind]
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input {name} must be an array of {wanted}: {error}") from error
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in kinds:
        found = type(given).__name__ if array.dtype.kind in "OUS" and array is not given else array.dtype
        raise InputError(f"the input {name} must be an array of {wanted}, but its type is {found}")
    if array.shape != shape:
        raise InputError(f"the input {name} must have the shape {list(shape)}, but has {list(array.shape)}")
    if array.dtype.kind in "iu" and (stray := beyond_i32(array)) is not None:
        raise InputError(f"the input {name} holds {stray}, and the chip's integers have only 32 bits")
    if array.dtype.kind == "f" and array.itemsize > 4:
        largest = np.finfo(np.float32).max
        return np.where(np.isfinite(array), array.clip(-largest, largest), array)
    return array


def read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, SyntaxError, MemoryError) as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers, as numpy.save writes: {error}"
        ) from error
    return array


def random_inputs(ports: Sequence[Value | Port], seed: int) -> list[Array]:
    """From the standard normal distribution. Integers are 0 or 1, which suits any id, position or mask."""
    generator = np.random.default_rng(seed)
    return [
        np.asarray(
            generator.standard_normal(port.shape, np.float32)
            if port.dtype.is_float
            else generator.integers(2, size=port.shape).astype(port.dtype.numpy)
        )
        for port in ports
    ]
