"""Round the operands of F16 products to FP8.

Without samples to measure, weights get the scale that just holds them, a softmax's terms the one that
just holds 1, and any other operand 2^0, which suits activations. Attention's products are left
`optional`: they have no weights to shrink, so the planner takes FP8 for them only where it is faster.
"""

from collections.abc import Mapping
from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.constants import distinct
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.masks import logits_of
from tilewright.graph.products import Site, products
from tilewright.kernels.softmax import TERMS_SCALE
from tilewright.numerics import SCALE_LIMIT, DType, fp8_scale


def use_fp8(block: Block) -> Block:
    sites = [site for site in products(block) if site.node.operands[0].dtype is DType.F16]
    return with_ops(block, {site.node: uncalibrated(site) for site in sites})


def uncalibrated(site: Site) -> ops.MatMul:
    terms = [is_softmax(site.block, x) for x in site.node.operands]
    left, right = (
        fp8_scale(distinct(weights.data)) if weights else TERMS_SCALE * is_terms
        for weights, is_terms in zip(site.weights, terms, strict=True)
    )
    attends = any(terms) or site.node.results[0] in logits_of(site.block)
    left = min(max(left, -SCALE_LIMIT - right), SCALE_LIMIT - right)
    return ops.MatMul(((left,), (right,)), optional=attends and not any(site.weights))


def is_softmax(block: Block, value: Value) -> bool:
    while (
        (maker := block.producers.get(value)) and isinstance(maker.op, ops.Reindex) and not maker.op.view.fill
    ):
        (value,) = maker.operands
    return maker is not None and isinstance(maker.op, ops.Softmax)


def with_ops(block: Block, new: Mapping[Node, Op]) -> Block:
    """The same values, with other ops of the same types for some nodes, in loops too."""

    def op_of(node: Node) -> Op:
        return (
            replace(node.op, body=with_ops(node.op.body, new))
            if isinstance(node.op, ops.Repeat)
            else new.get(node, node.op)
        )

    return replace(block, nodes=tuple(replace(node, op=op_of(node)) for node in block.nodes))
