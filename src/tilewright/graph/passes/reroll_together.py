"""Roll several entry points' layers into loops over the same weights.

Each entry point by itself may begin its loop at another layer, or put other layers in it. Their stacks of
weights then differ, and the chip has to hold both. Here a loop is made only if every entry point that uses
its matrices can make the same one.
"""

from collections import defaultdict
from collections.abc import Sequence

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node
from tilewright.graph.module import Module
from tilewright.graph.passes.reroll import Layers, possible_layers, shared_work_first, with_loop
from tilewright.graph.passes.sharing import share_constants

Matrices = tuple[tuple[int, ...], ...]
"""For each layer, the `id` of each of its products' weights."""


def reroll_together(module: Module) -> Module:
    module = share_constants(module)
    blocks = [shared_work_first(block) for block in module.blocks]
    while rolled := _with_one_more_loop(blocks):
        blocks = rolled
    return module.with_blocks(blocks)


def _with_one_more_loop(blocks: Sequence[Block]) -> list[Block] | None:
    """The blocks with the loop that saves the most products, or None if they have none in common."""
    ways = [_ways_to_roll(block) for block in blocks]
    used = [set(_matrices_in(block.nodes)) for block in blocks]
    groupings = dict.fromkeys(matrices for found in ways for matrices in found)
    for matrices in sorted(groupings, key=lambda layers: -sum(map(len, layers[1:]))):
        members = {matrix for layer in matrices for matrix in layer}
        rolled = [
            block if members.isdisjoint(own) else _first_loop(block, found.get(matrices, ()))
            for block, own, found in zip(blocks, used, ways, strict=True)
        ]
        if members and all(rolled):
            return list(filter(None, rolled))
    return None


def _ways_to_roll(block: Block) -> dict[Matrices, list[Layers]]:
    ways = defaultdict(list)
    for layers in possible_layers(block):
        ways[tuple(map(_matrices_in, layers))].append(layers)
    return ways


def _first_loop(block: Block, ways: Sequence[Layers]) -> Block | None:
    return next(filter(None, (with_loop(block, layers) for layers in ways)), None)


def _matrices_in(nodes: Sequence[Node]) -> tuple[int, ...]:
    operands = (x for node in nodes if isinstance(node.op, ops.MatMul) for x in node.operands)
    return tuple(id(x.data) for x in operands if x.data is not None)
