"""How the emulator is compiled. It is one function, into which the parts in these files are inlined."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from numba.extending import register_jitable

from tilewright.jit import Function, leaf

_SOURCES = ("emulator/*.py", "forms.py", "registers.py", "table.py")

wide = cast(Callable[[Any], int], np.int64)
"""Integers are read as int64, since Numba turns a mix of signed and unsigned into floats."""


def rare(function: Function, **options: bool) -> Function:
    """A part that only compiled code calls, and that is not worth inlining."""
    register = register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, **options)
    return cast(Function, register(function))


def inline(function: Function) -> Function:
    """A part that only compiled code calls, on the path that most instructions take."""
    return rare(function, forceinline=True)


def entry_point(function: Function) -> Function:
    """Numba caches a function by its name, so the name takes a digest of all the parts."""
    digest = hashlib.sha256()
    for pattern in _SOURCES:
        for path in sorted(Path(__file__).parent.parent.glob(pattern)):
            digest.update(path.read_bytes())
    function.__qualname__ += f"_{digest.hexdigest()[:16]}"
    return leaf(function)
