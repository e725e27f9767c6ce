"""What a tile can compute: a file for each family of kernels, with its contract, price and code."""

import difflib
import fnmatch

from tilewright.errors import InputError
from tilewright.kernels import (
    bias_gelu,
    cast,
    copies,
    elementwise,
    indexing,
    matmul,
    norm,
    partials,
    reductions,
    scaled,
    softmax,
    transpose,
)
from tilewright.kernels.contract import CALL, Calls, Evidence, Kernel
from tilewright.target import Target

KERNELS: dict[str, Kernel] = {
    kernel.name: kernel
    for family in (
        bias_gelu,
        cast,
        copies,
        elementwise,
        indexing,
        matmul,
        norm,
        partials,
        reductions,
        scaled,
        softmax,
        transpose,
    )
    for kernel in family.KERNELS
}

__all__ = ["CALL", "KERNELS", "Calls", "Evidence", "Kernel", "check_prices"]


def check_prices(target: Target) -> None:
    """A price that names no kernel is a slip, which would silently change nothing."""
    for pattern, _ in target.prices:
        names = sorted({kernel.listed_as for kernel in KERNELS.values()})
        if not fnmatch.filter(names, pattern):
            close = (
                [f"{pattern}_*"]
                if fnmatch.filter(names, f"{pattern}_*")
                else difflib.get_close_matches(pattern, names)
            )
            hint = f". Did you mean {' or '.join(map(repr, close))}?" * bool(close)
            raise InputError(
                f"the target {target.name} has a price for {pattern!r}, which is no kernel{hint}"
            )
