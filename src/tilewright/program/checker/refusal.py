"""How every rule reports."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import CheckError
from tilewright.program.program import Executable
from tilewright.program.system import System


def refuse(broken: Array | np.bool_, tiles: Array, fault: str, addresses: Array | None = None) -> None:
    """Raise if any entry is broken, naming the first one's place."""
    if np.any(broken):
        first = np.argmax(broken)
        at = "" if addresses is None else f" in the span from {addresses[first]:#x}"
        raise CheckError(f"{fault}, on tile {tiles[first]}{at}")


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Begin the message of any fault that is found inside with its place."""
    try:
        yield
    except CheckError as error:
        raise CheckError(f"{place}: {error}") from None


def naming_entry(program: Executable | System) -> AbstractContextManager[None]:
    """Say which entry point a fault is in, if there are several."""
    return naming(f"entry point {program.entry.name}") if len(program.entries) > 1 else nullcontext()
