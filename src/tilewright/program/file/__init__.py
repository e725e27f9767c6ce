"""`.twp` files: a zip of `manifest.json` and NumPy arrays, with no pickle and no Python.

The manifest says the format's version, and holds everything that is not an array. Each version has a module
that reads it into today's Program. A Program is written in version 2 unless it needs version 3. A change to
the format needs a new module: those of released versions never change what they accept.

Reading checks only the file's checksum and form. Whether the Program is legal is for the checker to say.
"""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import msgspec

from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.program.file import version1, version2, version3
from tilewright.program.file.archive import FORMAT, Archive, Header, write_archive
from tilewright.program.file.tables import Saved
from tilewright.program.file.version3 import SavedSystem as SavedSystem
from tilewright.program.program import Executable
from tilewright.program.provenance import Provenance

READERS: dict[int, Callable[[Archive], Saved | SavedSystem]] = {
    1: version1.read,
    2: version2.read,
    3: version3.read,
}

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.DecodeError,
    KeyError,
    ValueError,
    EOFError,
    RuntimeError,
    TokenError,
)


def save(program: Executable, provenances: Sequence[Provenance], path: Path) -> None:
    with replacing(path) as file:
        write(program, provenances, file)


def write(program: Executable, provenances: Sequence[Provenance], file: BinaryIO) -> None:
    if program.goes_off_chip:
        manifest, arrays = version3.contents([(program, provenances)], None)
    else:
        manifest, arrays = version2.contents(program, provenances)
    write_archive(manifest, arrays, file)


def save_system(saved: SavedSystem, path: Path) -> None:
    chips = list(zip(saved.system.chips, saved.chip_provenances, strict=True))
    manifest, arrays = version3.contents(chips, saved)
    with replacing(path) as file:
        write_archive(manifest, arrays, file)


def load(path: Path) -> Saved | SavedSystem:
    try:
        with path.open("rb") as file:
            return read(file, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def read(file: BinaryIO, name: str) -> Saved | SavedSystem:
    try:
        with zipfile.ZipFile(file) as members:
            archive = Archive(file, members)
            header = archive.manifest(Header)
            if header.format != FORMAT or header.version < 1:
                raise ValueError("its manifest is for something else")
            if header.version in READERS:
                archive.verify()
                return READERS[header.version](archive)
    except _DAMAGE as error:
        cause = error.args[0] if error.args else type(error).__name__
        raise InputError(
            f"{name} is not a Tilewright program, or is truncated or damaged: {cause}"
        ) from error
    raise InputError(
        f"{name} has format version {header.version}, and this Tilewright reads up to {max(READERS)}: "
        "upgrade it"
    )


def looks_saved(path: Path) -> bool:
    """Whether a file begins as a saved program does."""
    try:
        with path.open("rb") as file:
            start = file.read(200)
    except (OSError, ValueError):
        return False
    return start.startswith(b"PK") and FORMAT.encode() in start
