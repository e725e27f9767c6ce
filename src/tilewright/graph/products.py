"""Where a Graph's products are, and which of their operands are weights."""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value


class Resident(NamedTuple):
    """The constant that a value only rearranges."""

    data: Array
    sliced: bool  # whether its first axis has an item for each iteration of the innermost loop
    layers: int = 1  # into how many parts all the loops around it slice it; 0 if it stays on the host


class Site(NamedTuple):
    """A product, and where it is."""

    node: Node
    block: Block
    counts: tuple[int, ...]  # of the loops around it, the outermost first
    weights: tuple[Resident | None, Resident | None]
    first: int = 0  # if the innermost loop is part of one that was split: the iteration at which it begins

    @property
    def runs(self) -> int:
        return math.prod(self.counts)

    @property
    def multiplications(self) -> int:
        """Those of all its runs."""
        return self.runs * self.node.results[0].size * self.node.operands[0].shape[-1]

    @property
    def iterations(self) -> int:
        """Those of the innermost loop, each of which may have FP8 scales of its own."""
        return self.counts[-1] if self.counts else 1

    @property
    def layers(self) -> tuple[int, int]:
        """For each operand, how many layers of weights it has: 0 if it is not resident weights."""
        left, right = (0 if x is None else x.layers for x in self.weights)
        return left, right


def products(
    block: Block, known: dict[Value, Resident] | None = None, counts: tuple[int, ...] = (), first: int = 0
) -> Iterator[Site]:
    weights = dict(known or {})
    for node in block.nodes:
        op = node.op
        weights.update(
            {x: Resident(x.data, False, 0 if x.on_host else 1) for x in node.operands if x.data is not None}
        )
        if isinstance(op, ops.Reindex) and node.operands[0] in weights:
            weights[node.results[0]] = weights[node.operands[0]]
        elif isinstance(op, ops.Repeat):
            inside = {}
            for i, (inner, outer) in enumerate(zip(op.body.inputs, node.operands, strict=True)):
                if i >= op.carried and outer in weights:
                    data, _, layers = weights[outer]
                    sliced = op.is_sliced(i)
                    # What an outer loop has sliced already has that loop's items along its first axis.
                    inside[inner] = Resident(
                        data, sliced and outer.data is not None, layers * op.count if sliced else layers
                    )
            yield from products(op.body, inside, (*counts, op.count), op.first)
        elif isinstance(op, ops.MatMul):
            left, right = map(weights.get, node.operands)
            yield Site(node, block, counts, (left, right), first)


def rounded_values(block: Block, in_f16: Container[Node] = ()) -> Iterator[tuple[Value, ops.Scale]]:
    """Values that nothing uses but one FP8 product, so that their kernels may give them in FP8."""
    for node in block.nodes:
        if isinstance(node.op, ops.MatMul) and node.op.scales and node not in in_f16:
            for value, scale in zip(node.operands, node.op.scales, strict=True):
                while block.sole_user(value) and (maker := block.producers.get(value)):
                    yield value, scale
                    if not isinstance(maker.op, ops.Reindex) or maker.op.view.fills:
                        break
                    (value,) = maker.operands


def fp8_share(block: Block, in_f16: frozenset[Node] = frozenset()) -> float:
    """Of the FLOPs in products with weights, the share that runs in FP8. A plan may keep some `in_f16`."""
    sites = [site for site in products(block) if any(site.weights)]
    flops = {x.node: x.multiplications for x in sites}
    rounded = [node for node in flops.keys() - in_f16 if isinstance(node.op, ops.MatMul) and node.op.scales]
    return sum(flops[node] for node in rounded) / max(sum(flops.values()), 1)
