"""Fold constant scales and offsets into what is computed anyway: weights, biases and a softmax's scale.

This is what removes a batch norm after a convolution, a layer's gain, and attention's 1/√width.
Nothing is folded if F16 would then lose what it keeps in the model's own order.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.graph import ops
from tilewright.graph.constants import fold, uniform
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.masks import logits_of
from tilewright.graph.passes.narrowing import COMPARISONS, misfits
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.layout import View
from tilewright.numerics import LEAST_MASKED_SCALE, fits_f16, fits_f16_as_well
from tilewright.numerics.errors import all_finite


class Affine(NamedTuple):
    """A value that is `view` of (x @ `weights` + `bias`), which nothing else uses."""

    product: Node
    weights: Value
    bias: Value | None
    view: View


@in_loops_too
def scale_attention(block: Block) -> Block:
    """Move the scale of attention's scores, the largest tensor, to the softmax or else to the queries."""
    graph, logits = Peephole(), logits_of(block)
    for node in block.nodes:
        graph.copy(node)
        scaling = block.producers.get(node.operands[0]) if node.operands else None
        if isinstance(node.op, ops.Softmax) and scaling and (found := _scaling(scaling)):
            scores, scale = found[0], node.op.scale * found[1]
            if _is_ordinary(scale) and not _moves_to_queries(block, scaling, logits):
                op = replace(node.op, scale=scale)
                graph.substitute(node.results, graph.emit(op, [graph[scores]], node.origin))
        elif (found := _scaling(node)) and _moves_to_queries(block, node, logits):
            product = block.producers[found[0]]
            queries, keys = graph.operands(product)
            factor = Value(*queries.type, data=np.broadcast_to(np.float32(found[1]), queries.shape))
            queries = graph.apply(ops.Map("mul"), [queries, factor], node.origin)
            graph.substitute(node.results, graph.emit(product.op, [queries, keys], product.origin))
    return graph.finish(block)


def _scaling(node: Node) -> tuple[Value, float] | None:
    """The value and the factor, if a node multiplies or divides by one ordinary number."""
    if node.op not in (ops.Map("mul"), ops.Map("div")) or not node.results[0].dtype.is_float:
        return None
    first, second = node.operands
    if (number := uniform(second)) and _is_ordinary(number):
        return first, 1 / number if node.op == ops.Map("div") else number
    if node.op == ops.Map("mul") and (number := uniform(first)) and _is_ordinary(number):
        return second, number
    return None


def _is_ordinary(number: float) -> bool:
    """Whether a number and its reciprocal are both far from the ends of F32."""
    return 1e-30 < abs(number) < 1e30


def _moves_to_queries(block: Block, scaling: Node, logits: set[Value]) -> bool:
    """Small queries may lose bits by this, so it is done only for a softmax, which feels no tiny error."""
    scores, factor = _scaling(scaling) or (scaling.results[0], np.inf)
    product, user = block.producers.get(scores), block.sole_user(scaling.results[0])
    return bool(
        product
        and isinstance(product.op, ops.MatMul)
        and all(x.data is None for x in product.operands)
        and block.sole_user(scores)
        and scaling.results[0] in logits
        and LEAST_MASKED_SCALE <= abs(factor) <= 1
        and not (user and isinstance(user.op, ops.Softmax))
        and product.operands[0].size <= 4 * scores.size
    )


@in_loops_too
def fold_into_weights(block: Block) -> Block:
    """Fold the constants that are applied to each column of a product into its weights and its bias."""
    graph, flow = Peephole(), Dataflow(block)
    before_rounding = flow.before_rounding()
    affine: dict[Value, Affine] = {}
    for node in block.nodes:
        graph.copy(node)
        if node.op.has_effects:
            continue
        result, op = node.results[0], node.op
        if op == ops.MatMul() and node.operands[1].data is not None:
            affine[result] = Affine(node, node.operands[1], None, View.identity(result.size))
        x, *others = sorted(node.operands, key=lambda x: x.data is not None) or [result]
        if x not in affine or not block.sole_user(x):
            continue
        if isinstance(op, ops.Reindex) and op.view.permutes:
            affine[result] = affine[x]._replace(view=affine[x].view.then(op.view))
            continue
        # Folding changes the last bit, which decides a tie: 9 / 3 is 3, but 9 × (1 / 3) need not be.
        decides_ties = node in before_rounding or any(
            user.op in COMPARISONS for user in flow.consumers(result)
        )
        if not isinstance(op, ops.Map) or len(others) != 1 or decides_ties:
            continue
        if op.function in ("add", "sub") and misfits(node, flow):  # an epsilon, or a mask
            continue
        if after := _followed_by(affine[x], node, *others):
            affine[result] = after
            is_plain_bias = op == ops.Map("add") and x is after.product.results[0]
            if not is_plain_bias:
                graph.substitute([result], [_emit(graph, after, result)])
    return graph.finish(block)


def _followed_by(before: Affine, node: Node, constant: Value) -> Affine | None:
    """`before` with the node folded in, if its constant varies only by column and F16 holds the result."""
    function, shape = str(node.op), before.product.results[0].shape
    folds = function in ("add", "mul") or (function in ("sub", "div") and node.operands[1] is constant)
    if constant.data is None or not folds:
        return None
    (unviewed,) = fold(ops.Reindex(before.view.inverse, shape), [constant])
    numbers, batch = _numbers(unviewed), before.weights.shape[:-2]
    if any(size > 1 for size in numbers.shape[len(batch) : -1]):
        return None
    weights, bias = before.weights, _numbers(before.bias) if before.bias else None
    with np.errstate(all="ignore"):
        numbers = {"sub": np.negative, "div": np.reciprocal}.get(function, np.positive)(numbers)
        if function in ("add", "sub"):
            bias = numbers if bias is None else numbers + bias
        else:
            scaled = _numbers(weights) * numbers.reshape(*numbers.shape[: len(batch)], 1, -1)
            if not fits_f16_as_well(scaled, _numbers(weights)):
                return None
            weights, bias = _holding(weights, scaled), None if bias is None else bias * numbers
    if bias is None:
        return before._replace(weights=weights)
    if not (all_finite(bias) and fits_f16(bias, each=False)):
        return None
    return before._replace(weights=weights, bias=_holding(before.bias or unviewed, bias))


def _numbers(constant: Value) -> Array:
    assert constant.data is not None
    return distinct(constant.data).astype(np.float32, copy=False)


def _holding(constant: Value, numbers: Array) -> Value:
    return replace(constant, data=np.broadcast_to(numbers, constant.shape))


def _emit(graph: Peephole, affine: Affine, like: Value) -> Value:
    origin: Origin = affine.product.origin
    x = graph.apply(affine.product.op, [graph[affine.product.operands[0]], affine.weights], origin)
    x = graph.apply(ops.Map("add"), [x, affine.bias], origin) if affine.bias else x
    return graph.apply(ops.Reindex(affine.view, like.shape), [x], origin)
