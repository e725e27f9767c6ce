"""Give operations their precision layer by layer. A loop is split where its layers differ in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.rewrite import Rewriter

Runs = Mapping[Node, Sequence[ops.MatMul]]
"""For some products, what each is in each iteration of its innermost loop, with one scale for an operand."""


def with_products(block: Block, runs: Runs) -> Block:
    in_fp8 = {node: [bool(op.scales) for op in each] for node, each in runs.items()}
    return split_loops(block, in_fp8, runs)


def split_loops(block: Block, flags: Mapping[Node, Sequence[bool]], runs: Runs | None = None) -> Block:
    """Split each loop wherever the flag of one of its nodes changes from one iteration to the next."""
    return _for_iterations(Rewriter(), block, flags, runs or {}, slice(1))


def _for_iterations(
    rewriter: Rewriter, block: Block, flags: Mapping[Node, Sequence[bool]], runs: Runs, iterations: slice
) -> Block:
    for node in block.nodes:
        if isinstance(node.op, ops.Repeat):
            rewriter.substitute(node.results, _in_parts(rewriter, node, node.op, flags, runs))
        else:
            rewriter.copy(node, joined_product(runs[node][iterations]) if node in runs else None)
    return rewriter.finish(block)


def _in_parts(
    rewriter: Rewriter, node: Node, loop: ops.Repeat, flags: Mapping[Node, Sequence[bool]], runs: Runs
) -> list[Value]:
    own = [flags[x] for x in loop.body.nodes if x in flags]
    cuts = [i for i in range(1, loop.count) if any(x[i] != x[i - 1] for x in own)]
    operands, stacks = rewriter.operands(node), []
    carried = operands[: loop.carried]
    for start, stop in pairwise([0, *cuts, loop.count]):
        inner = Rewriter()
        inner.substitute(loop.body.inputs, [replace(x) for x in loop.body.inputs])  # each part has its own
        body = _for_iterations(inner, loop.body, flags, runs, slice(start, stop))
        others = [
            _items(rewriter, node, x, start, stop) if cuts and loop.is_sliced(i) else x
            for i, x in enumerate(operands)
        ]
        part = replace(loop, body=body, count=stop - start, first=loop.first + start)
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


def joined_product(iterations: Sequence[ops.MatMul]) -> ops.MatMul:
    """One product for them all, with a scale for each iteration unless they agree."""
    pairs = [op.scales for op in iterations if op.scales]
    if not pairs:
        return iterations[0]
    left, right = (tuple(pair[side][0] for pair in pairs) for side in range(2))
    return replace(iterations[0], scales=(_shortest(left), _shortest(right)))


def _shortest(scale: ops.Scale) -> ops.Scale:
    return scale if len(set(scale)) > 1 else scale[:1]
