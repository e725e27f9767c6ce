"""Evaluate a block a node at a time, for whoever wants to see, or to replace, the values on the way."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value


class Step(NamedTuple):
    """One run of a node. What is in `results` when the next step is asked for is what later nodes use."""

    node: Node
    iterations: tuple[int, ...]  # of the loops around it, the outermost first
    operands: list[Array]
    results: list[Array]
    entries: Sequence[list[Array]] = ()  # of a loop: its body's inputs in each iteration

    @property
    def iteration(self) -> int | None:
        """That of the innermost loop, or None outside loops."""
        return self.iterations[-1] if self.iterations else None


def steps(
    block: Block, inputs: Sequence[Array], iterations: tuple[int, ...] = ()
) -> Generator[Step, None, list[Array]]:
    """As `Block.evaluate`, whose outputs it returns. A loop's own step follows those of its body."""
    known = dict(zip(block.inputs, inputs, strict=True))

    def read(value: Value) -> Array:
        return np.asarray(known[value] if value.data is None else value.data, value.dtype.wide)

    for node in block.nodes:
        operands = list(map(read, node.operands))
        if isinstance(node.op, ops.Repeat):
            step = Step(node, iterations, operands, *(yield from _iterations(node.op, operands, iterations)))
        else:
            with np.errstate(all="ignore"):
                step = Step(node, iterations, operands, node.op.evaluate(*operands))
        yield step
        known.update(zip(node.results, step.results, strict=True))
        for operand in node.operands:
            if block.users[operand][-1] is node:
                known.pop(operand, None)
    return list(map(read, block.outputs))


def _iterations(
    loop: ops.Repeat, operands: list[Array], outer: tuple[int, ...]
) -> Generator[Step, None, tuple[list[Array], list[list[Array]]]]:
    carried, entries, stacks = operands[: loop.carried], [], []
    for iteration in range(loop.count):
        items = [x[iteration] if loop.is_sliced(i) else x for i, x in enumerate(operands)]
        entries.append([*carried, *items[loop.carried :]])
        outputs = yield from steps(loop.body, entries[-1], (*outer, iteration))
        carried = outputs[: loop.carried]
        stacks.append(outputs[loop.carried :])
    return carried + [np.stack(items) for items in zip(*stacks, strict=True)], entries
