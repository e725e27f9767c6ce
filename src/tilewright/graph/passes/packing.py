"""Find the weights of products and look-ups, and replace them with packed ones.

In a loop of layers, a product's weights are an item of a constant stack. The stack is packed whole, and its
words and scales then enter the loops in its place.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.packed import Packed
from tilewright.graph.passes.scopes import Scope, Stack, stacks_in_body
from tilewright.numerics import DType


class Use(NamedTuple):
    """An operation's weights."""

    side: int  # which operand they are
    name: str
    rows: Array  # of all layers, with a product's inner axis last, and without broadcast axes
    levels: tuple[int, ...]


class Replacement(NamedTuple):
    """What an operation becomes."""

    op: Packed
    constants: list[Value]  # the words and scales of all layers
    levels: tuple[int, ...]


def find_weights(block: Block, outer: Mapping[Value, Stack] | None = None, depth: int = 0) -> dict[Node, Use]:
    """The products and look-ups that have weights. `outer` has the stacks of a body's inputs."""
    stacks = dict(outer or {})
    found: dict[Node, Use] = {}
    for node in block.nodes:
        op = node.op
        stacks |= {x: Stack(x, ()) for x in node.operands if x.data is not None and x.dtype is not DType.BOOL}
        if isinstance(op, ops.Repeat):
            found |= find_weights(op.body, stacks_in_body(node, op, stacks, depth), depth + 1)
        elif isinstance(op, ops.MatMul | ops.Gather):
            for side, x in enumerate(node.operands):
                if x in stacks and (side == 0 or isinstance(op, ops.MatMul)):
                    found[node] = _use(stacks[x], side)
        elif isinstance(op, ops.Cast) and op.dtype.is_float and node.operands[0] in stacks:
            stacks[node.results[0]] = stacks[node.operands[0]]
        elif isinstance(op, ops.Reindex) and node.operands[0] in stacks:
            stack = stacks[node.operands[0]]
            (viewed,) = fold(stack.view_of_each(op), [stack.constant])
            stacks[node.results[0]] = Stack(viewed, stack.levels)
    return found


def _use(stack: Stack, side: int) -> Use:
    data, layers = stack.constant.data, len(stack.levels)
    assert data is not None
    batch = [slice(None) if stride else slice(1) for stride in data.strides[layers:-2]]
    data = data[(*[slice(None)] * layers, *batch)]
    return Use(side, stack.constant.name, data.swapaxes(-1, -2) if side else data, stack.levels)


def replace_weights(
    block: Block, replacements: Mapping[Node, Replacement], scope: Scope | None = None
) -> Block:
    """`scope` is given for a loop's body."""
    scope = scope or Scope()
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            inside = scope.body_of(node, node.op)
            loop = replace(node.op, body=replace_weights(node.op.body, replacements, inside))
            scope.substitute(node.results, inside.close(loop, node.origin))
        elif node in replacements:
            op, constants, levels = replacements[node]
            operands = [scope[node.operands[1 - op.side]], *(scope.item_of(x, levels) for x in constants)]
            scope.substitute(node.results, scope.emit(op, operands, node.origin))
        else:
            scope.copy(node)
    return scope.finish(block)
