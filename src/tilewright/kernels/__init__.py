"""What a tile can compute: a file for each family of kernels, with its contract, price and code."""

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

__all__ = ["CALL", "KERNELS", "Calls", "Evidence", "Kernel"]
