"""Chains of operations that can run a slice at a time, and the loop that does so.

A chain is the nodes joined by values that are too large to exist whole, such as attention's scores,
or one product whose replicated operands are. Each of its values is `batch` matrices of `lines` rows.
A round takes a few whole matrices, or some of the lines of one; lines are padded if they must be.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.layout import View

MOST_ROUNDS = 256


class Chain(NamedTuple):
    nodes: list[Node]
    batch: int
    lines: int

    def allows(self, count: int) -> bool:
        return count <= self.batch * self.lines and not (self.batch % count and count % self.batch)

    def counts(self) -> list[int]:
        """The numbers of rounds worth trying. Those that pad are offered only where few others are."""
        whole = [n for n in range(1, min(self.batch, MOST_ROUNDS) + 1) if self.batch % n == 0]
        parts = range(2, min(self.lines, MOST_ROUNDS // self.batch) + 1)
        even = [n for n in parts if self.lines % n == 0]
        padded = [n for n in parts if not any(n <= m < 1.5 * n for m in even)]
        return whole + [self.batch * n for n in sorted(even + padded)]


def bytes_of(value: Value) -> int:
    return value.size * value.dtype.bytes


def _is_sliceable(node: Node) -> bool:
    if isinstance(node.op, ops.Reindex):
        return node.op.view.is_identity
    if isinstance(node.op, ops.Custom):  # each slice must be whole words
        return math.prod(node.operands[0].shape[-1:]) % node.op.kernel.lanes == 0
    return isinstance(node.op, ops.Map | ops.Cast | ops.MatMul | ops.Norm | ops.Softmax | ops.Reduce)


def _by_lines(node: Node) -> tuple[Value, ...]:
    """The operands of which each line makes one line of the result."""
    if isinstance(node.op, ops.Custom):
        return node.operands[: node.op.whole_operands]
    return node.operands[:1] if isinstance(node.op, ops.MatMul | ops.Norm) else node.operands


def chain_from(block: Block, seed: Node, most: float, even_alone: bool) -> Chain | None:
    """The nodes that are joined to `seed` by values of over `most` bytes, with those between them."""
    if not _is_sliceable(seed) or isinstance(seed.op, ops.Reindex):
        return None
    members, waiting = {seed}, [seed]
    while waiting:
        (value,) = waiting.pop().results
        users = block.users[value]
        if bytes_of(value) > most and all(x and _is_sliceable(x) and value in _by_lines(x) for x in users):
            waiting += [x for x in users if x and x not in members]
            members.update(x for x in users if x)
    if len(members) == 1 and not even_alone:
        return None
    after, before = set(members), set(members)
    for node in block.nodes:
        after.update([node] * any(block.producers.get(x) in after for x in node.operands))
    for node in reversed(block.nodes):
        before.update(block.producers[x] for x in node.operands if node in before and x in block.producers)
    nodes = [node for node in block.nodes if node in after and node in before]
    made = {result for node in nodes for result in node.results}
    batches = {math.prod(x.operands[1].shape[:-2]) for x in nodes if isinstance(x.op, ops.MatMul)} - {1} or {
        1
    }
    along_rows = [x for x in nodes if not isinstance(x.op, ops.Map | ops.Cast | ops.Reindex)] or nodes[:1]
    rows = math.gcd(*(math.prod(x.operands[0].shape[:-1]) for x in along_rows))
    batch = batches.pop()
    whole = [x for node in nodes for x in node.operands[len(_by_lines(node)) :]]
    if batches or rows % batch or made.intersection(whole) or not all(map(_is_sliceable, nodes)):
        return None
    return Chain(nodes, batch, rows // batch) if all(x.size % rows == 0 for x in made) else None


def slices_a_broadcast(block: Block, chain: Chain) -> bool:
    """A loop would store all its slices, but rounds that are written out can each take a view of it."""
    makers = (block.producers.get(x) for node in chain.nodes for x in node.operands)
    return any(x and isinstance(x.op, ops.Reindex) and x.op.view.repeats for x in makers)


def rolled(block: Block, chain: Chain, count: int) -> tuple[list[Node], Block]:
    """The block's nodes with a loop in place of the chain, and the loop's body."""
    outer, body, origin = Rewriter(), Rewriter(), chain.nodes[0].origin
    items, parts = ceil_div(chain.batch, count), ceil_div(count, chain.batch)
    lines = round_up(chain.lines, parts)
    sliced: dict[Value, Value] = {}
    invariant: dict[Value, None] = {}

    def view(x: Value, view: View, shape: tuple[int, ...]) -> Value:
        return outer.emit(ops.Reindex(view, shape), [x], origin)[0]

    def in_a_round(x: Value) -> tuple[int, int, int]:
        line = x.size // (chain.batch * chain.lines)
        width = x.shape[-1] if x.shape and line % x.shape[-1] == 0 else line
        return items, lines // parts * line // width, width

    def take(stack: Value) -> Value:
        item = Value(stack.shape[1:], stack.dtype, stack.name)
        sliced[item] = stack
        return item

    def lines_of(x: Value) -> Value:
        shape = in_a_round(x)
        if (
            x not in body
            and x.data is not None
            and x.shape[-1:] == shape[-1:]
            and not any(x.data.strides[:-1])
        ):
            body.substitute(
                [x], [replace(x, shape=shape, data=np.broadcast_to(x.data[(0,) * (len(x.shape) - 1)], shape))]
            )
        elif x not in body:
            padding = View.pad(
                (chain.batch, chain.lines, x.size // (chain.batch * chain.lines)),
                [(0, 0), (0, lines - chain.lines), (0, 0)],
            )
            body.substitute([x], [take(view(x, padding, (count, *shape)))])
        return body[x] if body[x].shape == shape else body.reshape(body[x], shape, origin)

    def whole(x: Value) -> Value:
        if math.prod(x.shape[:-2]) == 1:
            invariant.update({x: None} if x.data is None else {})
            return x if len(x.shape) <= 2 else body.reshape(x, x.shape[-2:], origin)
        matrix = x.size // chain.batch
        each = View.strided([chain.batch, parts, matrix], [matrix, 0, 1], 0, x.size)
        return take(view(x, each, (count, items, *x.shape[-2:])))

    for node in chain.nodes:
        operands = [*map(lines_of, _by_lines(node)), *map(whole, node.operands[len(_by_lines(node)) :])]
        body.substitute(
            node.results,
            operands if isinstance(node.op, ops.Reindex) else body.emit(node.op, operands, node.origin),
        )
    inside = set(chain.nodes)
    escaping = [x for node in chain.nodes for x in node.results if not inside.issuperset(block.users[x])]
    loop = Block((*sliced, *invariant), tuple(body.nodes), tuple(body[x] for x in escaping))
    stacks = outer.emit(ops.Repeat(loop, count, 0, len(sliced)), [*sliced.values(), *invariant], origin)
    for x, stack in zip(escaping, stacks, strict=True):
        line = x.size // (chain.batch * chain.lines)
        cropping = View.strided([chain.batch, chain.lines * line], [lines * line, 1], 0, stack.size)
        outer.nodes.append(Node(ops.Reindex(cropping, x.shape), (stack,), (x,), origin))

    before, after = [], []
    for node in block.nodes:
        if node not in inside and any(block.producers.get(x) in inside for x in node.operands):
            inside.add(node)
            after.append(node)
        elif node not in inside:
            before.append(node)
    return [*before, *outer.nodes, *after], loop
