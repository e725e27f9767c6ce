"""Write out loops, with a copy of the body for each iteration."""

from collections.abc import Container
from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.rewrite import Rewriter


def unroll(block: Block, bodies: Container[Block]) -> Block:
    """Write out the loops that have these bodies."""
    rewriter = Rewriter()
    for node in block.nodes:
        if not isinstance(node.op, ops.Repeat):
            rewriter.copy(node)
            continue
        loop = replace(node.op, body=unroll(node.op.body, bodies))
        if node.op.body in bodies:
            rewriter.substitute(node.results, _write_out(rewriter, node, loop))
        else:
            rewriter.copy(node, loop)
    return rewriter.finish(block)


def _write_out(rewriter: Rewriter, node: Node, loop: ops.Repeat) -> list[Value]:
    body, operands, origin = loop.body, rewriter.operands(node), node.origin
    carried, stacked = operands[: loop.carried], []
    for i in range(loop.count):
        others = [
            rewriter.reshape(rewriter.slice(x, 0, i, i + 1, origin), x.shape[1:], origin)
            if loop.is_sliced(n)
            else x
            for n, x in enumerate(operands)
        ]
        iteration = Rewriter()
        iteration.substitute(body.inputs, carried + others[loop.carried :])
        for inner in body.nodes:
            iteration.copy(inner)
        rewriter.nodes += iteration.nodes
        outputs = [iteration[output] for output in body.outputs]
        carried = outputs[: loop.carried]
        stacked.append([rewriter.reshape(x, (1, *x.shape), origin) for x in outputs[loop.carried :]])
    return carried + [rewriter.emit(ops.Concat(0), items, origin)[0] for items in zip(*stacked, strict=True)]
