"""Rewrite the softmax of a few long rows as reductions, so that many tiles can share each row.

The softmax kernel takes whole rows. One token's attention has a row for each head, so with a long cache a
few tiles would do all the work. Reductions and elementwise functions can be cut anywhere.
"""

from collections.abc import Callable

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import make_constant
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.layout import View
from tilewright.numerics import DType


def spread_long_softmax(block: Block, is_long: Callable[[Value], bool]) -> Block:
    """`is_long` says, of a softmax's operand, whether the kernel would be the slower way."""

    @in_loops_too
    def spread(body: Block) -> Block:
        graph = Rewriter()
        for node in body.nodes:
            if isinstance(node.op, ops.Softmax) and not node.op.divided and is_long(node.operands[0]):
                graph.substitute(node.results, _terms_and_sums(graph, node, node.op.scale))
            else:
                graph.copy(node)
        return graph.finish(body)

    return spread(block)


def _terms_and_sums(graph: Rewriter, node: Node, scale: float) -> tuple[Value, Value]:
    """The terms exp(x - max x) and each row's sum. As in the kernel, only the terms are rounded from F32."""

    def apply(op: Op, *operands: Value) -> Value:
        return graph.emit(op, operands, node.origin)[0]

    def cast(value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else apply(ops.Cast(dtype), value)

    (x,) = graph.operands(node)
    largest = cast(apply(ops.Reduce("max" if scale > 0 else "min"), x), DType.F32)
    along_rows = View.strided([largest.size, x.shape[-1]], [1, 0], 0, largest.size)
    largest = apply(ops.Reindex(along_rows, x.shape), largest)
    exponents = apply(ops.Map("sub"), cast(x, DType.F32), largest)
    if scale != 1:
        factor = make_constant(np.broadcast_to(np.float32(scale), x.shape), "", DType.F32)
        exponents = apply(ops.Map("mul"), exponents, factor)
    terms = apply(ops.Map("exp"), exponents)
    return cast(terms, x.dtype), apply(ops.Reduce("sum"), terms)
