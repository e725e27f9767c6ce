"""The IPU21's machine code: an assembler, a disassembler and an emulator of one tile.

code = assemble(text)
tile = Tile(code)
tile.write(source, array)
cycles = tile.call("entry", output, source, len(array))
tile.read(output, array.dtype, len(array))
"""

from tilewright.assembly.code import Code, assemble
from tilewright.assembly.disassembler import disassemble
from tilewright.assembly.emulator import Fault
from tilewright.assembly.profile import Profile
from tilewright.assembly.tile import Tile

__all__ = ["Code", "Fault", "Profile", "Tile", "assemble", "disassemble"]
