"""Rough cycles, from sizes alone, by which cuts are compared before anything is planned.

The constants are fitted to a layer of SigLIP and a decoding step of SmolLM2. No figure that a user sees comes
from here: each chip's Program is timed as any other is.
"""

from functools import lru_cache

from tilewright.arrays import ceil_div
from tilewright.graph import Node, ops
from tilewright.numerics import DType
from tilewright.partition.weights import matrix_of
from tilewright.target import Target
from tilewright.target.transfers import even_link_load, link_cycles

OPERATION_CYCLES = 1500
"""The barriers, exchanges and calls of an operation that has almost nothing to do."""
ELEMENT_CYCLES = 4
"""For each element on a tile, of an operation that is not a product."""
PRODUCT_CYCLES = {DType.FP8: 1 / 64, DType.F16: 1 / 32, DType.F32: 1 / 8}
"""For each multiply-add on a tile. It is twice what the matrix unit takes, for the exchanges around it."""
LEAST_ROWS = 8
"""A product of fewer rows takes as long as one of this many."""


def cycles_of(node: Node, target: Target, ranks: int) -> float:
    """What a node takes on each of a stage's ranks. They share products and softmax, and repeat the rest."""
    op = node.op
    if isinstance(op, ops.Reindex):
        return 0
    if isinstance(op, ops.Repeat):
        return op.count * sum(cycles_of(inner, target, 1) for inner in op.body.nodes)
    if not isinstance(op, ops.MatMul):
        values = node.results if isinstance(op, ops.Gather) else (*node.operands, *node.results)
        elements = node.operands[-1].size if isinstance(op, ops.Update) else max(x.size for x in values)
        tiles = target.tiles * (ranks if isinstance(op, ops.Softmax) else 1)
        return OPERATION_CYCLES + ELEMENT_CYCLES * elements / tiles

    (left, right), (result,) = node.operands, node.results
    work = max(result.size * left.shape[-1], LEAST_ROWS * right.size)
    cycles = PRODUCT_CYCLES[DType.FP8 if op.scales else left.dtype] * work / (target.tiles * ranks)
    if ranks > 1 and matrix_of(node) and result.size <= left.size:  # a narrowing product ends a split pair
        cycles += min(all_reduce_cycles(target, ranks, result.size * result.dtype.bytes))
    return 2 * OPERATION_CYCLES + cycles


def all_reduce_cycles(target: Target, ranks: int, size: int) -> tuple[float, float]:
    """An all-reduce of `size` bytes in one phase, and in two."""
    return _phase_cycles(target, ranks, size), 2 * _phase_cycles(target, ranks, ceil_div(size, ranks))


def handing_on_cycles(target: Target, size: int) -> float:
    """A link phase from one stage to the next, with the move of its bytes on one of the two chips."""
    return link_cycles(target, even_link_load(target, 2, [(0, 1, size)])) + _move_cycles(target, size)


@lru_cache(maxsize=256)
def _phase_cycles(target: Target, ranks: int, size: int) -> float:
    """A phase in which every rank sends `size` bytes to every rank, with the moves before and after it."""
    messages = [(source, destination, size) for source in range(ranks) for destination in range(ranks)]
    load = even_link_load(target, ranks, messages)
    return link_cycles(target, load) + 2 * _move_cycles(target, ranks * size)


def _move_cycles(target: Target, size: int) -> float:
    return OPERATION_CYCLES + size / (target.tiles * target.exchange.width)
