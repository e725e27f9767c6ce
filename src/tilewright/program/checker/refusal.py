"""How every rule reports."""

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import CheckError


def refuse(broken: Array | np.bool_, tiles: Array, fault: str, addresses: Array | None = None) -> None:
    """Raise if any entry is broken, naming the first one's place."""
    if np.any(broken):
        first = np.argmax(broken)
        at = "" if addresses is None else f" in the span from {addresses[first]:#x}"
        raise CheckError(f"{fault}, on tile {tiles[first]}{at}")
