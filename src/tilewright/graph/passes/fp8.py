"""The products whose F16 operands may be rounded to FP8, and their scales.

Without samples to measure, weights get the scale that just holds them, a softmax's terms the one that
just holds 1, and any other operand 2^0, which suits activations. Attention's products are left
`optional`: they have no weights to shrink, so the planner takes FP8 for them only where it is faster.
"""

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.graph import ops
from tilewright.graph.ir import Block, Value
from tilewright.graph.passes.masks import logits_of
from tilewright.graph.products import Site, products
from tilewright.kernels.softmax import TERMS_SCALE
from tilewright.numerics import SCALE_LIMIT, DType, fp8_scale

SHARED_OCTAVES = 3
"""Layers whose weights are this nearly alike share a scale, which then needs no table. FP8 spans 15."""

_NEVER_ROUNDED = ops.MatMul(roundable=False), ops.ByteMatMul()


def candidates(block: Block) -> list[Site]:
    return [
        site
        for site in products(block)
        if site.node.operands[0].dtype is DType.F16 and site.node.op not in _NEVER_ROUNDED
    ]


def default_scales(site: Site) -> Array:
    """The exponents of a product's scales without samples, as [operand, iteration]."""
    scales = np.zeros((2, site.iterations), int)
    for row, x, weights in zip(scales, site.node.operands, site.weights, strict=True):
        if weights:
            row[:] = [
                fp8_scale(distinct(layer)) for layer in (weights.data if weights.sliced else [weights.data])
            ]
            row[row >= row.max() - SHARED_OCTAVES] = row.max()
        else:
            row[:] = TERMS_SCALE if is_softmax(site.block, x) else 0
    return within_limits(scales, site)


def within_limits(scales: Array, site: Site) -> Array:
    """The scales with their sum brought within the chip's limit. Shared weights keep their own."""
    yielding = int(site.weights[0] is not None and not site.weights[0].sliced)
    scales, other = scales.copy(), scales[1 - yielding]
    scales[yielding] = scales[yielding].clip(-SCALE_LIMIT - other, SCALE_LIMIT - other)
    return scales


def in_fp8(site: Site, scales: Array) -> ops.MatMul:
    left, right = scales.tolist()
    return ops.MatMul(((left,), (right,)), optional=attends(site))


def attends(site: Site) -> bool:
    """Whether a product is one of attention's two."""
    terms = any(is_softmax(site.block, x) for x in site.node.operands)
    return not any(site.weights) and (terms or site.node.results[0] in logits_of(site.block))


def is_softmax(block: Block, value: Value) -> bool:
    """Whether a value is the result of a softmax, perhaps rearranged or narrowed."""
    while maker := block.producers.get(value):
        op = maker.op
        if not (isinstance(op, ops.Cast) or (isinstance(op, ops.Reindex) and not op.view.fill)):
            return isinstance(op, ops.Softmax)
        (value,) = maker.operands
    return False
