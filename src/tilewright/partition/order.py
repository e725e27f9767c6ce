"""The order in which an entry point's operations are assigned to the stages of a pipeline.

It is the model's own order, with two changes that shorten what has to cross a cut. What only prepares an
operand, such as a mask or a read of a cache, comes just before its first use. What only hands a result on,
such as a write of a cache, comes just after its last operand.

A view that is no smaller than its source is in no stage. Its source crosses the cut, and each stage that
needs the view takes it anew.
"""

from collections.abc import Iterable

import numpy as np

from tilewright.arrays import Ints
from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.graph.ir import State
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.partition.weights import weights_of


class Order:
    """One entry point in that order.

    Each read and write of a state, and each result, has a node of its own that changes nothing. That gives it
    a place in the order, and so a stage.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.reads: dict[Node, State] = {}
        self.writes: dict[Node, State] = {}
        self.results: list[Node] = []
        nodes = self._with_ends(block)
        ends = {*self.reads, *self.writes, *self.results}
        self.views = {x.results[0]: x for x in nodes if x not in ends and _is_free_view(x)}
        self.nodes = self._sorted([x for x in nodes if x.results[0] not in self.views])

    def _with_ends(self, block: Block) -> list[Node]:
        graph = Rewriter()

        def mark(value: Value, name: str) -> Node:
            graph.reshape(graph[value], value.shape, Origin(name))
            return graph.nodes[-1]

        states = list(zip(block.state, block.state_inputs, block.state_outputs, strict=True))
        for state, before, after in states:
            if len(block.users[before]) > (1 if after is before else 0):
                read = mark(before, state.name)
                self.reads[read] = state
                graph.substitute([before], read.results)
        for node in block.nodes:
            graph.copy(node)
        self.results = [mark(x, x.name) for x in block.results]
        self.writes = {
            mark(after, state.name): state for state, before, after in states if after is not before
        }
        return graph.nodes

    def sources(self, node: Node) -> list[Value]:
        """The values that a node's operands are, or are views of."""
        found = []
        for value in node.operands:
            while value in self.views:
                (value,) = self.views[value].operands
            found.append(value)
        return found

    def _sorted(self, nodes: list[Node]) -> list[Node]:
        """Sort by where each node's heavy work is. The sort is stable, so operands stay before users."""
        makers = {value: node for node in nodes for value in node.results}
        needs = {node: [makers[x] for x in self.sources(node) if x in makers] for node in nodes}
        heavy = {node for node in nodes if _is_heavy(node)}
        after_heavy = set(heavy)  # with all that depends on them
        for node in nodes:
            if after_heavy.intersection(needs[node]):
                after_heavy.add(node)
        before_heavy = _with_ancestors(heavy, nodes, needs)

        places: dict[Node, int] = {}
        # What leads from one heavy node to another stays. What leads to none follows its last operand.
        for place, node in enumerate(nodes):
            if node in after_heavy:
                earliest = max((places[x] for x in needs[node] if x in places), default=place)
                places[node] = place if node in before_heavy else earliest
        # What only prepares an operand goes to its first user.
        for node in reversed(nodes):
            if node in places:
                preparing = (x for x in needs[node] if x not in after_heavy)
                places.update({x: min(places[node], places.get(x, len(nodes))) for x in preparing})
        # The rest has nothing to do with heavy work, and follows its last operand too.
        for node in nodes:
            places.setdefault(node, max((places[x] for x in needs[node]), default=-1))
        return sorted(nodes, key=places.__getitem__)

    def crossing_bytes(self) -> Ints:
        """What a cut before each node would send. The host gives its inputs to each stage itself."""
        made = {value: place for place, node in enumerate(self.nodes) for value in node.results}
        last_use = {
            x: place for place, node in enumerate(self.nodes) for x in self.sources(node) if x in made
        }
        changes = np.zeros(len(self.nodes) + 1, np.int64)
        for value, last in last_use.items():
            changes[made[value] + 1] += value.size * value.dtype.bytes
            changes[last + 1] -= value.size * value.dtype.bytes
        return np.cumsum(changes)


def _is_free_view(node: Node) -> bool:
    return isinstance(node.op, ops.Reindex) and node.results[0].size >= node.operands[0].size


def _is_heavy(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul | ops.Norm | ops.Repeat) or any(weights_of(node))


def _with_ancestors(seeds: Iterable[Node], nodes: list[Node], needs: dict[Node, list[Node]]) -> set[Node]:
    found = set(seeds)
    for node in reversed(nodes):
        if node in found:
            found.update(needs[node])
    return found
