"""Rewriting blocks within loops, for passes that give an operation in a loop's body a new constant.

A constant that differs from iteration to iteration is a stack, with a leading axis for each loop that slices
it. It must enter each of the loops on its way as a new operand. Unused operands are dropped.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from tilewright.graph import ops
from tilewright.graph.ir import Node, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.graph.passes.simplify import without_unused_operands
from tilewright.layout.view import Shape


@dataclass(frozen=True)
class Stack:
    """The constant that a value is an item of. It has a leading axis for each loop that slices it."""

    constant: Value
    levels: tuple[int, ...]  # the depths of those loops; the outermost is 0

    @property
    def item_shape(self) -> Shape:
        return self.constant.shape[len(self.levels) :]

    def view_of_each(self, op: ops.Reindex) -> ops.Reindex:
        """The view of the whole constant that applies `op` to each of its items."""
        counts = self.constant.shape[: len(self.levels)]
        return ops.Reindex(op.view.for_each(math.prod(counts)), (*counts, *op.shape))


AnyStack = TypeVar("AnyStack", bound=Stack)


def stacks_in_body(
    node: Node, loop: ops.Repeat, stacks: Mapping[Value, AnyStack], level: int
) -> dict[Value, AnyStack]:
    """The stacks of those inputs of a loop's body that come from constants. `level` is the loop's depth."""
    found = {}
    for i, (inner, outer) in enumerate(zip(loop.body.inputs, node.operands, strict=True)):
        if i >= loop.carried and outer in stacks:
            stack = stacks[outer]
            found[inner] = replace(stack, levels=(*stack.levels, level)) if loop.is_sliced(i) else stack
    return found


class Scope(Rewriter):
    """A block that is being built. If it is a loop's body, each input has an operand in the parent."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        super().__init__()
        self.parent = parent
        # That of the loop whose body this is. The outermost loop's is 0.
        self.level: int = parent.level + 1 if parent else -1
        self.carried: dict[Value, Value] = {}
        self._sliced: dict[Value, Value] = {}
        self._invariant: dict[Value, Value] = {}

    def body_of(self, node: Node, loop: ops.Repeat) -> "Scope":
        """The scope in which to rewrite a loop of this block. It starts with the loop's own inputs."""
        inside = Scope(self)
        for i, (inner, outer) in enumerate(zip(loop.body.inputs, self.operands(node), strict=True)):
            if i < loop.carried:
                inside.carried[inner] = outer
            else:
                (inside._sliced if loop.is_sliced(i) else inside._invariant)[inner] = outer
        return inside

    def take(self, outer: Value, is_sliced: bool) -> Value:
        """A new input of this body, for a value of its parent."""
        inner = Value(outer.shape[1:] if is_sliced else outer.shape, outer.dtype, outer.name)
        (self._sliced if is_sliced else self._invariant)[inner] = outer
        return inner

    def item_of(self, constant: Value, levels: tuple[int, ...]) -> Value:
        """What this block sees of a constant that the loops at `levels` slice."""
        if not self.parent or not levels or self.level < levels[0]:
            return constant
        return self.take(self.parent.item_of(constant, levels), self.level in levels)

    def close(self, loop: ops.Repeat, origin: Origin) -> tuple[Value, ...]:
        """Add a loop to the parent, with this scope's inputs in place of its own."""
        assert self.parent
        operands = self.carried | self._sliced | self._invariant
        body = replace(loop.body, inputs=tuple(operands))
        loop = replace(loop, body=body, carried=len(self.carried), sliced=len(self._sliced), in_place=())
        return self.parent.emit(*without_unused_operands(loop, list(operands.values())), origin)
