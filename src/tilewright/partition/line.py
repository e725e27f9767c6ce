"""A model's operations in one line, which a pipeline cuts into consecutive stages.

The line is the first entry point's order. Other entry points follow their *anchors*: a node with weights, or
one that reads or writes a state, goes to the stage that has those. An anchor that the first entry point
lacks, such as an encoder's weights, is given a place in the line too.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from tilewright.arrays import Ints
from tilewright.graph import Node, ops
from tilewright.graph.ir import State
from tilewright.graph.module import Module
from tilewright.partition.order import Order
from tilewright.partition.weights import constant_bytes, weights_of


class Line:
    """The nodes in line, which are its *items*. A stage begins at a *gap*: gap `i` is before item `i`."""

    def __init__(self, module: Module, packed_bytes: float | None) -> None:
        self.module = module
        self.orders = [Order(block) for block in module.blocks]
        self._anchors = [_anchors_of(order) for order in self.orders]
        first = self.orders[0]
        self.items = self._items()
        self._places = {node: place for place, node in enumerate(self.items)}
        self._homes: dict[Hashable, int] = {}  # the item that first has each anchor
        for anchors in self._anchors:
            for node, anchor in anchors.items():
                if anchor not in self._homes:
                    self._homes[anchor] = self._places[node]

        own = np.array([self._places[node] for node in first.nodes], np.int64)
        self.is_timed = np.isin(np.arange(len(self.items)), own)  # whether the first entry point runs it
        # For each gap, the bytes that a cut there would send.
        self.crossing = first.crossing_bytes()[np.searchsorted(own, np.arange(len(self.items) + 1))]
        self._bytes = np.array([constant_bytes(node, packed_bytes) for node in self.items], np.int64)
        self.largest_bytes = int(self._bytes.max(initial=0))  # of one item's constants
        self._twins = _earlier_twins(self.items)
        self._state_bytes = np.zeros(len(self.items), np.int64)
        for anchor, home in self._homes.items():
            if isinstance(anchor, State):
                self._state_bytes[home] += math.prod(anchor.type.shape) * anchor.type.dtype.bytes

    def _items(self) -> list[Node]:
        """The first entry point's nodes, and among them a node for each anchor that only others have.

        Such a node follows the anchor before it. With none before it, weights go first and state goes last.
        """
        nodes = self.orders[0].nodes
        keys = {node: (place, 0) for place, node in enumerate(nodes)}
        known: dict[Hashable, int] = {}
        for anchors in self._anchors:
            place = None
            for node, anchor in anchors.items():
                if node in keys or anchor in known:
                    place = known.setdefault(anchor, keys[node][0] if node in keys else 0)
                    continue
                default = len(nodes) if isinstance(anchor, State) else -1
                known[anchor] = default if place is None else place
                keys[node] = known[anchor], len(keys)
        return sorted(keys, key=keys.__getitem__)

    def bytes_from(self, start: int) -> Ints:
        """The weights and state of a stage that begins at a gap, if it ends after each later item."""
        weights = np.where(self._twins[start:] < start, self._bytes[start:], 0)
        return np.cumsum(weights + self._state_bytes[start:])

    def gaps_between(self, is_chosen: Sequence[bool]) -> Ints:
        """Between each chosen item and the next, the gap that the fewest bytes cross."""
        chosen = np.flatnonzero(is_chosen).tolist()
        return np.array([_narrowest(self.crossing, a, b) for a, b in pairwise(chosen)], np.int64)

    def weight_gaps(self) -> Ints:
        """The gaps that leave each stage some weights."""
        return self.gaps_between([any(weights_of(node)) for node in self.items])

    def all_gaps(self) -> Ints:
        """The gaps that leave each stage something to compute."""
        return self.gaps_between([not isinstance(node.op, ops.Reindex) for node in self.items])

    def assign(self, starts: Sequence[int]) -> list[list[int]]:
        """The stage of each node of each entry point, if the stages begin at these gaps."""
        stage_of = (np.searchsorted(starts, np.arange(len(self.items)), "right") - 1).tolist()
        assigned = []
        for order, anchors in zip(self.orders, self._anchors, strict=True):
            tied = {node: stage_of[self._homes[anchor]] for node, anchor in anchors.items()}
            if order is self.orders[0]:
                assigned.append([tied.get(node, stage_of[self._places[node]]) for node in order.nodes])
            else:
                assigned.append(_between_anchors(order, tied))
        return assigned


def _anchors_of(order: Order) -> dict[Node, Hashable]:
    """The anchor of each node that has one: its state, or else one use of its largest weights.

    So weights that are used twice, as a tied embedding is, are two anchors, and may be on two chips.
    """
    anchors: dict[Node, Hashable] = {}
    uses = Counter[int]()
    for node in order.nodes:
        if state := order.reads.get(node) or order.writes.get(node):
            anchors[node] = state
        elif weights := max(weights_of(node), key=lambda x: x.size, default=None):
            uses[id(weights.data)] += 1
            anchors[node] = id(weights.data), uses[id(weights.data)]
    return anchors


def _earlier_twins(items: Sequence[Node]) -> Ints:
    """For each item, the last one before it with the same weights, or -1."""
    latest: dict[tuple[int, ...], int] = {}
    twins = []
    for place, node in enumerate(items):
        arrays = tuple(id(x.data) for x in weights_of(node))
        twins.append(latest.get(arrays, -1) if arrays else -1)
        latest[arrays] = place
    return np.array(twins, np.int64)


def _narrowest(crossing: Ints, first: int, second: int) -> int:
    """The best gap between two items. Of equals it is the last, so a product keeps its activation."""
    return second - int(crossing[second:first:-1].argmin())


def _between_anchors(order: Order, tied: dict[Node, int]) -> list[int]:
    """The stage of each node. Between two anchors, a cut falls where the fewest bytes cross."""
    anchored = [(place, tied[node]) for place, node in enumerate(order.nodes) if node in tied]
    stages = np.full(len(order.nodes), anchored[0][1] if anchored else 0)
    crossing = order.crossing_bytes()
    for (first, _), (second, stage) in pairwise(anchored):
        stages[_narrowest(crossing, first, second) :] = stage
    assigned: list[int] = stages.tolist()
    return assigned
