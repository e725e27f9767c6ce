"""Version 3 of the program file: transfers with the outside, and several chips.

programs/P/...      one chip's tables (`tables.py`), stored once for all the chips that are alike
images/N            each chip's image
"""

from collections.abc import Sequence

import numpy as np

from tilewright.arrays import Array
from tilewright.program.file import tables
from tilewright.program.file.archive import FORMAT, Archive, Header
from tilewright.program.program import Executable
from tilewright.program.provenance import Provenance


class _Manifest(Header):
    programs: list[tables.Outline]
    chips: list[int]  # which of the programs each runs


def contents(program: Executable, provenances: Sequence[Provenance]) -> tuple[object, dict[str, Array]]:
    """The manifest and the arrays of a Program."""
    outline, own = tables.contents(program, provenances)
    arrays = {f"programs/0/{name}": array for name, array in own.items()}
    return _Manifest(FORMAT, 3, [outline], [0]), {**arrays, "images/0": program.image}


def read(archive: Archive) -> tables.Saved:
    (outline,) = archive.manifest(_Manifest).programs
    return tables.read(archive, "programs/0/", outline, archive.array("images/0", np.uint8))
