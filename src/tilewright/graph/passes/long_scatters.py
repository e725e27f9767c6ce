"""Run a scatter in F32 where F16 would make its result depend on the plan.

The kernel rounds after every row, so in F16 a sum of ones stops growing at 2,048, and how many rows
one tile adds to one place depends on the plan and on the data.
"""

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.numerics import DType

MOST_F16_ROWS = 32
"""A sum or a product of more rows than this runs in F32."""


@in_loops_too
def widen_scatters(block: Block) -> Block:
    if not any(map(_needs_f32, block.nodes)):
        return block
    graph = Peephole()
    for node in block.nodes:
        if not _needs_f32(node):
            graph.copy(node)
            continue
        table, positions, updates = graph.operands(node)
        table, updates = (graph.apply(ops.Cast(DType.F32), [x], node.origin) for x in (table, updates))
        wide = graph.emit(node.op, [table, positions, updates], node.origin)
        graph.substitute(node.results, graph.emit(ops.Cast(DType.F16), wide, node.origin))
    return graph.finish(block)


def _needs_f32(node: Node) -> bool:
    """The F16 kernel also needs rows of whole words."""
    if not isinstance(node.op, ops.Scatter) or node.results[0].dtype is not DType.F16:
        return False
    rows, columns = node.operands[2].shape
    return columns % 2 == 1 or (node.op.function in ("sum", "prod") and rows > MOST_F16_ROWS)
