"""Fold constant scales and offsets into what is computed anyway: weights, biases and a softmax's scale.

This is what removes a batch norm after a convolution, a layer's gain, and attention's 1/√width.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.constants import distinct, fold, uniform
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.layout import View
from tilewright.numerics import F16_MAX


class Affine(NamedTuple):
    """A value that is `view` of (x @ `weights` + `bias`), which nothing else uses."""

    product: Node
    weights: Value
    bias: Value | None
    view: View


@in_loops_too
def scale_attention(block: Block) -> Block:
    """Scores are the largest tensor, so their scale goes to the softmax, or past a mask to the queries."""
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        scaled = block.producers.get(node.operands[0]) if node.operands else None
        if isinstance(node.op, ops.Softmax) and scaled and (found := _scaling(scaled)):
            if not _moves_to_queries(block, scaled):
                op = replace(node.op, scale=node.op.scale * found[1])
                graph.substitute(node.results, graph.emit(op, [graph[found[0]]], node.origin))
        elif (found := _scaling(node)) and _moves_to_queries(block, node):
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
    for x, other in (node.operands, node.operands[::-1])[: 1 if node.op == ops.Map("div") else 2]:
        if (number := uniform(other)) and np.isfinite(number):
            return x, 1 / number if node.op == ops.Map("div") else number
    return None


def _moves_to_queries(block: Block, scaling: Node) -> bool:
    scores, factor = _scaling(scaling) or (scaling.results[0], np.inf)
    product, user = block.producers.get(scores), block.sole_user(scaling.results[0])
    return bool(
        product
        and isinstance(product.op, ops.MatMul)
        and all(x.data is None for x in product.operands)
        and block.sole_user(scores)
        and abs(factor) <= 1
        and not (user and isinstance(user.op, ops.Softmax))
        and product.operands[0].size <= 4 * scores.size
    )


@in_loops_too
def fold_into_weights(block: Block) -> Block:
    graph = Peephole()
    affine: dict[Value, Affine] = {}
    for node in block.nodes:
        graph.copy(node)
        result, op = node.results[0], node.op
        if op == ops.MatMul() and node.operands[1].data is not None:
            affine[result] = Affine(node, node.operands[1], None, View.identity(result.size))
        x, *others = sorted(node.operands, key=lambda x: x.data is not None) or [result]
        if x not in affine or not block.sole_user(x):
            continue
        if isinstance(op, ops.Reindex) and op.view.permutes:
            affine[result] = affine[x]._replace(view=affine[x].view.then(op.view))
        elif (
            isinstance(op, ops.Map) and len(others) == 1 and (after := _followed_by(affine[x], node, *others))
        ):
            affine[result] = after
            if (
                op != ops.Map("add") or affine[x].bias or x is not after.product.results[0]
            ):  # not a plain bias
                graph.substitute([result], [_emit(graph, after, result)])
    return graph.finish(block)


def _followed_by(before: Affine, node: Node, constant: Value) -> Affine | None:
    """If the node applies a constant that differs only from one column of the product to another."""
    function, shape = str(node.op), before.product.results[0].shape
    commutes = function in ("add", "mul")
    if constant.data is None or not (
        commutes or (function in ("sub", "div") and node.operands[1] is constant)
    ):
        return None
    (unviewed,) = fold(ops.Reindex(before.view.inverse, shape), [constant])
    numbers, batch = _numbers(unviewed), before.weights.shape[:-2]
    if any(size > 1 for size in numbers.shape[len(batch) : -1]):
        return None
    bias: Array | None
    with np.errstate(all="ignore"):
        numbers = {"sub": np.negative, "div": np.reciprocal}.get(function, np.positive)(numbers)
        if function in ("add", "sub"):
            weights, bias = before.weights, numbers + (_numbers(before.bias) if before.bias else 0)
        else:
            factors = numbers.reshape(*numbers.shape[: len(batch)], 1, -1)
            weights = _holding(before.weights, _numbers(before.weights) * factors)
            bias = _numbers(before.bias) * numbers if before.bias else None
    changed = [_numbers(weights)] * (weights is not before.weights) + [bias] * (bias is not None)
    if not all(max(x.max(), -x.min()) <= F16_MAX for x in changed if x is not None):
        return None  # a mask, or something else that had better be clipped under its own name
    return before._replace(
        weights=weights, bias=None if bias is None else _holding(before.bias or unviewed, bias)
    )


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
