"""Finding the arithmetic that the range of F16 would ruin although its inputs and its answer fit.

A square below 0.0002 vanishes and one above 256 overflows, so lengths and variances are delicate. So is
an epsilon that F16 would make 0. The precision pass keeps these nodes in F32, and what follows from them,
up to and including the operation at which they meet an ordinary value, as in x / max(|x|, 1e-12).
"""

from tilewright.graph import ops
from tilewright.graph.constants import uniform
from tilewright.graph.ir import Block, Node, Value
from tilewright.numerics import DType

TINY = 2.0**-20
"""F16 keeps at most four bits of anything smaller."""


def delicate_nodes(block: Block) -> set[Node]:
    def source(x: Value) -> Value:
        while (maker := block.producers.get(x)) and isinstance(maker.op, ops.Reindex):
            (x,) = maker.operands
        return x

    singles = [node for node in block.nodes if node.results[0].dtype is DType.F32]
    sums = {
        node: source(node.operands[0])
        for node in singles
        if isinstance(node.op, ops.Reduce) and node.op.function == "sum"
    }
    squares = {maker for x in sums.values() if (maker := block.producers.get(x)) and _is_square(maker)}
    squared = {source(node.operands[0]) for node in squares}
    means = {node for node, x in sums.items() if x in squared}  # as in mean(x²) - mean(x)²
    return squares | means | {node for node in singles if _has_tiny_constant(node)}


def _is_square(node: Node) -> bool:
    return node.op == ops.Map("mul") and node.operands[0] is node.operands[1]


def _has_tiny_constant(node: Node) -> bool:
    return isinstance(node.op, ops.Map) and any(0 < abs(uniform(x) or 0) < TINY for x in node.operands)
