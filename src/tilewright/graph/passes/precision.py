"""Give a Graph the precision that the user asked for.

`model` keeps its types. `f16` makes every value F16. `fp8` also rounds both operands of each product
with weights to FP8: the weights at the scale that just holds them, and the other operand at 2^0,
which suits activations when there are no samples to measure.
"""

from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Op, Value
from tilewright.graph.passes.rewrite import Rewriter, distinct
from tilewright.native import Array
from tilewright.numerics import SCALE_LIMIT, DType, fp8_scale

PRECISIONS = ("model", "f16", "fp8")


def set_precision(block: Block, precision: str) -> Block:
    return block if precision == "model" else _narrow(block, precision == "fp8", {})


def weights_of(block: Block, known: dict[Value, Array]) -> dict[Value, Array]:
    """For each value that only rearranges a constant, that constant's data. `known` has the inputs'."""
    weights = dict(known)
    for node in block.nodes:
        weights.update({x: x.data for x in node.operands if x.data is not None})
        if isinstance(node.op, ops.Reindex) and node.operands[0] in weights:
            weights[node.results[0]] = weights[node.operands[0]]
    return weights


def weights_in_body(
    loop: ops.Repeat, operands: tuple[Value, ...], weights: dict[Value, Array]
) -> dict[Value, Array]:
    pairs = list(zip(loop.body.inputs, operands, strict=True))[loop.carried :]
    return {inner: weights[outer] for inner, outer in pairs if outer in weights}


def _narrow(block: Block, fp8: bool, known: dict[Value, Array]) -> Block:
    weights = weights_of(block, known)
    rewriter = Rewriter()
    constants = [x for x in block.users if x.data is not None]
    sources = [*block.inputs, *constants]
    rewriter.substitute(sources, [replace(value, dtype=DType.F16) for value in sources])
    for node in block.nodes:
        op: Op = node.op
        if isinstance(op, ops.Cast):
            rewriter.substitute(node.results, rewriter.operands(node))
            continue
        if isinstance(op, ops.Repeat):
            op = replace(op, body=_narrow(op.body, fp8, weights_in_body(op, node.operands, weights)))
        elif op == ops.Map("gelu"):
            op = ops.Map("gelu_tanh")  # within 0.0005 of it, at under a third of the cycles
        elif isinstance(op, ops.MatMul) and fp8 and any(x in weights for x in node.operands):
            left, right = (fp8_scale(distinct(weights[x])) if x in weights else 0 for x in node.operands)
            op = ops.MatMul((min(max(left, -SCALE_LIMIT - right), SCALE_LIMIT - right), right))
        rewriter.copy(node, op)
    return rewriter.finish(block)
