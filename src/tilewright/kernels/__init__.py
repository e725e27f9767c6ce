"""What a tile can compute: a file for each family of kernels, with its contract, price and code."""

import difflib
import fnmatch

from tilewright.errors import InputError
from tilewright.kernels import (
    bias_gelu,
    cast,
    copies,
    elementwise,
    fused,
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

__all__ = ["CALL", "KERNELS", "Calls", "Evidence", "Kernel", "check_prices", "kernel_named"]


def kernel_named(name: str) -> Kernel:
    """One of `KERNELS`, or a fusion of them. Raises ValueError."""
    stages = [
        fused.Stage(kernel, int(takes) if takes.isdecimal() else None)
        for own, _, takes in (part.partition("@") for part in name.split("+"))
        if isinstance(kernel := KERNELS.get(own), elementwise.Stepwise)
    ]
    found = KERNELS.get(name) or fused.fused(tuple(stages))
    if not found or found.name != name:
        raise ValueError(f"there is no kernel named {name!r}")
    return found


def check_prices(target: Target) -> None:
    """A price that names no kernel is a slip, which would silently change nothing."""
    for pattern, _ in target.prices:
        names = sorted({fused.LISTED_AS, *(kernel.listed_as for kernel in KERNELS.values())})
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
