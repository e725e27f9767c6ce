"""Fold constants, compose views, share equal nodes, and drop those that change nothing or are unused."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import fold, uniform
from tilewright.graph.ir import Block, Op, Origin, Value
from tilewright.graph.packed import Expand
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.layout import View
from tilewright.numerics import DType

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "max": -math.inf, "min": math.inf, "or": 0, "xor": 0}
"""The second operands that change nothing. Except in `sub` and `div`, they may also come first."""


@in_loops_too
def simplify(block: Block) -> Block:
    graph = _Simplifier()
    for node in block.nodes:
        graph.keeps_zeros = node.op == ops.Map("add") and _feels_sign_of_zero(block, node.results[0])
        graph.copy(node)
    return graph.finish(block)


def _feels_sign_of_zero(block: Block, x: Value) -> bool:
    """Whether a user of `x` tells -0 from 0, as 1 / x does. Adding 0 turns the one into the other."""
    return x.dtype.is_float and any(
        user.op in (ops.Map("atan2"), ops.Map("rsqrt"))
        or (user.op == ops.Map("div") and user.operands[1] is x)
        for user in filter(None, block.users[x])
    )


class _Simplifier(Peephole):
    def __init__(self) -> None:
        super().__init__()
        self.keeps_zeros = False  # whether the node that is being copied must add even a 0
        self._made: dict[tuple[object, ...], tuple[Value, ...]] = {}

    def emit(self, op: Op, operands: Sequence[Value], origin: Origin) -> tuple[Value, ...]:
        if isinstance(op, ops.Repeat):
            op, operands = without_unused_operands(op, operands)
        if op.has_effects:
            return super().emit(op, operands, origin)
        if isinstance(op, ops.Reindex):
            source, view = self._viewing(operands[0])
            if view.composes_with(op.view):
                op, operands = replace(op, view=view.then(op.view)), [source]
        is_packed = isinstance(op, Expand)  # which is there so that its result is not stored
        if not is_packed and all(operand.data is not None for operand in operands):
            return fold(op, operands)
        simpler = None if self.keeps_zeros else _unchanged(op, operands)
        simpler = (
            simpler or self._before_spreading(op, operands, origin) or self._rejoined(op, operands, origin)
        )
        if simpler:
            return (simpler,)
        key = op, *(x if uniform(x) is None else (x.type, repr(uniform(x))) for x in operands)
        if key not in self._made:
            self._made[key] = super().emit(op, operands, origin)
        return self._made[key]

    def _viewing(self, value: Value) -> tuple[Value, View]:
        """The value that this one is a view of, and the view."""
        maker = self.producers.get(value)
        if maker and isinstance(maker.op, ops.Reindex):
            return maker.operands[0], maker.op.view
        return value, View.identity(value.size)

    def _before_spreading(self, op: Op, operands: Sequence[Value], origin: Origin) -> Value | None:
        """A function of broadcasts that are all alike is a broadcast of the function, which is less work."""
        if not isinstance(op, ops.Map | ops.Cast) or any(
            x.data is not None and uniform(x) is None for x in operands
        ):
            return None
        (source, view), *others = (self._viewing(x) for x in operands if x.data is None)
        if view.fills or view.size <= view.source_size or any(other != view for _, other in others):
            return None
        small = [
            self.reshaped(self._viewing(x)[0], source.shape, origin)
            if x.data is None
            else replace(x, shape=source.shape, data=np.broadcast_to(x.data.flat[0], source.shape))
            for x in operands
        ]
        return self.apply(ops.Reindex(view, operands[0].shape), self.emit(op, small, origin), origin)

    def _rejoined(self, op: Op, operands: Sequence[Value], origin: Origin) -> Value | None:
        """Evenly spaced parts of one value, joined along the first axis, are a view of it."""
        if op != ops.Concat(0) or len(operands) < 2:
            return None
        parts = [self._viewing(x) for x in operands]
        if not (view := evenly_spaced(parts)):
            return None
        (result,) = op.infer(*(x.type for x in operands))
        return self.apply(ops.Reindex(view, result.shape), [parts[0][0]], origin)


def evenly_spaced(parts: Sequence[tuple[Value, View]]) -> View | None:
    """The view that stacks two or more views of one value, if they differ only by a fixed step."""
    sources, views = zip(*parts, strict=True)
    if len(set(sources)) > 1 or any(len(view.stages) > 1 or view.fills for view in views):
        return None
    (first,), step = views[0].stages, views[1].stages[0].offset - views[0].stages[0].offset
    if any(view.stages[0] != first._replace(offset=first.offset + i * step) for i, view in enumerate(views)):
        return None
    sizes, strides = [d.size for d in first.digits], [d.stride for d in first.digits]
    return View.strided([len(views), *sizes], [step, *strides], first.offset, sources[0].size)


def _unchanged(op: Op, operands: Sequence[Value]) -> Value | None:
    """The operand that an operation merely hands on, if it does."""
    first, last = operands[0], operands[-1]
    if isinstance(op, ops.Reindex):
        return first if op.view.is_identity and op.shape == first.shape else None
    if isinstance(op, ops.Cast):
        return first if op.dtype is first.dtype else None
    if op == ops.Map("select") and (condition := uniform(first)) is not None:
        return operands[1] if condition else last
    if isinstance(op, ops.Map) and len(operands) == 2:
        neutral = (_NEUTRAL | {"and": 1 if first.dtype is DType.BOOL else -1}).get(op.function, math.nan)
        if uniform(last) == neutral:
            return first
        if uniform(first) == neutral and op.function not in ("sub", "div"):
            return last
    return None


def without_unused_operands(op: ops.Repeat, operands: Sequence[Value]) -> tuple[ops.Repeat, list[Value]]:
    kept = [i for i, value in enumerate(op.body.inputs) if i < op.carried or op.body.users[value]]
    body = replace(op.body, inputs=tuple(op.body.inputs[i] for i in kept))
    return replace(op, body=body, sliced=sum(map(op.is_sliced, kept))), [operands[i] for i in kept]
