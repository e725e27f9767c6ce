"""Sending values over links, and the collectives among the ranks of a stage.

Every rank makes the same operations, and sums in the same order, so all get the same bytes.
"""

import math
from collections.abc import Sequence

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import Origin, Value, ops
from tilewright.graph.ir import Type
from tilewright.graph.links import LINK_ALIGNMENT, Link
from tilewright.graph.passes.rewrite import Peephole
from tilewright.layout import View
from tilewright.numerics import DType
from tilewright.partition.estimates import all_reduce_cycles
from tilewright.program.wiring import Message
from tilewright.target import Target

Messages = tuple[Message, ...]
"""All that crosses in one link phase."""


def _aligned(count: int, dtype: DType) -> int:
    return round_up(count, LINK_ALIGNMENT // dtype.bytes)


def vector_type(x: Type) -> Type:
    """The form in which a value crosses a link."""
    return Type((_aligned(math.prod(x.shape), x.dtype),), x.dtype)


def vector_bytes(x: Type) -> int:
    return vector_type(x).shape[0] * x.dtype.bytes


def to_vector(graph: Peephole, x: Value, origin: Origin, length: int | None = None) -> Value:
    """A value's elements in row-major order, padded with zeros."""
    length = length or vector_type(x.type).shape[0]
    view = View.pad((x.size,), [(0, length - x.size)])
    return graph.emit(ops.Reindex(view, (length,)), [x], origin)[0]


def from_vector(graph: Peephole, vector: Value, shape: tuple[int, ...], origin: Origin) -> Value:
    view = View.strided([math.prod(shape)], [1], 0, vector.size)
    return graph.emit(ops.Reindex(view, shape), [vector], origin)[0]


class Collectives:
    """Adds collectives to one rank's Graph. `phases` gains the messages of each, with ranks for chips."""

    def __init__(self, graph: Peephole, ranks: int, target: Target) -> None:
        self.graph = graph
        self.ranks = ranks
        self.target = target
        self.phases: list[Messages | None] = []  # None stands for a phase that the Graph already had
        self._pairs = [(source, destination) for source in range(ranks) for destination in range(ranks)]

    def all_gather(self, x: Value, origin: Origin) -> Value:
        """Every rank's `x`, stacked along a new first axis."""
        vector, size = to_vector(self.graph, x, origin), vector_bytes(x.type)
        messages = tuple(Message(source, 0, 0, rank, 0, source * size, size) for source, rank in self._pairs)
        (gathered,) = self._link([vector], [Type((self.ranks * vector.size,), x.dtype)], messages, origin)
        view = View.strided([self.ranks, x.size], [vector.size, 1], 0, gathered.size)
        return self.graph.emit(ops.Reindex(view, (self.ranks, *x.shape)), [gathered], origin)[0]

    def all_reduce(self, x: Value, origin: Origin) -> Value:
        """The sum of every rank's `x`.

        A small value goes whole to every rank, in one phase. Of a large one, each rank first gets and sums
        one share (a reduce-scatter), and a second phase gathers the sums.
        """
        in_one, in_two = all_reduce_cycles(self.target, self.ranks, x.size * x.dtype.bytes)
        if in_one <= in_two:
            return self._sum_of_items(self.all_gather(x, origin), origin)
        share = _aligned(ceil_div(x.size, self.ranks), x.dtype)
        vector = to_vector(self.graph, x, origin, self.ranks * share)
        size = share * x.dtype.bytes
        messages = tuple(
            Message(source, 0, rank * size, rank, 0, source * size, size) for source, rank in self._pairs
        )
        (shares,) = self._link([vector], [vector.type], messages, origin)
        own = self._sum_of_items(self.graph.reshape(shares, (self.ranks, share), origin), origin)
        return from_vector(self.graph, self.all_gather(own, origin), x.shape, origin)

    def from_first_rank(self, values: Sequence[Value], origin: Origin) -> list[Value]:
        """A broadcast: what the first rank has for these values."""
        vectors = [to_vector(self.graph, x, origin) for x in values]
        messages = tuple(
            Message(0, number, 0, rank, number, 0, vector_bytes(x.type))
            for number, x in enumerate(values)
            for rank in range(self.ranks)
        )
        received = self._link(vectors, [x.type for x in vectors], messages, origin)
        return [from_vector(self.graph, y, x.shape, origin) for x, y in zip(values, received, strict=True)]

    def _link(
        self, sent: Sequence[Value], received: Sequence[Type], messages: Messages, origin: Origin
    ) -> tuple[Value, ...]:
        self.phases.append(messages)
        return self.graph.emit(Link(tuple(received)), sent, origin)

    def _sum_of_items(self, stack: Value, origin: Origin) -> Value:
        """The sum along the first axis, by adding halves."""
        graph, count = self.graph, stack.shape[0]
        if count == 1:
            return graph.reshape(stack, stack.shape[1:], origin)
        half = count // 2
        halves = [graph.slice(stack, 0, start, start + half, origin) for start in (0, half)]
        total = self._sum_of_items(graph.emit(ops.Map("add"), halves, origin)[0], origin)
        if count % 2:
            last = self._sum_of_items(graph.slice(stack, 0, count - 1, count, origin), origin)
            (total,) = graph.emit(ops.Map("add"), [total, last], origin)
        return total
