"""The kernels that a program may use.

Strategies are written in terms of the published kernels, which between them define every job that a tile
does. A library says which kernel really does each job.
"""

import difflib
import fnmatch
import importlib
import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from tilewright.errors import InputError
from tilewright.kernels import fused
from tilewright.kernels.assembled import PREFIX, Assembled
from tilewright.kernels.declaration import Kernel
from tilewright.kernels.scaled import SUFFIX, scaled_from_memory
from tilewright.target import Target

Job = TypeVar("Job", bound=Kernel)


def declared_kernels() -> dict[str, Kernel]:
    """Those in the list `KERNELS` of each module of this package, so that a new one touches only its file."""
    names = [module.name for module in pkgutil.iter_modules(sys.modules[__package__].__path__)]
    modules = [importlib.import_module(f".{name}", __package__) for name in names if name != "library"]
    return {kernel.name: kernel for module in modules for kernel in getattr(module, "KERNELS", ())}


KERNELS = declared_kernels()


@dataclass(frozen=True, eq=False)
class Library:
    name: str
    replacements: Mapping[str, Kernel] = field(default_factory=dict, repr=False)

    def select(self, kernel: Job) -> Job:
        """The kernel that does a published kernel's job. It has the same operands and the same meaning."""
        return kernel.replaced(self.replacements)


def assembly_library(kernels: Mapping[str, Kernel]) -> Library:
    """The library that uses machine code for every job that has any."""
    return Library(
        "assembly", {x.replaces: x for x in kernels.values() if isinstance(x, Assembled) and x.replaces}
    )


PUBLISHED = Library("published")
ASSEMBLY = assembly_library(KERNELS)
LIBRARIES = {library.name: library for library in (PUBLISHED, ASSEMBLY)}


def kernel_named(name: str) -> Kernel:
    """One of `KERNELS`, a fusion of them, or one that loads its scale. Raises ValueError."""
    found = KERNELS.get(name) or fused.parse(name, KERNELS)
    if not found and (plain := KERNELS.get(name.removesuffix(SUFFIX))) and plain.needs_fp8:
        found = scaled_from_memory(plain)
    if not found or found.name != name:
        raise ValueError(f"there is no kernel named {name!r}")
    return found


def check_prices(target: Target) -> None:
    """Refuse a target's price that names no kernel, since it would silently change nothing."""
    chains = [fused.LISTED_AS, PREFIX + fused.LISTED_AS]
    for pattern, _ in target.prices:
        names = sorted({*chains, *(kernel.listed_as for kernel in KERNELS.values())})
        if fnmatch.filter(names, pattern):
            continue
        message = f"the target {target.name} has a price for {pattern!r}, which is no kernel"
        if fnmatch.filter(names, f"{pattern}_*"):
            message += f". Did you mean '{pattern}_*'?"
        elif close := difflib.get_close_matches(pattern, names):
            message += f". Did you mean {' or '.join(map(repr, close))}?"
        raise InputError(message)
