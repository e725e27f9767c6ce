"""Native code: how functions are compiled and cached, and the threads that run them.

Numba's cache notices a change in a function's own file but not in the helpers that it inlines. So
compiled code takes helpers and constants only from its own file and from the files in `SHARED`,
whose digest names the cache folder.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Array = NDArray[Any]

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")
Count = TypeVar("Count", int, Ints)

SHARED = (
    "native.py",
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


def native(function: Function, **options: bool) -> Function:
    """Compile on first use. The code releases the GIL, and divides by zero as IEEE 754 does."""
    folder, users_folder = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    try:
        compiler = numba.njit(nogil=True, cache=bool(folder), error_model="numpy", **options)
        return cast(Function, compiler(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def leaf(function: Function) -> Function:
    """`native` for hot code that allocates nothing, and so need not count references to its arrays."""
    return native(function, _nrt=False)


def threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on a pool that ends with the call, so that a forked child never inherits one."""
    pool = ThreadPoolExecutor(threads())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


@overload
def ceil_div(count: int, divisor: int) -> int: ...
@overload
def ceil_div(count: Array, divisor: int | Array) -> Ints: ...
@overload
def ceil_div(count: int, divisor: Array) -> Ints: ...
def ceil_div(count: int | Array, divisor: int | Array) -> int | Array:
    return -(-count // divisor)


def round_up(count: Count, multiple: int) -> Count:
    return ceil_div(count, multiple) * multiple


def ranks(counts: Array) -> Ints:
    """Each element's place in its group after `np.repeat(..., counts)`: [2, 3] gives [0, 1, 0, 1, 2]."""
    places: Ints = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return places
