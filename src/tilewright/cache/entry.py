"""An entry of the cache: a program file whose image lacks the weights, and the recipes that pack them.

It is MessagePack, with no pickle. A recipe names its source by its place among the key's constants.
"""

import io
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.arrays import Array
from tilewright.blank import strided
from tilewright.cache.key import NotCacheableError, address_of
from tilewright.diagram import Diagram
from tilewright.graph import Origin
from tilewright.layout import Layout, View
from tilewright.layout.view import Shape
from tilewright.lowering.image import Recipe
from tilewright.planner.constants import sliced_weights, whole_weights
from tilewright.planner.plan import Contents, Tensor, Weights
from tilewright.program import Executable, file
from tilewright.program.provenance import Estimates, Provenance
from tilewright.reports.provenance import Decisions


class _Source(msgspec.Struct, frozen=True):
    """Weights: a view of a constant, and how each loop around its use slices it."""

    constant: int
    shape: Shape
    strides: tuple[int, ...]
    slicings: tuple[tuple[View, Shape], ...]
    offset: int = 0  # the bytes from the constant's first element to its own


class _Recipe(msgspec.Struct):
    source: _Source
    view: View
    scale: tuple[int, ...]
    layout: Layout
    origin: Origin
    sizes: list[int]
    start: int


class _Entry(msgspec.Struct):
    program: bytes
    image_bytes: int
    recipes: list[_Recipe]
    decisions: list[Decisions]


def encode(
    program: Executable, decisions: Sequence[Decisions], recipes: Sequence[Recipe], constants: Sequence[Array]
) -> bytes:
    """An entry's bytes. Raises NotCacheableError if a recipe needs an array that is not a constant."""
    stored = _stored(recipes, constants)
    tables = np.concatenate([program.image[part] for part in _between(recipes, len(program.image))])
    written = io.BytesIO()
    file.write(
        replace(program, image=tables), [_empty_provenance(len(x.outputs)) for x in program.entries], written
    )
    entry = _Entry(written.getvalue(), len(program.image), stored, list(decisions))
    return msgspec.msgpack.encode(entry, enc_hook=lambda number: number.item())


def decode(data: bytes, constants: Sequence[Array]) -> tuple[Executable, list[Decisions], list[Recipe]]:
    """The Program, whose image is ready for `pack_weights`, and the recipes with these constants in them."""
    entry = msgspec.msgpack.decode(data, type=_Entry)
    recipes = _recipes(entry.recipes, constants)
    program = file.read(io.BytesIO(entry.program), "an entry of the cache")[0]
    assert isinstance(program, Executable)
    image, start = np.zeros(entry.image_bytes, np.uint8), 0
    for part in _between(recipes, len(image)):
        image[part] = program.image[start : start + len(image[part])]
        start += len(image[part])
    return replace(program, image=image), entry.decisions, recipes


def with_other_constants(
    recipes: Sequence[Recipe], constants: Sequence[Array], others: Sequence[Array]
) -> list[Recipe]:
    """The recipes for another model that has the same key, and `others` in place of `constants`."""
    return _recipes(_stored(recipes, constants), others)


def _stored(recipes: Sequence[Recipe], constants: Sequence[Array]) -> list[_Recipe]:
    by_address: dict[Hashable, list[int]] = {}
    for number, constant in enumerate(constants):
        by_address.setdefault(address_of(constant), []).append(number)

    def source_of(weights: Weights) -> _Source:
        array = weights.source
        for number in by_address.get(address_of(array), ()):
            if _covers(constants[number], array):
                return _Source(number, array.shape, array.strides, weights.slicings)
        # A part of a constant, as streaming cuts them. If several overlap there, its own is not known.
        covering = [number for number, constant in enumerate(constants) if _covers(constant, array)]
        if len({address_of(constants[number]) for number in covering}) != 1:
            raise NotCacheableError(weights.name)
        offset = array.ctypes.data - constants[covering[0]].ctypes.data
        return _Source(covering[0], array.shape, array.strides, weights.slicings, offset)

    stored = []
    for tensor, sizes, start in recipes:
        assert tensor.contents
        weights, view, scale = tensor.contents
        source = source_of(weights)
        stored.append(_Recipe(source, view, scale, tensor.layout, tensor.origin, sizes.tolist(), start))
    return stored


def _recipes(stored: Sequence[_Recipe], constants: Sequence[Array]) -> list[Recipe]:
    weights = {source: _weights(source, constants) for source in {x.source for x in stored}}
    return [
        Recipe(
            Tensor(x.layout, x.origin, Contents(weights[x.source], x.view, x.scale)),
            np.array(x.sizes),
            x.start,
        )
        for x in stored
    ]


def _covers(constant: Array, array: Array) -> bool:
    (low, high), (first, end) = byte_bounds(constant), byte_bounds(array)
    return constant.dtype == array.dtype and low <= first and end <= high


def _weights(source: _Source, constants: Sequence[Array]) -> Weights:
    shifted = strided(constants[source.constant], [2], [source.offset])[1:]
    array = strided(shifted, source.shape, source.strides)
    weights, _ = whole_weights("", array)
    for view, shape in source.slicings:
        weights, _ = sliced_weights(weights, view, shape)
    return weights


def _between(recipes: Sequence[Recipe], size: int) -> Iterator[slice]:
    """The parts of an image that no recipe makes. They hold the kernels' tables."""
    end = 0
    for recipe in sorted(recipes, key=lambda recipe: recipe.start):
        yield slice(end, recipe.start)
        end = max(end, recipe.start + int(recipe.sizes.sum()))
    yield slice(end, size)


def _empty_provenance(outputs: int) -> Provenance:
    """An empty provenance, since a program file needs one. The real one comes from the model."""
    return Provenance("", "", ("float32",) * outputs, (), (), 0, 0, Estimates({}, {}), "", Diagram())
