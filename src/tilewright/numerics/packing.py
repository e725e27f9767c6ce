"""Packed weights: a matrix as small codes, with a scale for each group of neighbours in a row.

    weight = level(code) × scale + offset,  rounded to F16

A row holds the weights of one output of a product, or one entry of a table. Codes lie in 32-bit words, the
first in the lowest bits. Scales and offsets are F16. Rows are padded to whole groups, and to whole panels of
the matrix unit. `quantising.py` makes packed weights.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Floats, round_up
from tilewright.numerics.formats import DType, decode, encode

BITS = {"int4": 4, "int8": 8, "fp8": 8}
"""The kinds of code, and the size of each."""

WEIGHT_FORMATS = ("int8", "int4")
"""The kinds that a float model's weights can be rounded to."""

PANEL = 16
"""Weights in one row of an F16 panel."""

INT4_GROUP = 32
"""How many weights share a scale when they are rounded to 4 bits. At 8 bits, a whole row does."""

WORD_BITS = 32


class Packing(NamedTuple):
    """How a matrix is packed."""

    kind: str
    group: int = 0  # the weights that share a scale: a multiple of `PANEL`, or 0 for the whole row
    has_offsets: bool = False

    @property
    def bits(self) -> int:
        return BITS[self.kind]

    @property
    def per_word(self) -> int:
        return WORD_BITS // self.bits

    @property
    def grain(self) -> int:
        """A row is padded to a multiple of this many weights, and is cut only at such multiples."""
        return self.group or PANEL

    def groups(self, width: int) -> int:
        """How many scales a row of `width` weights has."""
        return round_up(width, self.group) // self.group if self.group else 1

    def row_bytes(self, width: int) -> int:
        per_group = DType.F16.bytes * (2 if self.has_offsets else 1)
        return round_up(width, self.grain) * self.bits // 8 + self.groups(width) * per_group

    def __str__(self) -> str:
        text = f"{self.kind} in groups of {self.group}" if self.group else f"{self.kind} by rows"
        return f"{text} with offsets" if self.has_offsets else text


def packing_for(weight_format: str, width: int) -> Packing:
    """How rows of `width` weights are packed in one of `WEIGHT_FORMATS`."""
    if weight_format == "int8":
        return Packing("int8")
    choices = Packing("int4", INT4_GROUP), Packing("int4", PANEL)
    return min(choices, key=lambda packing: packing.row_bytes(width))


def bytes_per_weight(weight_format: str, width: int = 4096) -> float:
    """What a weight takes in one of `WEIGHT_FORMATS`, with its share of the scales, in rows of `width`."""
    return packing_for(weight_format, width).row_bytes(width) / width


@cache
def levels(kind: str) -> Floats:
    """The number that each code stands for. Integers are stored with half their range added."""
    codes = np.arange(2 ** BITS[kind], dtype=np.uint8)
    if kind == "fp8":
        return decode(codes, DType.FP8)
    return codes.astype(np.float32) - len(codes) // 2


def to_words(codes: Array, bits: int) -> Array:
    """Rows of codes, each in a byte of its own, as rows of words."""
    if bits == 4:
        codes = codes[..., 0::2] | codes[..., 1::2] << 4
    return np.ascontiguousarray(codes).view(np.int32)


def from_words(words: Array, bits: int) -> Array:
    codes = np.ascontiguousarray(words).view(np.uint8)
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*codes.shape[:-1], -1)
    return codes


def expand(kind: str, words: Array, scales: Array, offsets: Array | None = None) -> Floats:
    """The weights that some packed rows stand for, with their padding."""
    numbers = levels(kind)[from_words(words, BITS[kind])]
    groups = numbers.reshape(*scales.shape, -1) * scales[..., None].astype(np.float32)
    if offsets is not None:
        groups += offsets[..., None].astype(np.float32)
    return decode(encode(groups, DType.F16)[0], DType.F16).reshape(numbers.shape)
