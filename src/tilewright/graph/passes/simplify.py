"""Fold constants, compose views, share equal nodes and drop unused ones."""

from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Block, Op, Value
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.layout import View


@in_loops_too
def simplify(block: Block) -> Block:
    rewriter = Rewriter()
    made: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}
    views: dict[Value, tuple[Value, View]] = {}
    for node in block.nodes:
        op, operands = node.op, rewriter.operands(node)
        if isinstance(op, ops.Repeat):
            op, operands = _without_unused_operands(op, operands)
        if isinstance(op, ops.Reindex) and operands[0] in views:
            source, view = views[operands[0]]
            if view.composes_with(op.view):
                op, operands = replace(op, view=view.then(op.view)), [source]

        if _changes_nothing(op, operands):
            results = tuple(operands)
        elif all(operand.data is not None for operand in operands):
            results = fold(op, operands)
        elif (key := (op, tuple(operands))) in made:
            results = made[key]
        else:
            results = made[key] = rewriter.emit(op, operands, node.origin)
            if isinstance(op, ops.Reindex):
                views[results[0]] = operands[0], op.view
        rewriter.substitute(node.results, results)
    return rewriter.finish(block)


def _changes_nothing(op: Op, operands: list[Value]) -> bool:
    if isinstance(op, ops.Reindex):
        return op.view.is_identity and op.shape == operands[0].shape
    return isinstance(op, ops.Cast) and op.dtype is operands[0].dtype


def _without_unused_operands(op: ops.Repeat, operands: list[Value]) -> tuple[ops.Repeat, list[Value]]:
    kept = [i for i, value in enumerate(op.body.inputs) if i < op.carried or op.body.users[value]]
    body = replace(op.body, inputs=tuple(op.body.inputs[i] for i in kept))
    return replace(op, body=body, sliced=sum(map(op.is_sliced, kept))), [operands[i] for i in kept]
