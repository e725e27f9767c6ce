"""The name of a compile: a digest of all that planning, lowering and linking can see.

They see a constant's type, its shape and strides, and which other constants it shares memory with. They see
its value only if it is one number, which may become a kernel's scalar.
"""

import dataclasses
import hashlib
import sys
from collections.abc import Hashable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import Blank, is_blank
from tilewright.graph import Origin, Value
from tilewright.graph.ir import State
from tilewright.pipeline import Prepared
from tilewright.program.price_list import current_price_list


class NotCacheableError(Exception):
    """The compile depends on something that a key or an entry cannot hold, such as a user's function."""


class Key(NamedTuple):
    digest: str
    constants: list[Array]  # in an order that is the same for all models with this digest
    names: list[str]  # of its operations, values and state, in such an order too


def _source_digest() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".s", ".toml"):
            digest.update(f"{path.relative_to(package)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


SOURCE = _source_digest()
"""Taken on import, so that it describes the code that runs, even if the files are edited later."""


def key_of(prepared: Prepared, with_names: bool = True) -> Key:
    """A model's key, or NotCacheableError. Without names, models that differ only in those share it."""
    describer = _Describer(with_names)
    # The model's own ports include the empty ones, which the prepared Graph lacks.
    sides = [side for block in prepared.model.blocks for side in (block.inputs, block.outputs)]
    ports = [[(describer.name(x.name), x.type) for x in side] for side in sides]
    description = describer.describe(
        (
            (sys.modules["tilewright"].__version__, SOURCE, np.__version__, current_price_list()),
            # The samples have already set the Graph's scales.
            dataclasses.replace(prepared.options, samples={}, cluster=None),
            prepared.fixed,
            ports,
            prepared.module,
        )
    )
    return Key(hashlib.sha256(repr(description).encode()).hexdigest(), describer.constants, describer.names)


def address_of(array: Array) -> Hashable:
    if isinstance(array, Blank):
        return array.origin, array.offset
    return int(array.ctypes.data)


class _Describer:
    """Turns objects into nested lists of plain values. Those that have an identity are numbered."""

    def __init__(self, with_names: bool) -> None:
        self.with_names = with_names
        self.constants: list[Array] = []
        self.names: list[str] = []
        self._seen: dict[int, tuple[int, object]] = {}  # by `id`; it keeps the object so that the id holds
        self._addresses: dict[Hashable, int] = {}

    def describe(self, item: Any) -> object:
        if item is None or isinstance(item, str | bytes | int | float | Enum | np.generic | np.dtype):
            return item
        if isinstance(item, Origin):
            return [self.name(item.name), item.source, [self.name(layer) for layer in item.layers]]
        if isinstance(item, tuple | list):
            return [self.describe(part) for part in item]
        if isinstance(item, Mapping):
            return self.describe(list(item.items()))
        if isinstance(item, frozenset | set):
            return sorted(repr(self.describe(part)) for part in item)
        if isinstance(item, np.ndarray):  # an operation's attribute
            return [item.dtype, item.shape, hashlib.sha256(item.tobytes()).hexdigest()]
        if isinstance(item, Value):
            return self._earlier(item) or [self.name(item.name), item.type, self._constant(item.data)]
        if isinstance(item, State):  # its key is an object of the framework's
            return self._earlier(item) or [self.name(item.name), item.type, self._constant(item.initial)]
        if isinstance(item, msgspec.Struct):
            return [type(item).__name__, self.describe(msgspec.structs.astuple(item))]
        if dataclasses.is_dataclass(item) and type(item).__module__.startswith("tilewright."):
            parts = [getattr(item, field.name) for field in dataclasses.fields(item)]
            return [type(item).__name__, self.describe(parts)]
        raise NotCacheableError(type(item).__name__)

    def name(self, name: str) -> str:
        self.names.append(name)
        return name if self.with_names else ""

    def _earlier(self, item: object) -> str | None:
        """A reference to the item, or None the first time that it is met."""
        if id(item) in self._seen:
            return f"#{self._seen[id(item)][0]}"
        self._seen[id(item)] = len(self._seen), item
        return None

    def _constant(self, data: Array | None) -> object:
        if data is None:
            return None
        if reference := self._earlier(data):
            return reference
        self.constants.append(data)
        memory = self._addresses.setdefault(address_of(data), len(self._addresses))
        number = distinct(data).tobytes() if distinct(data).size == 1 and not is_blank(data) else None
        return [data.dtype, data.shape, data.strides, memory, number]
