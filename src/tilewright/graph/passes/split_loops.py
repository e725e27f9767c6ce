"""Give products their precision layer by layer. A loop whose layers differ in it is split where they do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.rewrite import Rewriter

Runs = Mapping[Node, Sequence[ops.MatMul]]
"""For some products, what each is in each iteration of its innermost loop, with one scale for an operand."""


def with_products(block: Block, runs: Runs) -> Block:
    rewriter = Rewriter()
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            rewriter.substitute(node.results, _in_parts(rewriter, node, node.op, runs))
        else:
            rewriter.copy(node, runs[node][0] if node in runs else None)
    return rewriter.finish(block)


def _in_parts(rewriter: Rewriter, node: Node, loop: ops.Repeat, runs: Runs) -> list[Value]:
    own = [runs[x] for x in loop.body.nodes if x in runs]
    cuts = [i for i in range(1, loop.count) if any(bool(x[i].scales) != bool(x[i - 1].scales) for x in own)]
    operands, stacks = rewriter.operands(node), []
    carried = operands[: loop.carried]
    for start, stop in pairwise([0, *cuts, loop.count]):
        body = Rewriter()
        body.substitute(
            loop.body.inputs, [replace(x) for x in loop.body.inputs]
        )  # each part's values are its own
        for inner in loop.body.nodes:
            if isinstance(inner.op, ops.Repeat):
                body.substitute(inner.results, _in_parts(body, inner, inner.op, runs))
            else:
                body.copy(inner, _joined(runs[inner][start:stop]) if inner in runs else None)
        others = [
            _items(rewriter, node, x, start, stop) if cuts and loop.is_sliced(i) else x
            for i, x in enumerate(operands)
        ]
        part = replace(loop, body=body.finish(loop.body), count=stop - start, first=start)
        results = list(rewriter.emit(part, carried + others[loop.carried :], node.origin))
        carried = results[: loop.carried]
        stacks.append(results[loop.carried :])
    return carried + [
        rewriter.emit(ops.Concat(0), parts, node.origin)[0] if cuts else parts[0]
        for parts in zip(*stacks, strict=True)
    ]


def _items(rewriter: Rewriter, node: Node, stack: Value, start: int, stop: int) -> Value:
    if stack.data is None:
        return rewriter.slice(stack, 0, start, stop, node.origin)
    return replace(stack, shape=(stop - start, *stack.shape[1:]), data=stack.data[start:stop])


def _joined(iterations: Sequence[ops.MatMul]) -> ops.MatMul:
    """One product for them all, with a scale for each iteration unless they agree."""
    pairs = [op.scales for op in iterations if op.scales]
    if not pairs:
        return iterations[0]
    left, right = (tuple(pair[side][0] for pair in pairs) for side in range(2))
    return replace(iterations[0], scales=(_shortest(left), _shortest(right)))


def _shortest(scale: ops.Scale) -> ops.Scale:
    return scale if len(set(scale)) > 1 else scale[:1]
