"""Phase files: one exchange as an `.npz` of integer arrays, with its rows if it has them."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.program.phase import Phase, Rows, no_strides

SENDS, RECEIVES = ("src_tile", "src_addr", "words", "start"), ("transfer", "dst_tile", "dst_addr")
ROWS = [f"row_{name}" for name in Rows._fields]


def write_phase(phase: Phase, rows: Rows | None, path: Path) -> None:
    """Rows that are only sized are left out."""
    arrays = {name: phase.arrays[name] for name in SENDS + RECEIVES}
    if rows and (len(rows.words) or not len(rows.tile)):
        arrays |= dict(zip(ROWS, rows, strict=True))
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_phase(path: Path, timed: bool) -> tuple[Phase, Rows | None]:
    """Checks the file's form, not the exchange's rules. Starts and rows are read only if it is `timed`."""
    wanted = [name for name in (*SENDS, *RECEIVES, *ROWS) if timed or name not in ("start", *ROWS)]
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened) as file:
            arrays = {name: _integers(name, file[name]) for name in wanted if name in file}
        has_rows = any(name in arrays for name in ROWS)
        if missing := [name for name in wanted if name not in arrays and (has_rows or name not in ROWS)]:
            raise ValueError(f"it has no array named {', '.join(missing)}")
        return _phase(arrays), Rows(*(arrays[name] for name in ROWS)) if has_rows else None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        RuntimeError,
        TokenError,
        MemoryError,
    ) as error:
        raise InputError(f"{path} is not a phase file (an .npz of integer arrays): {error}") from error


def _integers(name: str, array: Array) -> Array:
    """Whole numbers in any type will do, since an empty array or a spreadsheet's are often floats."""
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} is not a one-dimensional array of integers")
    limit = 2**32 if name == "row_words" else 2**28
    if (wrong := ~(np.abs(array.astype(np.float64)) < limit) | (array != np.trunc(array))).any():
        raise ValueError(
            f"{name}[{wrong.argmax()}] is {array[wrong][0]}, which is not an integer within range"
        )
    return array.astype(np.int64)


def _phase(arrays: Mapping[str, Array]) -> Phase:
    for names in ([name for name in SENDS if name in arrays], RECEIVES):
        if len({len(arrays[name]) for name in names}) > 1:
            raise ValueError(
                "these differ in length: " + ", ".join(f"{name} has {len(arrays[name])}" for name in names)
            )
    zeros = np.zeros_like(arrays["words"])
    order = np.argsort(arrays["transfer"], kind="stable")
    sends = {name: arrays.get(name, zeros) for name in SENDS}
    return Phase(
        **sends,
        src_stride=no_strides(len(zeros)),
        label=zeros,
        **{name: arrays[name][order] for name in RECEIVES},
    )
