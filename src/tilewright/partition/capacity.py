"""How many bytes of weights and state a chip is planned to hold."""

from tilewright.target import Target

GENERATOR_CODE = 98304
"""Bytes of code and exchange rows on a tile, with a wide layer's `decode` and `prefill`."""
EVENNESS = 0.985
"""The mean tile's weights as a share of the fullest tile's. Grids seldom use every tile."""
LEAST_SHARE = 0.4
"""The share of its data memory that a tile is given for weights, however small a changed chip's is."""


def weight_room(target: Target, code: int = GENERATOR_CODE) -> int:
    """The bytes of weights and state that a cut aims not to exceed on any chip.

    They lie above each tile's `code`. One whole element is left free, since a product's output may not
    share an element with its weights. Other temporaries use that, and the host window.
    """
    memory = target.memory
    free = memory.loader_end - memory.code_start - code - memory.region1_element
    return int(target.tiles * max(EVENNESS * free, LEAST_SHARE * memory.data_bytes))
