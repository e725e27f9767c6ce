"""How many bytes of weights and state a chip is planned to hold."""

from tilewright.target import Target

WORKING_SHARE = 0.16
"""The share of a tile's data memory that is left for temporaries, exchange rows and gaps between buffers."""


def chip_bytes(target: Target) -> int:
    """All that one chip has for tensors."""
    return target.tiles * target.memory.data_bytes


def weight_room(target: Target) -> int:
    """The bytes of weights and state that a cut aims not to exceed on any chip."""
    return int(chip_bytes(target) * (1 - WORKING_SHARE))
