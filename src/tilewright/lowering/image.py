"""The bytes that constants are loaded with: weights, rounded and put in order, and copy tables."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ceil_div
from tilewright.errors import SaturationWarning
from tilewright.jit import jit
from tilewright.layout import Cut
from tilewright.layout import segments as s
from tilewright.layout.trace import first_replica, on_host, trace
from tilewright.lowering.tasks import Buffer
from tilewright.numerics import encode
from tilewright.parallel import in_parallel
from tilewright.planner.plan import Contents, Tensor
from tilewright.progress import track

SHARE = 2**23
"""Elements to trace at once: the segments of a table cut by columns take more room than the table."""


def build_image(constants: Sequence[Buffer]) -> tuple[Bytes, dict[Buffer, Ints]]:
    """The image, and where in it each tile's part of each constant starts. Replicas share their bytes."""
    originals = {buffer: _originals(buffer) for buffer in constants}
    stored = {x: x.sizes * (tiles == np.arange(len(tiles))) for x, tiles in originals.items()}
    image, starts, end = np.zeros(sum(int(sizes.sum()) for sizes in stored.values()), np.uint8), {}, 0
    for buffer in track("Packing weights", constants):
        sizes = stored[buffer]
        starts[buffer] = (end + np.cumsum(sizes) - sizes)[originals[buffer]]
        start, end = end, end + int(sizes.sum())
        if buffer.table is not None:
            image[start:end] = buffer.table.reshape(-1).view(np.uint8)
        elif buffer.tensor and buffer.tensor.contents:
            _pack(buffer.tensor, buffer.tensor.contents, sizes, image[start:end])
    return image, starts


def _originals(buffer: Buffer) -> Ints:
    """For each tile, the first that has the same bytes."""
    tiles = np.arange(len(buffer.sizes))
    if buffer.tensor:
        layout = buffer.tensor.layout
        first = first_replica(layout).pieces[:, [s.TILE]]
        tiles[first + np.arange(layout.replicas) * layout.owner_stride] = first
    return tiles


def _pack(tensor: Tensor, contents: Contents, sizes: Ints, image: Bytes) -> None:
    weights, view, scale = contents
    dtype, layers = tensor.layout.dtype, len(weights.layers)
    layout = first_replica(replace(tensor.layout, layers=Cut(1)) if weights.sliced else tensor.layout)
    elements = image.view(f"u{dtype.bytes}")
    firsts, pitches = (np.cumsum(sizes) - sizes) // dtype.bytes, sizes // dtype.bytes // layers
    shares = np.array_split(layout.pieces, min(ceil_div(layout.size, SHARE), len(layout.pieces)))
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
