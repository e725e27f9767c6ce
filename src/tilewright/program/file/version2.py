"""Version 2 of the program file: entry points, state, loops within loops, and the name of a price list.

It holds one chip's tables (`tables.py`) and its `image`, and has no transfers with the outside.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from tilewright.arrays import Array
from tilewright.program.file import tables
from tilewright.program.file.archive import FORMAT, Archive
from tilewright.program.program import Executable
from tilewright.program.provenance import Provenance


def contents(program: Executable, provenances: Sequence[Provenance]) -> tuple[object, dict[str, Array]]:
    """The manifest and the arrays of a Program."""
    outline, arrays = tables.contents(program, provenances)
    manifest = {"format": FORMAT, "version": 2, **msgspec.structs.asdict(outline)}
    return manifest, {"image": program.image, **arrays}


def read(archive: Archive) -> tables.Saved:
    image = archive.array("image", np.uint8)
    program, provenances = tables.read(archive, "", archive.manifest(tables.Outline), image)
    if program.goes_off_chip:
        raise ValueError("version 2 has no transfers with the outside")
    return program, provenances
