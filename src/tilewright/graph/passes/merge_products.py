"""Merge products of one value with several weights, such as Q, K and V, into one wide product.

The value then crosses the chip once. Their biases merge too, if each product has one.
"""

from collections import defaultdict

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter, concatenate, in_loops_too


@in_loops_too
def merge_products(block: Block) -> Block:
    siblings: dict[Value, list[Node]] = defaultdict(list)
    for node in block.nodes:
        if _has_weights(node):
            siblings[node.operands[0]].append(node)
    rewriter = Rewriter()
    for node in block.nodes:
        if node.results[0] in rewriter:
            continue
        if _has_weights(node) and len(products := siblings[node.operands[0]]) > 1:
            _merge(block, rewriter, products)
        else:
            rewriter.copy(node)
    return rewriter.finish(block)


def _has_weights(node: Node) -> bool:
    return node.op == ops.MatMul() and node.operands[1].data is not None and len(node.operands[1].shape) == 2


def _bias(block: Block, product: Node) -> Node | None:
    """The addition of a constant that is a product's only use."""
    user = block.sole_user(product.results[0])
    return (
        user
        if user and user.op == ops.Map("add") and any(x.data is not None for x in user.operands)
        else None
    )


def _merge(block: Block, rewriter: Rewriter, products: list[Node]) -> None:
    origin = Origin(_joined([product.origin.name for product in products]), products[0].origin.source)
    (wide,) = rewriter.emit(
        ops.MatMul(), [rewriter[products[0].operands[0]], _side_by_side(products)], origin
    )
    stages = [(products, wide)]
    biases = [bias for product in products if (bias := _bias(block, product))]
    if len(biases) == len(products):
        stages.append((biases, rewriter.emit(ops.Map("add"), [wide, _side_by_side(biases)], origin)[0]))
    for nodes, merged in stages:
        start = 0
        for node in nodes:
            stop = start + node.results[0].shape[-1]
            rewriter.substitute(
                node.results, [rewriter.slice(merged, len(merged.shape) - 1, start, stop, node.origin)]
            )
            start = stop


def _side_by_side(nodes: list[Node]) -> Value:
    """The nodes' constant operands, joined along the last axis."""
    parts = [operand for node in nodes for operand in node.operands if operand.data is not None]
    data = concatenate([part.data for part in parts if part.data is not None], len(parts[0].shape) - 1)
    return Value(data.shape, parts[0].dtype, _joined([part.name for part in parts]), data)


def _joined(names: list[str]) -> str:
    """["a.q.w", "a.k.w"] gives "a.q+k.w"."""
    paths = [name.split(".") for name in names]
    if len({len(path) for path in paths}) > 1:
        return "+".join(names)
    return ".".join("+".join(dict.fromkeys(parts)) for parts in zip(*paths, strict=True))
