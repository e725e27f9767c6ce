"""A rule for each ATen operation, in a file for each family. PyTorch decomposes others into these."""

from tilewright.frontends.pytorch.rules import (
    arithmetic,
    distances,
    experts,
    indexing,
    layers,
    quantised,
    recurrent,
    reductions,
    resizing,
    sampling,
    scattering,
    views,
)
from tilewright.frontends.pytorch.rules.complex_numbers import COMPLEX_RULES
from tilewright.frontends.pytorch.rules.registry import KEPT, RULES, Result, Rule

__all__ = [
    "COMPLEX_RULES",
    "KEPT",
    "RULES",
    "Result",
    "Rule",
    "arithmetic",
    "distances",
    "experts",
    "indexing",
    "layers",
    "quantised",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "scattering",
    "views",
]
