"""Tilewright: a compiler, simulator and profiler for tiled accelerators with distributed SRAM.

The names in `__all__`, and those in `tilewright.assembly`, are the whole public interface. Other submodules
may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.errors import (
    CheckError,
    DoesNotFitError,
    Error,
    InputError,
    SaturationWarning,
    UnsupportedError,
)

if TYPE_CHECKING:
    from tilewright.api import Program, Result, compile, load
    from tilewright.generation import Generation, Generator, compile_generator
    from tilewright.graph import Graph, Kernel, Value

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "DoesNotFitError",
    "Error",
    "Generation",
    "Generator",
    "Graph",
    "InputError",
    "Kernel",
    "Program",
    "Result",
    "SaturationWarning",
    "UnsupportedError",
    "Value",
    "compile",
    "compile_generator",
    "load",
]

_HOMES = {
    **dict.fromkeys(("Generation", "Generator", "compile_generator"), "generation"),
    **dict.fromkeys(("Graph", "Kernel", "Value"), "graph"),
}
"""The modules of the names that are not in `api`."""


def __getattr__(name: str) -> object:
    """NumPy and Numba take most of a second to import, which `tilewright --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    return getattr(import_module(f"tilewright.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
