"""Keep a cast to integers from clipping, and warning, where a selection then discards its result.

Models compute both sides of a selection everywhere. Buckets of relative positions, for one, take the
logarithm of every distance, 0 included, and use it only for the long ones. So the cast is given 0 wherever
its side is not chosen, which changes no result:

    select(c, a, f(int(x)))      ->      select(c, a, f(int(select(c, 0, x))))
"""

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import make_constant
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType

SELECT = ops.Map("select")


@in_loops_too
def guard_discarded_casts(block: Block) -> Block:
    rewriter = Rewriter()
    for node in block.nodes:
        for side in (1, 2) if node.op == SELECT else ():
            if chain := _chain_from_a_cast(block, node.operands[side]):
                _guard(rewriter, chain, rewriter[node.operands[0]], side)
        rewriter.copy(node)
    return rewriter.finish(block)


def _chain_from_a_cast(block: Block, value: Value) -> list[Node]:
    """A cast of floats to integers, and the elementwise functions that lead from it to only this value."""
    maker = block.producers.get(value)
    if not maker or not block.sole_user(value) or value.dtype is not DType.I32:
        return []
    if isinstance(maker.op, ops.Cast):
        return [maker] if maker.operands[0].dtype.is_float else []
    live = [operand for operand in maker.operands if operand.data is None]
    if isinstance(maker.op, ops.Map) and len(live) == 1 and (chain := _chain_from_a_cast(block, live[0])):
        return [*chain, maker]
    return []


def _guard(rewriter: Rewriter, chain: list[Node], condition: Value, side: int) -> None:
    """Emit the chain again, on a guarded operand. Nothing uses the first copy then."""
    cast, *rest = chain
    source = rewriter[cast.operands[0]]
    zero = make_constant(np.broadcast_to(0, source.shape), "", source.dtype)
    guarded = rewriter.emit(
        SELECT, [condition, source, zero] if side == 1 else [condition, zero, source], cast.origin
    )
    rewriter.substitute(cast.results, rewriter.emit(cast.op, guarded, cast.origin))
    for node in rest:
        rewriter.copy(node)
