"""From a Plan to a Program, in four passes.

lower            each step becomes tasks: kernel calls and transfers, on buffers that have no address yet
form_supersteps  tasks are sorted into supersteps, which gives each buffer its live range
link             buffers get addresses, and transfers get start times and machine code
pack_weights     the weights are rounded and put in the order in which the tiles hold them

A *superstep* is some kernel calls, a barrier, and then one exchange of data between tiles. To read the
linker, start at `link.py`.
"""

from tilewright.lowering.image import pack_weights
from tilewright.lowering.link import link
from tilewright.lowering.lower import lower
from tilewright.lowering.schedule import form_supersteps

__all__ = ["form_supersteps", "link", "lower", "pack_weights"]
