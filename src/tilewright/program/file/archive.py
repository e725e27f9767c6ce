"""What every version of the program file has in common: the zip, its arrays and its checksum.

The zip's comment, which ends the file, is the SHA-256 of all that comes before it.
"""

import hashlib
import math
import os
import zipfile
from collections.abc import Mapping, Sequence, Sized
from typing import BinaryIO, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from tilewright.arrays import Array
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.program.phase import Rows
from tilewright.program.program import RUN, Port

FORMAT = "tilewright-program"
MANIFEST, MOST_MANIFEST_BYTES = "manifest.json", 2**28
SEAL = 64
"""Hexadecimal digits."""
OUTPUT_TYPES = {np.dtype(letter).name for letter in "efd?" + np.typecodes["AllInteger"]}


class Header(msgspec.Struct):
    """How every manifest begins."""

    format: str
    version: int


class PortOutline(msgspec.Struct):
    name: str
    shape: tuple[int, ...]
    dtype: str


Manifest = TypeVar("Manifest", bound=msgspec.Struct)


def write_archive(manifest: object, arrays: Mapping[str, Array], file: BinaryIO) -> None:
    """The file must be open for reading too."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = bytes(SEAL)
        archive.writestr(zipfile.ZipInfo(MANIFEST), msgspec.json.encode(manifest))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), (1, 0), allow_pickle=False)
    file.write(digest(file))


def digest(file: BinaryIO) -> bytes:
    """The checksum of all but the seal, at which the file is left."""
    hashed, left = hashlib.sha256(), max(file.seek(0, os.SEEK_END) - SEAL, 0)
    file.seek(0)
    while chunk := file.read(min(left, 2**22)):
        hashed.update(chunk)
        left -= len(chunk)
    return hashed.hexdigest().encode()


class Archive:
    """An open program file. Its methods raise ValueError or KeyError where it is malformed."""

    def __init__(self, file: BinaryIO, members: zipfile.ZipFile) -> None:
        self._file = file
        self._members = members
        with members.open(MANIFEST) as member:
            self._manifest = member.read(MOST_MANIFEST_BYTES)

    def verify(self) -> None:
        if digest(self._file) != self._file.read():
            raise ValueError("it has been altered, since its checksum does not match")
        if sum(member.file_size for member in self._members.infolist()) > self._file.tell():
            raise ValueError("its members are compressed")

    def manifest(self, form: type[Manifest]) -> Manifest:
        return msgspec.json.decode(self._manifest, type=form)

    def array(self, name: str, dtype: DTypeLike, axes: int = 1) -> Array:
        with self._members.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, _, stored = np.lib.format.read_array_header_1_0(member)
            data = member.read()
        if stored != dtype or len(shape) != axes or math.prod(shape) * stored.itemsize != len(data):
            raise ValueError(f"{name} has the wrong type or size")
        return np.frombuffer(bytearray(data), stored).reshape(shape)

    def ports(self, folder: str, outlines: Sequence[PortOutline]) -> tuple[Port, ...]:
        if any(x.dtype not in map(str, VALUE_TYPES) or min(x.shape, default=0) < 0 for x in outlines):
            raise ValueError("an input or an output has an impossible type or shape")
        return tuple(
            Port(x.name, x.shape, DType[x.dtype.upper()], self.array(f"{folder}/{i}", RUN))
            for i, x in enumerate(outlines)
        )

    def rows(self, folder: str) -> Rows:
        types = {name: np.uint32 if name == "words" else np.int32 for name in Rows._fields}
        return Rows(*(self.array(f"{folder}/{name}", dtype) for name, dtype in types.items()))


def check_output_types(types: Sequence[str], outputs: Sized) -> None:
    if len(types) != len(outputs) or not OUTPUT_TYPES.issuperset(types):
        raise ValueError("its outputs' types are impossible")
