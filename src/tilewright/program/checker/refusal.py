"""How every rule reports."""

import numpy as np

from tilewright.errors import CheckError
from tilewright.native import Array


def refuse(broken: Array | np.bool_, tiles: Array, fault: str) -> None:
    """Raise if any entry is broken, naming the first one's tile."""
    if np.any(broken):
        raise CheckError(f"{fault}, on tile {tiles[np.argmax(broken)]}")
