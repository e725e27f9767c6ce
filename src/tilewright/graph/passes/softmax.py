"""Split each softmax into its terms, which the chip has a kernel for, and a division by their sums.

In attention the division is put off until after the product with V, whose rows are much shorter.
"""

import numpy as np

from tilewright.graph import ops
from tilewright.graph.ir import Block, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.layout import View
from tilewright.numerics import DType


@in_loops_too
def split_softmax(block: Block) -> Block:
    rewriter = Rewriter()
    owed: dict[Value, tuple[Value, Origin]] = {}  # products that have yet to be divided, and by what
    for node in block.nodes:
        if isinstance(node.op, ops.Softmax) and node.op.divided:
            (result,), op = node.results, ops.Softmax(node.op.scale, divided=False)
            terms, sums = rewriter.emit(op, rewriter.operands(node), node.origin)
            user = block.sole_user(result)
            if user and isinstance(user.op, ops.MatMul) and user.operands[0] is result:
                owed[user.results[0]] = sums, node.origin
            else:
                terms = _divide(rewriter, terms, sums, node.origin)
            rewriter.substitute([result], [terms])
            continue
        rewriter.copy(node)
        if node.results and (product := node.results[0]) in owed:
            rewriter.substitute([product], [_divide(rewriter, rewriter[product], *owed[product])])
    return rewriter.finish(block)


def _divide(rewriter: Rewriter, rows: Value, sums: Value, origin: Origin) -> Value:
    """Multiplying by a reciprocal costs a seventh of dividing."""
    one = Value(sums.shape, DType.F32, data=np.broadcast_to(np.float32(1), sums.shape))
    (factors,) = rewriter.emit(ops.Map("div"), [one, sums], origin)
    if rows.dtype is not DType.F32:
        (factors,) = rewriter.emit(ops.Cast(rows.dtype), [factors], origin)
    view = View.strided([sums.size, rows.shape[-1]], [1, 0], 0, sums.size)
    (factors,) = rewriter.emit(ops.Reindex(view, rows.shape), [factors], origin)
    return rewriter.emit(ops.Map("mul"), [rows, factors], origin)[0]
