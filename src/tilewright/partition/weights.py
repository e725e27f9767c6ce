"""Which constants count as weights when a model is cut, and how many bytes they take on a chip."""

from collections.abc import Iterator

from tilewright.arrays import distinct
from tilewright.graph import Node, Value, ops
from tilewright.numerics import DType

LEAST_ELEMENTS = 2**16
"""A constant that no product or look-up uses is weights only if it has this many elements."""


def stored_elements(x: Value) -> int:
    """The elements of a constant, without its broadcasts. It is 0 for any other value."""
    return 0 if x.data is None else distinct(x.data).size


def weights_of(node: Node) -> Iterator[Value]:
    """The constants that tie a node to a chip. Smaller ones are simply copied to each chip that uses them."""
    for inner in _with_bodies(node):
        least = 2 if isinstance(inner.op, ops.MatMul | ops.Gather) else LEAST_ELEMENTS
        yield from (x for x in inner.operands if stored_elements(x) >= least)


def matrix_of(node: Node) -> Value | None:
    """The weights of a product or a look-up, if a range of their columns gives that range of its result."""
    if not isinstance(node.op, ops.MatMul | ops.Gather):
        return None
    matrix = node.operands[1 if isinstance(node.op, ops.MatMul) else 0]
    return matrix if stored_elements(matrix) > 1 else None


def constant_bytes(node: Node, packed_bytes: float | None) -> int:
    """The bytes of all a node's constants. If matrices are to be packed, a weight takes `packed_bytes`."""
    total = 0.0
    for inner in _with_bodies(node):
        is_fp8 = isinstance(inner.op, ops.MatMul) and inner.op.scales
        for x in inner.operands:
            if packed_bytes and x is matrix_of(inner):
                total += stored_elements(x) * packed_bytes
            else:
                total += stored_elements(x) * (DType.FP8 if is_fp8 else x.dtype).bytes
    return int(total)


def _with_bodies(node: Node) -> list[Node]:
    """A node and, if it is a loop, every node inside it."""
    return [node, *(inner for block in node.op.blocks for inner in block.walk())]
