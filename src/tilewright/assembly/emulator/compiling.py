"""How the emulator is compiled. It is one function, with most of its parts inlined."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tilewright.jit import Function, jit

wide = cast(Callable[[Any], int], np.int64)
"""Integers are read as int64, since Numba turns a mix of signed and unsigned into floats."""


def inline(function: Function) -> Function:
    """`leaf` for a part on the path that most instructions take."""
    return jit(function, _nrt=False, forceinline=True)
