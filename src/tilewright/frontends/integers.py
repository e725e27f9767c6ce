"""Inputs of integer types other than the I32 that carries them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.frontends.model import Convention


class TypedConvention(Convention):
    """An integer must fit its parameter's type, which may be narrower than the I32 that carries it."""

    def __init__(self, names: Sequence[str], types: Sequence[str]) -> None:
        super().__init__(names)
        self.types = list(types)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return list(map(as_carried, super().flatten(args, kwargs), self.names, self.types))


def as_carried(given: Any, name: str, type_name: str) -> Any:
    if "int" not in type_name or type_name in ("int32", "int64"):
        return given
    try:
        array, limits = np.asarray(given), np.iinfo(type_name)
    except ValueError:  # which the input's own check explains
        return given
    if array.dtype.kind not in "iu":
        return given
    if (strays := array[(array < limits.min) | (array > limits.max)]).size:
        raise InputError(f"the input {name} holds {strays[0]}, which is not of its type, {type_name}")
    return signed(array.astype(type_name))


def signed(array: Array) -> Array:
    """A u32 as the I32 that has its bits."""
    return array.view(np.int32) if array.dtype == np.uint32 else array
