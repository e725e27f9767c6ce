"""The emulator's core: compiled code that executes a tile's memory, one cycle at a time.

`run` works on plain arrays and can be resumed, so one `Tile` and a whole chip use it in the same way.
"""

from tilewright.assembly.emulator.faults import Fault, fault
from tilewright.assembly.emulator.scheduler import run
from tilewright.assembly.emulator.state import SUPERVISOR, Stop, new_decode_cache, new_tiles

__all__ = ["SUPERVISOR", "Fault", "Stop", "fault", "new_decode_cache", "new_tiles", "run"]
