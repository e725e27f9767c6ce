"""A rule for each opcode. Importing a file enters its rules in `translator.RULES`."""

from tilewright.frontends.hlo.rules import (
    complex_numbers,
    control,
    elementwise,
    indexing,
    products,
    reductions,
    sorting,
    views,
)

__all__ = [
    "complex_numbers",
    "control",
    "elementwise",
    "indexing",
    "products",
    "reductions",
    "sorting",
    "views",
]
