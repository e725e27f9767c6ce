"""Compiling functions with Numba, and caching their machine code.

Numba's cache notices a change in a function's own file but not in the helpers that it inlines. So
compiled code takes helpers and constants only from its own file and from the files in `SHARED`,
whose digest names the cache folder.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

SHARED = (
    "jit.py",
    "numerics/*.py",
    "layout/segments.py",
    "layout/layout.py",
    "kernels/cast.py",
    "exchange/bitsets.py",
    "program/rows/instructions.py",
)


@cache
def _cache_folder() -> str:
    """A writable folder for machine code, or "" to compile afresh in each process."""
    digest = hashlib.sha256()
    for pattern in SHARED:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            digest.update(path.read_bytes())
    try:
        root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(root) / "tilewright" / digest.hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return ""
    return str(folder)


def jit(function: Function, **options: bool) -> Function:
    """Compile on first use. The code releases the GIL, and divides by zero as IEEE 754 does."""
    folder, users_folder = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    try:
        compiler = numba.njit(nogil=True, cache=bool(folder), error_model="numpy", **options)
        return cast(Function, compiler(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def leaf(function: Function) -> Function:
    """`jit` for hot code that allocates nothing, and so need not count references to its arrays."""
    return jit(function, _nrt=False)
