"""A whole Program as machine code: building it, emulating it on every tile, and writing it out.

Each tile's memory holds, beside its tensors:

    the runtime's first range    a stack, and above it the variables of loops
    the runtime's second range   the tables that `patch` reads; if they do not fit here, they follow the rows
    from `code_start`            the kernels, which are the same on every tile, and then the supervisor's code
    the next whole elements      the rows of its exchanges

Nothing here has run on a card, and there is no loader.
"""

from tilewright.machine_code.emulated_chip import EmulatedChip, Emulation
from tilewright.machine_code.images import Images, build_images

__all__ = ["EmulatedChip", "Emulation", "Images", "build_images"]
