"""A rule for each operator, in a file for each family. ONNX defines many others by these."""

from tilewright.frontends.onnx.rules import (
    arithmetic,
    indexing,
    layers,
    quantisation,
    quantised_products,
    recurrent,
    reductions,
    resizing,
    sampling,
    signals,
    views,
    windows,
)
from tilewright.frontends.onnx.rules.registry import RULES, Call

__all__ = [
    "RULES",
    "Call",
    "arithmetic",
    "indexing",
    "layers",
    "quantisation",
    "quantised_products",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
    "signals",
    "views",
    "windows",
]
