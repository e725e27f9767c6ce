"""How much of a Graph's arithmetic is in FP8."""

from collections.abc import Iterator

from tilewright.graph import ops
from tilewright.graph.ir import Block, Value
from tilewright.graph.passes.precision import weights_in_body, weights_of
from tilewright.native import Array


def fp8_share(block: Block) -> float:
    """Of the FLOPs in products with weights, the share that runs in FP8."""
    products = list(_products_with_weights(block, {}, 1))
    return sum(flops for flops, fp8 in products if fp8) / max(sum(flops for flops, _ in products), 1)


def _products_with_weights(block: Block, known: dict[Value, Array], runs: int) -> Iterator[tuple[int, bool]]:
    weights = weights_of(block, known)
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            inside = weights_in_body(node.op, node.operands, weights)
            yield from _products_with_weights(node.op.body, inside, runs * node.op.count)
        elif isinstance(node.op, ops.MatMul) and any(x in weights for x in node.operands):
            yield 2 * runs * node.results[0].size * node.operands[0].shape[-1], node.op.scales is not None
