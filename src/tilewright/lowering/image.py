"""The image: the bytes that resident buffers are loaded with. Replicas share their bytes.

Laying it out needs only sizes, and packing weights into it needs only recipes. So a Program can be checked
while its weights are packed, and other weights can be packed into the same Program.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ceil_div
from tilewright.errors import SaturationWarning
from tilewright.graph.passes.narrowing import keep_f32_advice
from tilewright.jit import jit
from tilewright.layout import Cut
from tilewright.layout import segments as s
from tilewright.layout.trace import first_replica, on_host, trace
from tilewright.lowering.tasks import Buffer
from tilewright.numerics import DType, encode
from tilewright.parallel import in_parallel
from tilewright.planner.plan import Tensor
from tilewright.program.program import ABSENT
from tilewright.progress import track

ELEMENTS_AT_ONCE = 2**23
"""How many elements are traced to their tiles at once. The limit saves host memory, since the segments of a
table that is cut by columns take more room than the table."""


class Recipe(NamedTuple):
    """How to make part of an image: a tensor's `contents`, with `sizes` bytes for each tile, from `start`."""

    tensor: Tensor
    sizes: Ints
    start: int


def lay_out_image(
    residents: Sequence[Buffer], no_weights: bool = False
) -> tuple[Bytes, dict[Buffer, Ints], list[Recipe]]:
    """Give each resident buffer its place in the image.

    Return the image, in which only buffers that have a `table` are filled so far; where each tile's part of
    each buffer starts in it; and the recipes from which `pack_weights` fills the rest. With `no_weights`, the
    image holds only the tables, and every other buffer starts at `ABSENT`.
    """
    originals = {x: _originals(x) for x in residents if x.table is not None or not no_weights}
    stored = {x: np.where(tiles == np.arange(len(tiles)), x.sizes, 0) for x, tiles in originals.items()}
    image = np.zeros(sum(int(sizes.sum()) for sizes in stored.values()), np.uint8)
    starts = {x: np.full(len(x.sizes), ABSENT) for x in residents if x not in originals}
    recipes, start = [], 0
    for buffer, sizes in stored.items():
        starts[buffer] = (start + np.cumsum(sizes) - sizes)[originals[buffer]]
        if buffer.table is not None:
            image[start : start + buffer.table.nbytes] = buffer.table.reshape(-1).view(np.uint8)
        elif buffer.tensor:
            recipes.append(Recipe(buffer.tensor, sizes, start))
        start += int(sizes.sum())
    return image, starts, recipes


def pack_weights(recipes: Sequence[Recipe], image: Bytes) -> None:
    """Round the weights and the state's first values, and write them into the image in the tiles' order."""
    for tensor, sizes, start in track("Packing weights", recipes):
        _pack(tensor, sizes, image[start : start + int(sizes.sum())])


def _originals(buffer: Buffer) -> Ints:
    """For each tile, the first tile whose part of a buffer has the same bytes. Only that one is stored."""
    tiles = np.arange(len(buffer.sizes))
    if buffer.tensor:
        layout = buffer.tensor.layout
        first = first_replica(layout).pieces[:, [s.TILE]]
        tiles[first + np.arange(layout.replicas) * layout.owner_stride] = first
    return tiles


def _pack(tensor: Tensor, sizes: Ints, image: Bytes) -> None:
    """Round one tensor's values and write them into its part of the image, one tile after another."""
    assert tensor.contents
    weights, view, scale = tensor.contents
    dtype, layers = tensor.layout.dtype, len(weights.layers)
    layout = first_replica(replace(tensor.layout, layers=Cut(1)) if weights.sliced else tensor.layout)
    elements = image.view(f"u{dtype.bytes}")
    firsts = (np.cumsum(sizes) - sizes) // dtype.bytes
    pitches = sizes // dtype.bytes // layers
    shares = np.array_split(layout.pieces, min(ceil_div(layout.size, ELEMENTS_AT_ONCE), len(layout.pieces)))
    traced = lru_cache(maxsize=1)(lambda i: trace(on_host(view.source_size, dtype), view, layout, shares[i]))

    def pack_layer(layer: int) -> int:
        codes, clipped = encode(weights.layers[layer], dtype, scale[layer % len(scale)])
        for share in range(len(shares)):
            _gather(codes.view(elements.dtype), traced(share), firsts + layer * pitches, elements)
        return clipped

    if clipped := sum(in_parallel(pack_layer, range(layers))):
        message = (
            f"{clipped:,} values of the constant {tensor.origin} are too large for {dtype}, and were clipped"
        )
        if dtype is DType.F16 and tensor.origin.name:
            message += f". {keep_f32_advice([tensor.origin.name])}"
        warnings.warn(message, SaturationWarning, stacklevel=2)


@jit
def _gather(source: Array, segments: Ints, firsts: Ints, image: Array) -> None:
    for i in range(len(segments)):
        if segments[i, s.SOURCE] != s.NOWHERE:
            at, start, step = (
                firsts[segments[i, s.TARGET]] + segments[i, s.AT],
                segments[i, s.START],
                segments[i, s.STEP],
            )
            for k in range(segments[i, s.COUNT]):
                image[at + k] = source[start + k * step]
