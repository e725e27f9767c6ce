"""Rewrites of attention that follow from what a softmax is.

A key's bias adds the same number to each score of a row, which a softmax ignores. A value's bias comes
out of the product with the softmax unchanged, since each row of that sums to 1, so it can join the bias
of the next product. A softmax's scale can move into the weights that make the queries.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import as_array, derived, is_blank
from tilewright.graph import ops
from tilewright.graph.constants import fold, make_constant
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.rewrite import Peephole, Rewriter, in_loops_too
from tilewright.graph.passes.simplify import simplify
from tilewright.graph.passes.stacks import fold_stacks
from tilewright.numerics import LEAST_MASKED_SCALE, fits_f16, fits_f16_as_well
from tilewright.numerics.errors import all_finite

_ADD, _MUL = ops.Map("add"), ops.Map("mul")


@in_loops_too
def drop_attention_biases(block: Block) -> Block:
    """Remove each addition of a bias whose result is used only as keys and values.

    A bias that queries share stays whole: adding only their part takes longer than adding it all.
    """
    graph = Rewriter()
    for node in block.nodes:
        biased = _biased(node)
        if biased and biased[1] not in graph and (moved := _moved_biases(block, node.results[0], biased[1])):
            graph.substitute(node.results, [graph[biased[0]]])
            graph.substitute(moved.old, moved.new)
        else:
            graph.copy(node)
    return graph.finish(block)


class _Moved(NamedTuple):
    """The biases of later products, and what they become."""

    old: list[Value]
    new: list[Value]


def _biased(node: Node | None) -> tuple[Value, Value] | None:
    """The value and the constant, if a node adds a constant to a value."""
    return next(((x, y) for x, y in Peephole.both_ways(node, _ADD) if y.data is not None), None)


def _moved_biases(block: Block, x: Value, bias: Value) -> _Moved | None:
    """What must change for `x` to go without its bias, or None if it cannot."""
    moved = _Moved([], [])
    for user in block.users[x]:
        if user and isinstance(user.op, ops.Reindex) and not user.op.view.fills:
            operand, product = user.results[0], block.sole_user(user.results[0])
        else:
            operand, product = x, user
        if not (product and isinstance(product.op, ops.MatMul) and product.operands[0] is not operand):
            return None
        data = _data(fold(user.op, [bias])[0] if user and operand is not x else bias)
        if not all_finite(distinct(data)):
            return None
        if _reaches_only_a_softmax(block, product.results[0]) and _same_along(data, -1):
            continue
        shares = block.producers.get(product.operands[0])
        if not (shares and isinstance(shares.op, ops.Softmax) and _same_along(data, -2)):
            return None
        if not (change := _next_bias(block, product.results[0], data[..., :1, :])):
            return None
        moved.old.append(change[0])
        moved.new.append(change[1])
    return moved


def _reaches_only_a_softmax(block: Block, scores: Value) -> bool:
    user = block.sole_user(scores)
    return bool(user and isinstance(user.op, ops.Softmax))


def _next_bias(block: Block, x: Value, offset: Array) -> tuple[Value, Value] | None:
    """The bias of the product that alone uses `x`, and what it must be if `x` is to lack `offset`."""
    missing = make_constant(np.broadcast_to(offset, x.shape), "", x.dtype)
    while (user := block.sole_user(x)) and isinstance(user.op, ops.Reindex) and not user.op.view.fills:
        x, missing = user.results[0], fold(user.op, [missing])[0]
    if not (user and isinstance(user.op, ops.MatMul) and user.operands[0] is x):
        return None
    weights, biased = user.operands[1].data, _biased(block.sole_user(user.results[0]))
    rows = _data(missing).reshape(-1, x.shape[-1])
    if weights is None or weights.ndim != 2 or not biased or not _same_along(rows, 0):
        return None
    bias = biased[1]
    total = distinct(_data(bias)) + _times(rows[0], weights)
    if not (block.sole_user(bias) and all_finite(total) and fits_f16(total, each=False)):
        return None
    return bias, replace(bias, data=np.broadcast_to(total, bias.shape))


def _times(row: Array, weights: Array) -> Array:
    if is_blank(row) or is_blank(weights):
        return derived(weights.shape[1:], np.float32, "product", row, weights)
    return row.astype(np.float32) @ weights.astype(np.float32, copy=False)


def _data(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data


def _same_along(data: Array, axis: int) -> bool:
    if is_blank(data):
        return bool(distinct(data).shape[axis] == 1)
    return bool((distinct(data) == distinct(data).take([0], axis)).all())


def scale_queries(block: Block) -> Block:
    """Fold each softmax's scale into the weights and the bias of its queries, where F16 holds them."""
    flow = Dataflow(block)
    return simplify(fold_stacks(in_loops_too(lambda body: _scale_queries(body, flow))(block)))


def _scale_queries(block: Block, flow: Dataflow) -> Block:
    factors: dict[Node, Array] = {}  # for each column of a product, and of the addition of its bias
    unscaled: set[Node] = set()
    for node in block.nodes:
        if not (isinstance(node.op, ops.Softmax) and LEAST_MASKED_SCALE <= node.op.scale < 1):
            continue
        if found := _query_columns(block, node.operands[0], flow):
            steps, columns = found
            weights = as_array(flow.source(steps[0].operands[1]).data)
            if is_blank(weights) or _fits_scaled(weights[..., columns], node.op.scale):
                factors |= {x: np.where(columns, node.op.scale, factors.get(x, 1)) for x in steps}
                unscaled.add(node)
    graph = Rewriter()
    for node in block.nodes:
        if node not in factors:
            graph.copy(node, ops.Softmax() if node in unscaled else None)
            continue
        x, constant = graph.operands(node)
        factor = make_constant(np.broadcast_to(factors[node], constant.shape), "", constant.dtype)
        (scaled,) = graph.emit(_MUL, [constant, factor], node.origin)
        graph.substitute(node.results, graph.emit(node.op, [x, scaled], node.origin))
    return graph.finish(block)


def _fits_scaled(weights: Array, scale: float) -> bool:
    return fits_f16_as_well(weights * np.float32(scale), weights)


def _query_columns(block: Block, scores: Value, flow: Dataflow) -> tuple[list[Node], Array] | None:
    """The product and the addition that make the queries, and which of their columns nothing else uses."""

    def made_by(x: Value) -> Node | None:
        return block.producers.get(x) if block.sole_user(x) else None

    attention = made_by(scores)
    view = made_by(attention.operands[0]) if attention and isinstance(attention.op, ops.MatMul) else None
    if not (view and isinstance(view.op, ops.Reindex)):
        return None
    (projected,) = view.operands
    last = block.producers.get(projected)
    steps = [made_by(last.operands[0]), last] if last and last.op == _ADD else [last]
    product = steps[0]
    if not (product and isinstance(product.op, ops.MatMul)):
        return None
    constants = [step.operands[1] for step in steps if step]
    if any(flow.outer.get(x, x).data is None for x in constants):
        return None
    columns = [_columns_read(user, projected) for user in block.users[projected] if user is not view]
    own = _columns_read(view, projected)
    if view.op.view.fills or any((own & other).any() for other in columns):
        return None
    return list(filter(None, steps)), own


def _columns_read(user: Node | None, x: Value) -> Array:
    """Which places along the last axis of `x` a user reads."""
    read = np.ones(x.shape[-1], bool)
    if user and isinstance(user.op, ops.Reindex) and not user.op.view.fills:
        places = make_constant(np.broadcast_to(np.arange(len(read)), x.shape), "", None)
        read = np.isin(np.arange(len(read)), distinct(_data(fold(user.op, [places])[0])))
    return read
