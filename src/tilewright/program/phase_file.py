"""Phase files: one exchange as an `.npz` of integer arrays, for other tools."""

from pathlib import Path

import numpy as np

from tilewright.files import replacing
from tilewright.program.phase import Phase, Rows

ARRAYS = ("src_tile", "src_addr", "words", "start", "transfer", "dst_tile", "dst_addr")


def write_phase(phase: Phase, rows: Rows | None, path: Path) -> None:
    arrays = {name: phase.arrays[name] for name in ARRAYS}
    arrays |= {f"row_{name}": array for name, array in rows._asdict().items()} if rows else {}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
