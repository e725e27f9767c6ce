"""A rule for each ATen operation, in a file for each family. PyTorch decomposes others into these."""

from tilewright.frontends.pytorch.rules import (
    arithmetic,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    scattering,
    views,
)
from tilewright.frontends.pytorch.rules.registry import KEPT, RULES, Result, Rule

__all__ = [
    "KEPT",
    "RULES",
    "Result",
    "Rule",
    "arithmetic",
    "indexing",
    "layers",
    "recurrent",
    "reductions",
    "resizing",
    "scattering",
    "views",
]
