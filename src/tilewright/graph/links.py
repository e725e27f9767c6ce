"""The operation by which one chip's Graph exchanges values with other chips."""

from dataclasses import dataclass

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.graph.ir import Op, Type
from tilewright.graph.ops import require

LINK_ALIGNMENT = 32
"""Bytes. Whatever crosses a link is a whole number of these."""


@dataclass(frozen=True)
class Link(Op):
    """This chip's part in one link phase. It offers its operands, and its results come from other chips.

    All are vectors. The program's `Wiring` says where their bytes go. Other chips wait for this one, so no
    pass may drop, merge, repeat or reorder these operations, even one that has no operands or no results.
    """

    received: tuple[Type, ...]
    code_bytes: int = 0  # the most that the wiring's packets take on any tile, if that has been worked out

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def kind(self) -> str:
        return "link"

    def infer(self, *operands: Type) -> list[Type]:
        for each in (*operands, *self.received):
            size = each.shape[0] * each.dtype.bytes if len(each.shape) == 1 else 0
            is_whole = size > 0 and size % LINK_ALIGNMENT == 0
            require(is_whole, f"a link carries vectors of whole {LINK_ALIGNMENT}-byte units, not {each}")
        return list(self.received)

    def evaluate(self, *operands: Array) -> list[Array]:
        raise UnsupportedError("one chip's part of a model cannot be evaluated without the other chips")
