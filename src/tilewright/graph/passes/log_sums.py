"""Keep the small terms of log Σ exp(x - max x), as in a log-softmax in F32.

The largest term is 1, beside which anything under 6e-8 is lost. So the ones are counted apart, and the
logarithm is that of 1 plus the rest. A confident class then has its tiny loss, and not 0.
"""

import numpy as np

from tilewright.graph import ops
from tilewright.graph.builder import Operand
from tilewright.graph.constants import make_constant
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.numerics import DType

SUM = ops.Reduce("sum")


@in_loops_too
def sharpen_log_sums(block: Block) -> Block:
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        if node.op == ops.Map("log") and node.results[0].dtype is DType.F32:
            total = _made_by(graph, graph[node.operands[0]], SUM, reshaped=True)
            if total and _are_shifted_exponentials(graph, total.operands[0]):
                sharp = _logarithm(graph, total.operands[0], node)
                graph.substitute(node.results, [graph.reshaped(sharp, node.results[0].shape, node.origin)])
    return graph.finish(block)


def _made_by(graph: Peephole, x: Value, op: Op, reshaped: bool = False) -> Node | None:
    """The node of that op of whose result `x` is any view, or only a reshaping."""
    maker = graph.producers.get(x)
    if maker and isinstance(maker.op, ops.Reindex) and (maker.op.view.is_identity or not reshaped):
        maker = graph.producers.get(maker.operands[0])
    return maker if maker and maker.op == op else None


def _are_shifted_exponentials(graph: Peephole, terms: Value) -> bool:
    exponential = _made_by(graph, terms, ops.Map("exp"))
    shift = exponential and _made_by(graph, exponential.operands[0], ops.Map("sub"))
    return bool(shift and _made_by(graph, shift.operands[1], ops.Reduce("max")))


def _logarithm(graph: Peephole, terms: Value, node: Node) -> Value:
    def apply(op: Op | str, *operands: Operand) -> Value:
        shape = next(x.shape for x in operands if isinstance(x, Value))
        values = [
            x if isinstance(x, Value) else make_constant(np.broadcast_to(x, shape), "", DType.F32)
            for x in operands
        ]
        return graph.apply(ops.Map(op) if isinstance(op, str) else op, values, node.origin)

    ones = apply(ops.Cast(DType.F32), apply("eq", terms, 1))
    count, rest = apply(SUM, ones), apply(SUM, apply("sub", terms, ones))
    beyond_one = apply("log1p", apply("add", rest, apply("sub", count, 1)))
    return apply("select", apply("gt", count, 0), beyond_one, apply("log", rest))
