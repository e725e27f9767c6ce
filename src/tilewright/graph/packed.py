"""The operations on packed weights, which only the late passes make.

`Packed` is a product or a look-up whose weights are packed. `planner/expanding.py` replaces it with an
`Expand` and the ordinary operation, once it is known how much memory an expansion may take.
"""

from dataclasses import dataclass

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.ir import Op, Type
from tilewright.numerics import DType
from tilewright.numerics.packing import Packing, expand


@dataclass(frozen=True)
class Expand(Op):
    """The F16 weights of packed rows. Operands: words [..., n, w], then scales and any offsets [..., n, g].

    If they are `looked_up` too, the words rest where a `GatherCodes` finds them.
    """

    packing: Packing
    looked_up: bool = False

    @property
    def kind(self) -> str:
        return "expand"

    def infer(self, *operands: Type) -> list[Type]:
        words, *by_group = operands
        width = words.shape[-1] * self.packing.per_word
        scales = Type((*words.shape[:-1], self.packing.groups(width)), DType.F16)
        ops.require(
            words.dtype is DType.I32
            and width % self.packing.grain == 0
            and by_group == [scales] * (2 if self.packing.has_offsets else 1),
            f"{self} cannot take {' and '.join(map(str, operands))}",
        )
        return [Type((*words.shape[:-1], width), DType.F16)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [expand(self.packing.kind, *operands)]

    def __str__(self) -> str:
        return f"expand[{self.packing}]"


@dataclass(frozen=True)
class GatherCodes(ops.Gather):
    """A look-up in the words of a packed table that a product also expands, so that one copy serves both."""

    packing: Packing


@dataclass(frozen=True)
class Packed(Op):
    """A product or a look-up. Its operands are the one that is not weights, and then those of an `Expand`.

    The packed rows run along a product's inner axis. They may have padding after the last row and column,
    and have length 1 along any axis that the weights are broadcast along.
    """

    op: ops.MatMul | ops.Gather
    side: int  # which operand of `op` the weights are
    weights: Type  # as `op` takes them
    packing: Packing
    matrix: int  # a number that all the users of the same weights share

    @property
    def kind(self) -> str:
        return self.op.kind

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of packed rows and their length, without padding."""
        height, width = self.weights.shape[-2:]
        return (width, height) if self.side else (height, width)

    def infer(self, *operands: Type) -> list[Type]:
        other, *arrays = operands
        Expand(self.packing).infer(*arrays)
        return self.op.infer(*((other, self.weights) if self.side else (self.weights, other)))

    def evaluate(self, *operands: Array) -> list[Array]:
        (other, *arrays), (height, width) = operands, self.sizes
        rows = expand(self.packing.kind, *arrays)[..., :height, :width]
        weights = np.broadcast_to(rows.swapaxes(-1, -2) if self.side else rows, self.weights.shape)
        return self.op.evaluate(*((other, weights) if self.side else (weights, other)))

    def __str__(self) -> str:
        return f"{self.op}[{self.packing}]"
