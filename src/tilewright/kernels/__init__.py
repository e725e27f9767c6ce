"""What a tile can compute: a file for each family of kernels, with its contract, price and code."""

from tilewright.kernels import cast, copies, elementwise, indexing, matmul, norm, reductions, softmax
from tilewright.kernels.contract import CALL, Calls, Evidence, Kernel

KERNELS: dict[str, Kernel] = {
    kernel.name: kernel
    for family in (cast, copies, elementwise, indexing, matmul, norm, reductions, softmax)
    for kernel in family.KERNELS
}

__all__ = ["CALL", "KERNELS", "Calls", "Evidence", "Kernel"]
