"""The bytes that constants are loaded with: weights, rounded and put in order, and copy tables."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.errors import SaturationWarning
from tilewright.layout import Cut
from tilewright.layout import segments as s
from tilewright.lowering.tasks import Buffer, from_host
from tilewright.native import Array, Bytes, Ints, in_parallel, native
from tilewright.numerics import encode
from tilewright.planner.plan import Contents, Tensor
from tilewright.progress import track


def build_image(constants: Sequence[Buffer]) -> tuple[Bytes, dict[Buffer, Ints]]:
    """The image, and where in it each tile's part of each constant starts."""
    image, starts, end = np.zeros(sum(int(buffer.sizes.sum()) for buffer in constants), np.uint8), {}, 0
    for buffer in track("Packing weights", constants):
        starts[buffer] = end + np.cumsum(buffer.sizes) - buffer.sizes
        start, end = end, end + int(buffer.sizes.sum())
        if buffer.table is not None:
            image[start:end] = buffer.table.reshape(-1).view(np.uint8)
        elif buffer.tensor and buffer.tensor.contents:
            _pack(buffer.tensor, buffer.tensor.contents, buffer.sizes, image[start:end])
    return image, starts


def _pack(tensor: Tensor, contents: Contents, sizes: Ints, image: Bytes) -> None:
    weights, view, scale = contents
    dtype, layers = tensor.layout.dtype, len(weights.layers)
    segments = from_host(view, replace(tensor.layout, layers=Cut(1)) if weights.sliced else tensor.layout)
    elements = image.view(f"u{dtype.bytes}")
    firsts, pitches = (np.cumsum(sizes) - sizes) // dtype.bytes, sizes // dtype.bytes // layers

    def pack_layer(layer: int) -> int:
        codes, clipped = encode(weights.layers[layer], dtype, scale)
        _gather(codes.view(elements.dtype), segments, firsts + layer * pitches, elements)
        return clipped

    if clipped := sum(in_parallel(pack_layer, range(layers))):
        message = (
            f"{clipped:,} values of the constant {tensor.origin} are too large for {dtype}, and were clipped"
        )
        warnings.warn(message, SaturationWarning, stacklevel=2)


@native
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
