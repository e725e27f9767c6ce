"""Round the operands of F16 products to FP8.

Without samples to measure, weights get the scale that just holds them, a softmax's terms the one that
just holds 1, and any other operand 2^0, which suits activations. Attention's products are left
`optional`: they have no weights to shrink, so the planner takes FP8 for them only where it is faster.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import distinct
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.masks import logits_of
from tilewright.graph.products import Site, products
from tilewright.kernels.softmax import TERMS_SCALE
from tilewright.native import Array
from tilewright.numerics import SCALE_LIMIT, DType, fp8_scale


def candidates(block: Block) -> list[Site]:
    return [site for site in products(block) if site.node.operands[0].dtype is DType.F16]


def use_fp8(block: Block) -> Block:
    return with_ops(block, {site.node: in_fp8(site, default_scales(site)) for site in candidates(block)})


def default_scales(site: Site) -> Array:
    """[operand, 1]."""
    scales = [
        [fp8_scale(distinct(weights.data)) if weights else TERMS_SCALE * is_softmax(site.block, x)]
        for x, weights in zip(site.node.operands, site.weights, strict=True)
    ]
    return within_limits(np.array(scales), site)


def within_limits(scales: Array, site: Site) -> Array:
    """The sum of a product's two exponents is bounded. Weights keep theirs, since a loop may share it."""
    yielding = int(site.weights[0] is not None and not site.weights[0].sliced)
    scales, other = scales.copy(), scales[1 - yielding]
    scales[yielding] = scales[yielding].clip(-SCALE_LIMIT - other, SCALE_LIMIT - other)
    return scales


def in_fp8(site: Site, scales: Array) -> ops.MatMul:
    """`scales` is [operand, iteration]."""
    left, right = (tuple(row if len(set(row)) > 1 else row[:1]) for row in scales.tolist())
    return ops.MatMul((left, right), optional=attends(site))


def attends(site: Site) -> bool:
    terms = any(is_softmax(site.block, x) for x in site.node.operands)
    return not any(site.weights) and (terms or site.node.results[0] in logits_of(site.block))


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
