"""Write out the loops of layers, so that a cut may fall between any two operations.

Each chip's share is rolled into a loop again afterwards. A loop that has no weights of its own for each
iteration, such as a recurrence over time, stays one operation. The exception is a layer that is applied
several times, as in ALBERT, and whose weights are too many for a chip.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import accumulate

from tilewright.graph import Block, Node, Op, Origin, Value, ops
from tilewright.graph.constants import fold
from tilewright.graph.passes.rewrite import Peephole, Rewriter
from tilewright.graph.passes.simplify import simplify
from tilewright.layout import View
from tilewright.partition.weights import constant_bytes

MOST_WRITTEN_OUT = 20_000
"""Operations. A loop that would give more stays a loop."""


def write_out_layers(block: Block, oversized: Container[Node]) -> Block:
    """The `oversized` loops are written out too, although they are not loops of layers."""
    graph = _Writer()
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat) and node in oversized:
            graph.substitute(node.results, graph.write_out(node.op, graph.operands(node), node.origin))
        else:
            graph.copy(node)
    return simplify(graph.finish(block))


def oversized_loops(blocks: Sequence[Block], room: int, packed_bytes: float | None) -> set[Node]:
    """The loops that apply one layer several times, if its weights take more than `room` bytes."""
    return {
        node
        for block in blocks
        for node in block.nodes
        if isinstance(node.op, ops.Repeat)
        and not _is_loop_of_layers(node.op, node.operands)
        and not _is_over_a_sequence(node.op, node.operands)
        and _is_short(node.op)
        and constant_bytes(node, packed_bytes) > room
    }


def _is_over_a_sequence(loop: ops.Repeat, operands: Sequence[Value]) -> bool:
    return any(loop.is_sliced(i) and x.data is None for i, x in enumerate(operands))


def _is_short(loop: ops.Repeat) -> bool:
    return loop.count * len(loop.body.nodes) <= MOST_WRITTEN_OUT


def _is_loop_of_layers(loop: ops.Repeat, operands: Sequence[Value]) -> bool:
    stacks = [x for i, x in enumerate(operands) if loop.is_sliced(i)]
    has_matrices = any(x.data is not None and x.dtype.is_float and len(x.shape) > 2 for x in stacks)
    return has_matrices and _is_short(loop)


class _Writer(Peephole):
    """It also looks through the joins that stacked the layers' operands, so that no stack is left."""

    def emit(self, op: Op, operands: Sequence[Value], origin: Origin) -> tuple[Value, ...]:
        if isinstance(op, ops.Repeat) and _is_loop_of_layers(op, operands):
            return self.write_out(op, operands, origin)
        if isinstance(op, ops.Reindex):
            (source,) = operands
            if source.data is not None:
                return fold(op, operands)
            if (maker := self.producers.get(source)) and (behind := _view_behind(op.view, maker)):
                return self.emit(replace(op, view=behind[1]), [behind[0]], origin)
        return super().emit(op, operands, origin)

    def write_out(self, loop: ops.Repeat, operands: Sequence[Value], origin: Origin) -> tuple[Value, ...]:
        carried, stacked = list(operands[: loop.carried]), []
        for iteration in range(loop.count):
            layer = loop.first + iteration
            here = Origin(origin.name.replace("*", str(layer)), origin.source)
            others = [
                self._item(x, iteration, layer, here) if loop.is_sliced(i) else x
                for i, x in enumerate(operands)
            ]
            names = Rewriter()
            names.substitute(loop.body.inputs, carried + others[loop.carried :])
            for node in loop.body.nodes:
                named = Origin(node.origin.name_in(layer), node.origin.source)
                op = _in_iteration(node.op, iteration)
                names.substitute(node.results, self.emit(op, names.operands(node), named))
            outputs = [names[output] for output in loop.body.outputs]
            carried = outputs[: loop.carried]
            stacked.append([self.reshape(x, (1, *x.shape), here) for x in outputs[loop.carried :]])
        stacks = [self.emit(ops.Concat(0), items, origin)[0] for items in zip(*stacked, strict=True)]
        return (*carried, *stacks)

    def _item(self, stack: Value, iteration: int, layer: int, origin: Origin) -> Value:
        size = stack.size // stack.shape[0]
        view = View.strided([size], [1], iteration * size, stack.size)
        (item,) = self.emit(ops.Reindex(view, stack.shape[1:]), [stack], origin)
        return item if item.data is None else replace(item, name=item.name.replace("*", str(layer)))


def _in_iteration(op: Op, iteration: int) -> Op:
    """A product in a loop may have other FP8 scales in each iteration."""
    if not (isinstance(op, ops.MatMul) and op.scales):
        return op
    left, right = (scale[iteration % len(scale)] for scale in op.scales)
    return replace(op, scales=((left,), (right,)))


def _view_behind(view: View, maker: Node) -> tuple[Value, View] | None:
    """A view of a node's result as a view of one of its operands, if it is one."""
    if isinstance(maker.op, ops.Reindex) and maker.op.view.composes_with(view):
        return maker.operands[0], maker.op.view.then(view)
    if maker.op != ops.Concat(0) or view.fills or len(view.stages) > 1:
        return None
    (stage,) = view.stages
    reaches = [digit.stride * (digit.size - 1) for digit in stage.digits]
    low = stage.offset + sum(reach for reach in reaches if reach < 0)
    high = stage.offset + sum(reach for reach in reaches if reach > 0)
    for part, end in zip(maker.operands, accumulate(x.size for x in maker.operands), strict=True):
        start = end - part.size
        if start <= low and high < end:
            return part, View((stage._replace(offset=stage.offset - start),), part.size)
    return None
