"""Write rows that go to consecutive positions as one window, which a tile copies in one piece.

    update(table, start + [0, 1, 2], three rows)      ->      update(table, [start], a window of three rows)

This is how a model writes a prompt's keys and values into its cache.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.constants import values_of
from tilewright.graph.ir import Block, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType


@in_loops_too
def join_windows(block: Block) -> Block:
    if not any(isinstance(node.op, ops.Update) for node in block.nodes):
        return block
    graph, offsets = Rewriter(), _Offsets(block)
    for node in block.nodes:
        if not (isinstance(node.op, ops.Update) and _follow_each_other(offsets, *node.operands[1:])):
            graph.copy(node)
            continue
        table, positions, windows = graph.operands(node)
        count, rows, width = windows.shape
        first = graph.slice(positions, 0, 0, 1, node.origin)
        whole = graph.reshape(windows, (1, count * rows, width), node.origin)
        graph.substitute(node.results, graph.emit(node.op, [table, first, whole], node.origin))
    return graph.finish(block)


class _Offsets:
    """Finds the integer values that are one run-time number plus constant offsets, like start + [0, 1, 2].

    A single number is itself plus 0. Views and sums of such values are again such values.
    """

    def __init__(self, block: Block) -> None:
        self._known: dict[Value, Array] = {}
        for node in block.nodes:
            is_view = isinstance(node.op, ops.Reindex) and not node.op.view.fills
            if (is_view or node.op == ops.Map("add")) and node.results[0].dtype is DType.I32:
                operands = [found for x in node.operands if (found := self.of(x)) is not None]
                if len(operands) == len(node.operands):
                    self._known[node.results[0]] = node.op.evaluate(*operands)[0]

    def of(self, x: Value) -> Array | None:
        """The constant offsets of `x`, or None if it is not known to have that form."""
        if x.data is not None:
            return values_of(x)
        return np.zeros(x.shape, np.int32) if x.size == 1 else self._known.get(x)


def _follow_each_other(offsets: _Offsets, positions: Value, windows: Value) -> bool:
    """Whether there are several windows, and each begins where the one before it ends."""
    found = offsets.of(positions) if positions.size > 1 else None
    return found is not None and bool((np.diff(found.astype(np.int64)) == windows.shape[1]).all())
