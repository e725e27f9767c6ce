"""A model's inputs: checking the user's, reading them from files, and making random ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.errors import InputError
from tilewright.graph import Value
from tilewright.native import Array
from tilewright.program import Port


def checked_input(given: Any, port: Value | Port) -> Array:
    """Any floating-point array of the right shape will do."""
    name, shape = port.name, port.shape
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"the input {name} must be an array of floating-point numbers: {error}") from error
    if array.dtype.kind != "f":
        found = type(given).__name__ if array.dtype.kind in "OUS" and array is not given else array.dtype
        raise InputError(
            f"the input {name} must be an array of floating-point numbers, but its type is {found}"
        )
    if array.shape != shape:
        raise InputError(f"the input {name} must have the shape {list(shape)}, but has {list(array.shape)}")
    largest = np.finfo(np.float32).max
    return np.where(np.isfinite(array), array.clip(-largest, largest), array) if array.itemsize > 4 else array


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
    """From the standard normal distribution."""
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(port.shape, np.float32) for port in ports]
