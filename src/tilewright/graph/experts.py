"""A mixture of experts, which a front end writes in two forms that give the same result.

Nothing can be routed by data, so one form runs every expert on every token. The other has a fixed *capacity*:
it sorts the tokens into blocks that each have one expert, and looks up each block's weights. It has as many
blocks as any routing could need, so it drops no token. `planner/experts.py` keeps one of the two.
"""

from dataclasses import dataclass

from tilewright.arrays import Array
from tilewright.graph.ir import Op, Type
from tilewright.graph.ops import require

KIND = "experts"


@dataclass(frozen=True)
class Experts(Op):
    """The result of running every expert, and perhaps then that of blocks of `capacity` tokens."""

    experts: int
    tokens: int
    capacity: int = 0
    block_count: int = 0

    @property
    def kind(self) -> str:
        return KIND

    def infer(self, *operands: Type) -> list[Type]:
        require(len(set(operands)) == 1, "the forms of a mixture of experts differ in type")
        return [operands[0]]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [operands[0]]
