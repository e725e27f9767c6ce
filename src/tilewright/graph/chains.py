"""Loop tiling: chains of operations that can run a slice at a time, and the loop that does so.

A chain is the nodes joined by values that are too large to exist whole, such as attention's scores,
or one product whose replicated operands are. Each of its values is `batch` matrices of `lines` rows.
Each *round*, or iteration, of the loop takes a few whole matrices or some of the lines of one. Lines
are padded if the rounds cannot share them equally.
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
        """Whether `count` rounds can each take whole matrices, or each a part of one."""
        return count <= self.batch * self.lines and (self.batch % count == 0 or count % self.batch == 0)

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
    """The nodes that are joined to `seed` by values of over `most` bytes, with those between them.

    A chain of one node is given only if `even_alone`.
    """
    if not _is_sliceable(seed) or isinstance(seed.op, ops.Reindex):
        return None
    members = _joined_by_large_values(block, seed, most)
    if len(members) == 1 and not even_alone:
        return None
    nodes = _with_nodes_between(block, members)
    if block.has_effects and nodes[-1] not in _between_effects(block, nodes[0])[1]:
        return None
    made = {result for node in nodes for result in node.results}
    needed_whole = [x for node in nodes for x in node.operands[len(_by_lines(node)) :]]
    if made.intersection(needed_whole) or not all(map(_is_sliceable, nodes)):
        return None
    batches = {math.prod(x.operands[1].shape[:-2]) for x in nodes if isinstance(x.op, ops.MatMul)} - {1}
    batch = max(batches, default=1)
    along_rows = [x for x in nodes if not isinstance(x.op, ops.Map | ops.Cast | ops.Reindex)] or nodes[:1]
    rows = math.gcd(*(math.prod(x.operands[0].shape[:-1]) for x in along_rows))
    if len(batches) > 1 or rows % batch or any(x.size % rows for x in made):
        return None
    return Chain(nodes, batch, rows // batch)


def _joined_by_large_values(block: Block, seed: Node, most: float) -> set[Node]:
    members, waiting = {seed}, [seed]
    while waiting:
        (value,) = waiting.pop().results
        users = block.users[value]
        if bytes_of(value) > most and all(x and _is_sliceable(x) and value in _by_lines(x) for x in users):
            waiting += [x for x in users if x and x not in members]
            members.update(x for x in users if x)
    return members


def _with_nodes_between(block: Block, members: set[Node]) -> list[Node]:
    """The members, and each node that both depends on one and is needed by one, in the block's order."""
    after, before = set(members), set(members)
    for node in block.nodes:
        if any(block.producers.get(x) in after for x in node.operands):
            after.add(node)
    for node in reversed(block.nodes):
        if node in before:
            before.update(block.producers[x] for x in node.operands if x in block.producers)
    return [node for node in block.nodes if node in after and node in before]


def _between_effects(block: Block, member: Node) -> tuple[tuple[Node, ...], ...]:
    """The block's nodes in three parts. The middle one has `member`, and is the longest without effects."""
    nodes, position = block.nodes, block.nodes.index(member)
    effects = [i for i, node in enumerate(nodes) if node.op.has_effects]
    start = max((i + 1 for i in effects if i < position), default=0)
    stop = min((i for i in effects if i > position), default=len(nodes))
    return nodes[:start], nodes[start:stop], nodes[stop:]


def slices_a_broadcast(block: Block, chain: Chain) -> bool:
    """Whether the chain reads a broadcast. A loop would store all its slices, unlike unrolled rounds."""
    makers = (block.producers.get(x) for node in chain.nodes for x in node.operands)
    return any(x and isinstance(x.op, ops.Reindex) and x.op.view.repeats for x in makers)


def rolled(block: Block, chain: Chain, count: int) -> tuple[list[Node], Block]:
    """The block's nodes with a loop of `count` rounds in place of the chain, and the loop's body."""
    inside = set(chain.nodes)
    escaping = [x for node in chain.nodes for x in node.results if not inside.issuperset(block.users[x])]
    loop, body = _TiledLoop(chain, count).build(escaping)
    before: list[Node] = []
    after: list[Node] = []
    dependent = set(inside)
    head, middle, tail = _between_effects(block, chain.nodes[0])
    for node in middle:
        if node in inside:
            continue
        if any(block.producers.get(x) in dependent for x in node.operands):
            dependent.add(node)
            after.append(node)
        else:
            before.append(node)
    return [*head, *before, *loop, *after, *tail], body


class _TiledLoop:
    """Builds the loop that runs a chain, with the views that slice its operands and join its results."""

    def __init__(self, chain: Chain, count: int) -> None:
        self.chain, self.count = chain, count
        self.origin = chain.nodes[0].origin
        self.matrices = ceil_div(chain.batch, count)  # in one round
        self.parts = ceil_div(count, chain.batch)  # the rounds that share one matrix
        self.padded_lines = round_up(chain.lines, self.parts)
        self.outer, self.body = Rewriter(), Rewriter()
        self.stacks: dict[Value, Value] = {}  # for each sliced input of the body
        self.invariant: list[Value] = []

    def build(self, escaping: list[Value]) -> tuple[list[Node], Block]:
        """The nodes that define the `escaping` values anew, and the loop's body."""
        body = self.body
        for node in self.chain.nodes:
            sliced = _by_lines(node)
            operands = [*map(self._lines_of, sliced), *map(self._matrices_of, node.operands[len(sliced) :])]
            is_reshape = isinstance(node.op, ops.Reindex)
            body.substitute(
                node.results, operands if is_reshape else body.emit(node.op, operands, node.origin)
            )
        block = Block((*self.stacks, *self.invariant), tuple(body.nodes), tuple(body[x] for x in escaping))
        loop = ops.Repeat(block, self.count, 0, len(self.stacks))
        results = self.outer.emit(loop, [*self.stacks.values(), *self.invariant], self.origin)
        for x, stack in zip(escaping, results, strict=True):
            line = self._line_size(x)
            sizes, strides = [self.chain.batch, self.chain.lines * line], [self.padded_lines * line, 1]
            cropping = ops.Reindex(View.strided(sizes, strides, 0, stack.size), x.shape)
            self.outer.nodes.append(Node(cropping, (stack,), (x,), self.origin))
        return self.outer.nodes, block

    def _line_size(self, x: Value) -> int:
        return x.size // (self.chain.batch * self.chain.lines)

    def _lines_of(self, x: Value) -> Value:
        """One round's lines of a value, inside the body."""
        chain, line = self.chain, self._line_size(x)
        width = x.shape[-1] if x.shape and line % x.shape[-1] == 0 else line
        shape = self.matrices, self.padded_lines // self.parts * line // width, width
        if x not in self.body:
            if x.data is not None and x.shape[-1:] == (width,) and not any(x.data.strides[:-1]):
                row = x.data[(0,) * (len(x.shape) - 1)]  # which every line repeats, as a bias does
                inner = replace(x, shape=shape, data=np.broadcast_to(row, shape))
            else:
                widths = [(0, 0), (0, self.padded_lines - chain.lines), (0, 0)]
                inner = self._slice(x, View.pad((chain.batch, chain.lines, line), widths), shape)
            self.body.substitute([x], [inner])
        inner = self.body[x]
        return inner if inner.shape == shape else self.body.reshape(inner, shape, self.origin)

    def _matrices_of(self, x: Value) -> Value:
        """The whole matrices of a value that one round needs, inside the body."""
        if math.prod(x.shape[:-2]) == 1:
            if x.data is None and x not in self.invariant:
                self.invariant.append(x)
            return x if len(x.shape) <= 2 else self.body.reshape(x, x.shape[-2:], self.origin)
        size = x.size // self.chain.batch
        for_each_part = View.strided([self.chain.batch, self.parts, size], [size, 0, 1], 0, x.size)
        return self._slice(x, for_each_part, (self.matrices, *x.shape[-2:]))

    def _slice(self, x: Value, view: View, shape: tuple[int, ...]) -> Value:
        """A new input of the body, which is one round's item of a view of `x`."""
        (stack,) = self.outer.emit(ops.Reindex(view, (self.count, *shape)), [x], self.origin)
        item = Value(shape, stack.dtype, stack.name)
        self.stacks[item] = stack
        return item
