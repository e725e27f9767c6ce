"""How every rule reports."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import CheckError
from tilewright.program.program import Executable


def refuse(broken: Array | np.bool_, tiles: Array, fault: str, addresses: Array | None = None) -> None:
    """Raise if any entry is broken, naming the first one's place."""
    if np.any(broken):
        first = np.argmax(broken)
        at = "" if addresses is None else f" in the span from {addresses[first]:#x}"
        raise CheckError(f"{fault}, on tile {tiles[first]}{at}")


@contextmanager
def naming_entry(program: Executable) -> Iterator[None]:
    """Say which entry point a fault is in, if there are several."""
    try:
        yield
    except CheckError as error:
        if len(program.entries) == 1:
            raise
        raise CheckError(f"entry point {program.entry.name}: {error}") from None
