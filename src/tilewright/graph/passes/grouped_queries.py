"""Multiply by a repeated matrix once, with the rows of all the products that share it.

With grouped queries, several heads read the same keys and values. Models write that as a broadcast:

    [9, m, k] × repeat([3, k, n])      ->      [3, 3·m, k] × [3, k, n]

The second form moves each key to a third as many tiles.
"""

import math

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.layout import View


@in_loops_too
def share_repeated_operands(block: Block) -> Block:
    graph = Rewriter()
    for node in block.nodes:
        group = _group_size(block, node)
        if group == 1:
            graph.copy(node)
            continue
        (left, right), (result,) = graph.operands(node), node.results
        (rows, inner), columns = left.shape[-2:], right.shape[-1]
        count, matrix = math.prod(left.shape[:-2]) // group, inner * columns
        firsts = View.strided([count, matrix], [group * matrix, 1], 0, right.size)
        (right,) = graph.emit(ops.Reindex(firsts, (count, inner, columns)), [right], node.origin)
        left = graph.reshape(left, (count, group * rows, inner), node.origin)
        (product,) = graph.emit(node.op, [left, right], node.origin)
        graph.substitute([result], [graph.reshape(product, result.shape, node.origin)])
    return graph.finish(block)


def _group_size(block: Block, node: Node) -> int:
    """How many consecutive products of a batched MatMul share their right operand. For other nodes, 1.

    The view that makes the operand is read from its innermost digit outwards. The digit just outside one
    matrix repeats that matrix if its stride is 0.
    """
    maker = block.producers.get(node.operands[1]) if isinstance(node.op, ops.MatMul) else None
    if not (maker and isinstance(maker.op, ops.Reindex)):
        return 1
    matrix, inside = math.prod(node.operands[1].shape[-2:]), 1
    for digit in reversed(maker.op.view.stages[0].digits):
        if inside == matrix:
            return digit.size if digit.stride == 0 and not digit.bounded else 1
        inside *= digit.size
    return 1
