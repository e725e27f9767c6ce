"""What passes share: building a new block from an old one, and reasoning about constants."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.constants import fold
from tilewright.graph.ir import Block, Node, Op, Origin, Value
from tilewright.layout import View
from tilewright.layout.view import strides_of
from tilewright.numerics import DType

Pass = Callable[[Block], Block]


class Rewriter:
    """Collects new nodes, and remembers which new value stands for each old one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._standing_for: dict[Value, Value] = {}

    def __getitem__(self, old: Value) -> Value:
        return self._standing_for.get(old, old)

    def __contains__(self, old: Value) -> bool:
        return old in self._standing_for

    def operands(self, node: Node) -> list[Value]:
        return [self[operand] for operand in node.operands]

    def substitute(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self._standing_for.update(zip(old, new, strict=True))

    def emit(self, op: Op, operands: Sequence[Value], origin: Origin) -> tuple[Value, ...]:
        self.nodes.append(Node.make(op, operands, origin))
        return self.nodes[-1].results

    def copy(self, node: Node, op: Op | None = None) -> None:
        self.substitute(node.results, self.emit(op or node.op, self.operands(node), node.origin))

    def slice(self, x: Value, axis: int, start: int, stop: int, origin: Origin) -> Value:
        shape, strides = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :]), strides_of(x.shape)
        view = View.strided(shape, strides, start * strides[axis], x.size)
        return self.emit(ops.Reindex(view, shape), [x], origin)[0]

    def reshape(self, x: Value, shape: tuple[int, ...], origin: Origin) -> Value:
        return self.emit(ops.Reindex(View.identity(math.prod(shape)), shape), [x], origin)[0]

    def cast(self, x: Value, dtype: DType, origin: Origin) -> Value:
        return x if x.dtype is dtype else self.emit(ops.Cast(dtype), [x], origin)[0]

    def finish(self, old: Block) -> Block:
        """The new block, without the nodes that no output and no effect depends on."""
        outputs = tuple(self[output] for output in old.outputs)
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.results) or node.op.has_effects:
                needed.update(node.operands)
                kept.append(node)
        return Block(tuple(self[value] for value in old.inputs), tuple(reversed(kept)), outputs, old.state)


class Peephole(Rewriter):
    """A Rewriter that can look back at what it has made."""

    def __init__(self) -> None:
        super().__init__()
        self.producers: dict[Value, Node] = {}
        self._ages: dict[Value, int] = {}

    def emit(self, op: Op, operands: Sequence[Value], origin: Origin) -> tuple[Value, ...]:
        for result in (results := super().emit(op, operands, origin)):
            self.producers[result], self._ages[result] = self.nodes[-1], len(self.nodes)
        return results

    def age(self, value: Value) -> int:
        """Greater for a value that is made later."""
        return self._ages.get(value, 0)

    def apply(self, op: Op, operands: Sequence[Value], origin: Origin) -> Value:
        """`emit` for one result, which computes with constants at once."""
        constant = all(x.data is not None for x in operands)
        return (fold(op, operands) if constant else self.emit(op, operands, origin))[0]

    def reshaped(self, x: Value, shape: tuple[int, ...], origin: Origin) -> Value:
        return x if x.shape == shape else self.reshape(x, shape, origin)

    @staticmethod
    def both_ways(node: Node | None, op: Op) -> list[tuple[Value, ...]]:
        """A node's two operands in either order, if it does `op`."""
        return [node.operands, node.operands[::-1]] if node and node.op == op else []


def in_loops_too(local: Pass) -> Pass:
    """Make a pass over one block run on the bodies of its loops first."""

    @wraps(local)
    def everywhere(block: Block) -> Block:
        nodes = [
            replace(node, op=replace(node.op, body=everywhere(node.op.body)))
            if isinstance(node.op, ops.Repeat)
            else node
            for node in block.nodes
        ]
        return local(replace(block, nodes=tuple(nodes)))

    return everywhere


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    """`np.concatenate` that stays broadcast along the other axes where all the arrays are."""
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    varies = [a == axis or any(array.strides[a] for array in arrays) for a in range(len(shape))]
    index = tuple(slice(None) if flag else slice(1) for flag in varies)
    return np.broadcast_to(np.concatenate([array[index] for array in arrays], axis), shape)
