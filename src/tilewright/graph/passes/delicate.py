"""Find the arithmetic that the range of F16 would ruin although its inputs and its answer fit.

- A square below 0.0002 vanishes and one above 256 overflows, so lengths and variances are delicate.
- So is an operation with a constant that does not fit F16, such as an epsilon, unless that is a mask.
- So are the steps that lead to a whole number, as in quantising: F16 counts only up to 2048.
- So is an exact product of 8-bit integers, with the scaling of its sums.

The precision pass keeps these nodes in F32, and what follows from them, up to and including the
operation at which they meet an ordinary value, as in x / max(|x|, 1e-12).
"""

from collections.abc import Container
from typing import NamedTuple

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.byte_products import rescalings
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.masks import find_masks, logits_of
from tilewright.graph.passes.narrowing import misfits, pads_with_misfit
from tilewright.numerics import DType


class Delicate(NamedTuple):
    """What needs care in a block and in the bodies of its loops."""

    nodes: set[Node]  # those that stay in F32
    constants: set[Value]  # those that a loop must also be given in F32
    masks: set[Value]  # the constants whose fills become the least F16


def find_delicate(block: Block, in_f32: Container[Node] = ()) -> Delicate:
    flow = Dataflow(block)
    masks = find_masks(flow, in_f32)
    logits = logits_of(block).union(*(logits_of(body) for node in flow.nodes for body in node.op.blocks))
    clipped = {x for x in masks.plain & logits if x.data is not None}
    nodes = _lengths(flow) | flow.before_rounding()
    constants = {x for x in masks.wide if x.data is not None}
    for node in flow.nodes:
        unfit = {flow.source(x) for x in misfits(node, flow)} - clipped
        constants |= unfit
        if (
            unfit
            or pads_with_misfit(node)
            or not masks.wide.isdisjoint(node.results[:1])
            or isinstance(node.op, ops.Custom)
        ):
            nodes.add(node)
        if isinstance(node.op, ops.ByteMatMul):
            nodes.update([node, *rescalings(flow, node)])
            constants.update(flow.source(x) for x in node.operands if flow.data(x) is not None)
    return Delicate({node for node in nodes if _has_f32(node)}, constants, clipped)


def _lengths(flow: Dataflow) -> set[Node]:
    """The squares that are summed, and the means that go with them, as in mean(x²) - mean(x)²."""
    sums = {
        node: flow.source(node.operands[0])
        for node in flow.nodes
        if isinstance(node.op, ops.Reduce) and node.op.function == "sum"
    }
    squares = {maker for x in sums.values() if (maker := flow.producers.get(x)) and _is_square(maker)}
    squared = {flow.source(node.operands[0]) for node in squares}
    return squares | {node for node, x in sums.items() if x in squared}


def _is_square(node: Node) -> bool:
    return node.op == ops.Map("mul") and node.operands[0] is node.operands[1]


def _has_f32(node: Node) -> bool:
    return any(x.dtype is DType.F32 for x in (*node.operands, *node.results))
