"""A rule for each ATen operation, in a file for each family. PyTorch decomposes others into these."""

from tilewright.frontends.pytorch.rules import arithmetic, indexing, layers, reductions, views
from tilewright.frontends.pytorch.rules.registry import KEPT, RULES, Result

__all__ = ["KEPT", "RULES", "Result", "arithmetic", "indexing", "layers", "reductions", "views"]
