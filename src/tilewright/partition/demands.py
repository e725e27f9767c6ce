"""Which part of each tensor each rank computes, when a stage is split by tensors.

Nothing here knows about heads or hidden units. The analysis goes backwards from the outputs, which every rank
needs whole. A product with weights that every rank needs whole is split in one of two ways:

    along its inner axis    each rank multiplies a range of the inputs, and an all-reduce adds the results
    by columns              each rank computes a range of the results, and an all-gather joins them

The first asks for only a part of the product's input. That demand travels back through attention or an
activation function, until it reaches an earlier product, of which the rank then needs only some columns. So
one collective serves both products, and a cache in between is split as well. The second is for a product,
such as a language model's head, whose input cannot be computed in parts.
"""

import heapq
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tilewright.arrays import ceil_div, round_up
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.ir import State
from tilewright.graph.links import Link
from tilewright.graph.module import Module
from tilewright.partition.parts import Part, shape_of, source_part, union, whole, with_axis, within
from tilewright.partition.weights import matrix_of, stored_elements

SMALL_SHARE = 1 / 128
"""Weights that are this much smaller than the largest are copied to every rank, which saves a collective."""
INNER_GRAIN = 32
"""A range of the inner axis is charged in whole units of this, which suit the kernels and packed weights."""


class Split(NamedTuple):
    """How a node that every rank needs whole is shared out."""

    is_inner: bool  # whether the ranges are of the inner axis, and not of the columns
    ranges: tuple[range, ...]  # for each rank


class Work(NamedTuple):
    """What a rank computes of one node, and what it needs of each operand for that."""

    result: Part | None  # None if the node is computed whole
    operands: Sequence[Part | None]  # None for an operand that it does not need


class Demands(NamedTuple):
    """The analysis of one entry point."""

    work: list[dict[Node, Work]]  # for each rank
    parts: list[dict[Value, Part]]  # for each rank, what it needs of each value
    splits: dict[Node, Split]


def find_demands(module: Module, ranks: int) -> tuple[list[Demands], list[dict[State, Part]]]:
    """Analyse each entry point, and find the part of each state that each rank keeps.

    A rank keeps all that any entry point reads of a state. It must then compute that part of the state's next
    value, which may need more. So the analysis is repeated until nothing grows.
    """
    matrices = [matrix_of(node) for block in module.blocks for node in block.nodes]
    least = SMALL_SHARE * max((stored_elements(x) for x in matrices if x), default=0)
    splitter = _Splitter(ranks, least)
    kept: list[dict[State, Part]] = [{} for _ in range(ranks)]
    while True:
        before = [dict(parts) for parts in kept]
        found = [_demands_of(block, kept, splitter) for block in module.blocks]
        for block, demands in zip(module.blocks, found, strict=True):
            for own, parts in zip(kept, demands.parts, strict=True):
                read = zip(block.state, block.state_inputs, strict=True)
                own.update({state: union(own.get(state), parts[x]) for state, x in read if x in parts})
        if kept == before:
            return found, kept


def _demands_of(block: Block, kept: Sequence[Mapping[State, Part]], splitter: "_Splitter") -> Demands:
    demands = Demands([{} for _ in kept], [{} for _ in kept], {})
    for parts, own in zip(demands.parts, kept, strict=True):
        _ask(parts, block.results, [whole(x.shape) for x in block.results])
        _ask(parts, block.state_outputs, [own.get(state) for state in block.state])
    for node in reversed(block.nodes):
        if split := splitter.split_of(block, node, demands.parts):
            demands.splits[node] = split
        for rank, parts in enumerate(demands.parts):
            if split:
                work = _work_of_split(node, split, rank)
            elif isinstance(node.op, Link) or any(x in parts for x in node.results):
                work = work_for(node, parts.get(node.results[0]) if len(node.results) == 1 else None)
            else:
                continue
            demands.work[rank][node] = work
            _ask(parts, node.operands, work.operands)
    return demands


def _ask(parts: dict[Value, Part], values: Sequence[Value], wanted: Sequence[Part | None]) -> None:
    for value, part in zip(values, wanted, strict=True):
        if part is not None and value.data is None:
            parts[value] = union(parts.get(value), part)


def work_for(node: Node, part: Part | None) -> Work:
    """The least of a node that gives a part of its result. A kind that is not listed is computed whole."""
    op, everything = node.op, [whole(x.shape) for x in node.operands]
    if part is None or part == whole(node.results[0].shape):
        return Work(None, everything)
    if isinstance(op, ops.Map | ops.Cast):
        return Work(part, [part] * len(node.operands))
    if isinstance(op, ops.Reindex) and (source := source_part(op, node.operands[0].shape, part)) is not None:
        return Work(part, [source])
    if isinstance(op, ops.Concat):
        edges = accumulate((x.shape[op.axis] for x in node.operands), initial=0)
        selections = [within(part[op.axis], start, stop) for start, stop in pairwise(edges)]
        return Work(part, [(*part[: op.axis], x, *part[op.axis + 1 :]) if x else None for x in selections])
    if isinstance(op, ops.Reduce):
        return Work(part, [(*part, everything[0][-1])])
    if isinstance(op, ops.Softmax | ops.Norm):
        rows = (*part[:-1], everything[0][-1])
        return Work(rows, [rows, *everything[1:]])
    if isinstance(op, ops.MatMul):
        inner, batch = everything[0][-1], part[: len(node.operands[1].shape) - 2]
        return Work(part, [(*part[:-1], inner), (*batch, inner, part[-1])])
    if isinstance(op, ops.Gather):
        return Work(part, [(everything[0][0], part[1]), part[:1]])
    if isinstance(op, ops.Update):
        columns = (everything[0][0], part[1])
        return Work(columns, [columns, everything[1], (*everything[2][:2], part[1])])
    return Work(None, everything)


def _work_of_split(node: Node, split: Split, rank: int) -> Work:
    own = split.ranges[rank]
    if split.is_inner:
        left, right = (whole(x.shape) for x in node.operands)
        return Work(None, [with_axis(left, -1, own), with_axis(right, -2, own)])
    return work_for(node, with_axis(whole(node.results[0].shape), -1, own))


class _Splitter:
    """Chooses how each matrix is split. It remembers, so that all entry points keep the same parts."""

    def __init__(self, ranks: int, least_elements: float) -> None:
        self.ranks = ranks
        self.least_elements = least_elements
        self._chosen: dict[tuple[int, type], Split | None] = {}  # by the `id` of the matrix's array
        self._places: dict[Block, dict[Node, int]] = {}

    def split_of(self, block: Block, node: Node, parts: Sequence[Mapping[Value, Part]]) -> Split | None:
        """A split is for a node with a large matrix, of which every rank needs every column."""
        matrix = matrix_of(node)
        if not matrix or stored_elements(matrix) < self.least_elements:
            return None
        (result,) = node.results
        if not all(result in own and own[result][-1] == whole(result.shape)[-1] for own in parts):
            return None
        key = id(matrix.data), type(node.op)
        if key not in self._chosen:
            self._chosen[key] = self._inner_split(block, node) or self._column_split(matrix.shape[-1])
        return self._chosen[key]

    def _column_split(self, columns: int) -> Split | None:
        """Ranges of one length, so that the ranks are alike. The last ones may overlap."""
        if columns < self.ranks:
            return None
        width = ceil_div(columns, self.ranks)
        starts = [min(rank * width, columns - width) for rank in range(self.ranks)]
        return Split(False, tuple(range(start, start + width) for start in starts))

    def _inner_split(self, block: Block, node: Node) -> Split | None:
        """The ranges of the inner axis that leave the ranks with the fewest weights, here and before.

        Ranges that cut through a head make two ranks compute it, so those between heads win.
        """
        if not isinstance(node.op, ops.MatMul):
            return None
        x, matrix = node.operands
        inner = x.shape[-1]
        counts = [units for units in range(self.ranks, inner + 1) if inner % units == 0]
        costs = {}
        for ranges in dict.fromkeys(_even_ranges(inner, units, self.ranks) for units in counts):
            behind = [self._weights_behind(block, x, with_axis(whole(x.shape), -1, own)) for own in ranges]
            if all(is_narrowed for _, is_narrowed in behind):
                totals = [
                    elements + stored_elements(matrix) * round_up(len(own), INNER_GRAIN) / inner
                    for (elements, _), own in zip(behind, ranges, strict=True)
                ]
                costs[ranges] = max(totals) + sum(totals) / self.ranks
        return Split(True, min(costs, key=costs.__getitem__)) if costs else None

    def _weights_behind(self, block: Block, x: Value, part: Part) -> tuple[float, bool]:
        """The weights that the nearest products need for a part of a value, and if any is narrowed."""
        if block not in self._places:
            self._places[block] = {node: place for place, node in enumerate(block.nodes)}
        places, parts = self._places[block], {x: part}
        waiting = [-places[block.producers[x]]] if x in block.producers else []  # the latest node comes first
        seen = set(waiting)
        elements = 0.0
        is_narrowed = False
        while waiting:
            node = block.nodes[-heapq.heappop(waiting)]
            wanted = parts[node.results[0]] if len(node.results) == 1 else None
            if wanted and (matrix := matrix_of(node)) and isinstance(node.op, ops.MatMul):
                share = shape_of(wanted)[-1] / matrix.shape[-1]
                elements += stored_elements(matrix) * share
                is_narrowed |= share < 1
                continue
            _ask(parts, node.operands, work_for(node, wanted).operands)
            makers = (block.producers.get(operand) for operand in node.operands if operand in parts)
            for place in {-places[maker] for maker in makers if maker} - seen:
                seen.add(place)
                heapq.heappush(waiting, place)
        return elements, is_narrowed


def _even_ranges(length: int, units: int, ranks: int) -> tuple[range, ...]:
    """Share out a length that is made of equal units."""
    edges = [ceil_div(units * rank, ranks) * (length // units) for rank in range(ranks + 1)]
    return tuple(range(start, stop) for start, stop in pairwise(edges))
