"""IPU21 machine code for exchanges. A *row* is one tile's code for one phase."""

from tilewright.program.rows.decode import decode
from tilewright.program.rows.encode import encode

__all__ = ["decode", "encode"]
