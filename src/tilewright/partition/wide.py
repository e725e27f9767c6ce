"""Divide a large matrix of weights by columns, so that its pieces can lie on different chips.

    x @ [A | B]      ->      concat(x @ A, x @ B)

An embedding is divided in the same way. Each result is computed exactly as before.
"""

from dataclasses import replace
from itertools import pairwise

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.graph.passes.rewrite import Peephole
from tilewright.graph.passes.simplify import simplify
from tilewright.layout import View
from tilewright.partition.parts import take, whole, with_axis
from tilewright.partition.weights import constant_bytes, matrix_of, stored_elements

PANEL_COLUMNS = 16
"""Pieces are whole panels of the matrix unit where they are wide enough."""


def divide_weights(block: Block, most_bytes: int, packed_bytes: float | None) -> Block:
    """Give no product or look-up more than about `most_bytes` of weights."""
    graph = Peephole()
    for node in block.nodes:
        matrix = matrix_of(node)
        count = ceil_div(constant_bytes(node, packed_bytes), most_bytes)
        if matrix and count > 1 and matrix.shape[-1] > 1:
            graph.substitute(node.results, [_in_pieces(graph, node, matrix, count)])
        else:
            graph.copy(node)
    return graph.finish(block)


def _in_pieces(graph: Peephole, node: Node, matrix: Value, count: int) -> Value:
    columns, everything = matrix.shape[-1], whole(matrix.shape)
    width = ceil_div(columns, count)
    if width > PANEL_COLUMNS:
        width = round_up(width, PANEL_COLUMNS)
    pieces: list[Value] = []
    for number, (start, stop) in enumerate(pairwise([*range(0, columns, width), columns])):
        origin = Origin(f"{node.origin.name}.piece{number}", node.origin.source)
        piece = take(graph, matrix, everything, with_axis(everything, -1, range(start, stop)), origin)
        operands = [piece if x is matrix else graph[x] for x in node.operands]
        pieces += graph.emit(node.op, operands, origin)
    return graph.emit(ops.Concat(len(pieces[0].shape) - 1), pieces, node.origin)[0]


def with_weights_on_the_right(block: Block) -> Block:
    """Write `W @ x` as the transpose of `xᵀ @ Wᵀ`, so that only one form of product has to be divided."""
    graph, changed = Peephole(), False
    for node in block.nodes:
        op = node.op
        if not (isinstance(op, ops.MatMul) and stored_elements(node.operands[0]) > 1):
            graph.copy(node)
            continue
        weights, x = (_transposed(graph, operand, node.origin) for operand in graph.operands(node))
        if len(x.shape) < len(weights.shape):  # only a right operand may be shared by a batch
            graph.copy(node)
            continue
        swapped = replace(op, scales=op.scales and (op.scales[1], op.scales[0]))
        (product,) = graph.emit(swapped, [x, weights], node.origin)
        graph.substitute(node.results, [_transposed(graph, product, node.origin)])
        changed = True
    return simplify(graph.finish(block)) if changed else block


def _transposed(graph: Peephole, x: Value, origin: Origin) -> Value:
    rank = len(x.shape)
    order = [*range(rank - 2), rank - 1, rank - 2]
    op = ops.Reindex(View.transpose(x.shape, order), tuple(x.shape[axis] for axis in order))
    return graph.apply(op, [x], origin)
