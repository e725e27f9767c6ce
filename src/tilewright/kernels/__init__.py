"""What a tile can compute. Each family of kernels has a file with its declaration, price and code."""

from tilewright.kernels.calls import CALL, Calls
from tilewright.kernels.declaration import Evidence, Kernel
from tilewright.kernels.library import KERNELS, LIBRARIES, PUBLISHED, Library, check_prices, kernel_named

__all__ = [
    "CALL",
    "KERNELS",
    "LIBRARIES",
    "PUBLISHED",
    "Calls",
    "Evidence",
    "Kernel",
    "Library",
    "check_prices",
    "kernel_named",
]
