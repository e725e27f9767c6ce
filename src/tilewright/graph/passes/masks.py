"""Find attention masks, whose fills of -1e9 or the least F32 mean "never" and are not used as numbers.

A *logit* is a value that reaches nothing but softmaxes, and those through simple arithmetic only. There
the least F16 hides an element as well as a lower number would, provided that the scores come from a
product, and that only one such fill reaches the softmax, unscaled. Any other softmax that a constant
beyond F16 reaches stays in F32, with the steps between the two.
"""

import math
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.arrays import distinct
from tilewright.graph import ops
from tilewright.graph.constants import make_constant, uniform
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.narrowing import pads_with_misfit
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import F16_MAX, LEAST_MASKED_SCALE, DType, too_large_for_f16

NEVER = -1e8
"""The highest fill that is taken for a mask. Even in F32 it swallows the scores that are added to it."""

_SIMPLE = ("add", "sub", "mul", "neg", "max", "min", "select")
_MIXED = math.nan
"""In place of a fill, for a value that may hold several numbers beyond F16."""


def logits_of(block: Block) -> set[Value]:
    logits: set[Value] = set()
    others = set(block.outputs)
    for node in reversed(block.nodes):
        op, passed = node.op, [False] * len(node.operands)
        if isinstance(op, ops.Repeat):
            inside = logits_of(op.body)
            passed = [i >= op.carried and x in inside for i, x in enumerate(op.body.inputs)]
        elif isinstance(op, ops.Softmax) or _tests_for_never(node):
            passed = [True] * len(node.operands)
        elif _is_simple(node):
            passed = [node.results[0] in logits and node.results[0] not in others] * len(node.operands)
        for operand, is_logit in zip(node.operands, passed, strict=True):
            (logits if is_logit and operand.dtype.is_float else others).add(operand)
    return logits - others


@in_loops_too
def mark_masking_sums(block: Block) -> Block:
    """Mark the sums and differences that give logits. They may stay at the least F16 and not warn."""
    logits = logits_of(block)
    nodes = [
        replace(node, op=replace(node.op, masks=True))
        if isinstance(node.op, ops.Map) and node.op.function in ("add", "sub") and node.results[0] in logits
        else node
        for node in block.nodes
    ]
    return replace(block, nodes=tuple(nodes))


def _is_simple(node: Node) -> bool:
    return isinstance(node.op, ops.Reindex | ops.Concat | ops.Cast) or (
        isinstance(node.op, ops.Map) and node.op.function in _SIMPLE
    )


def _tests_for_never(node: Node) -> bool:
    """Whether it compares with minus infinity, which clipping finite numbers does not disturb."""
    return node.op in (ops.Map("gt"), ops.Map("eq"), ops.Map("ne")) and uniform(node.operands[1]) == -np.inf


class Masks(NamedTuple):
    """The values between constants beyond F16 and the softmaxes that those reach, with their results."""

    plain: set[Value]  # those for which the least F16 will do
    wide: set[Value]  # those that need F32


def find_masks(flow: Dataflow, in_f32: Container[Node] = ()) -> Masks:
    """A softmax that shares a mask with one that needs F32 is given that mask in F32, so it needs F32 too.

    The softmaxes `in_f32` may have scores beyond F16, which the least F16 would not hide.
    """
    fills, wide = _Fills(flow), set[Value]()
    plain: list[set[Value]] = []
    for node in flow.nodes:
        if not isinstance(node.op, ops.Softmax) or (fill := fills.of(node.operands[0])) is None:
            continue
        reached = fills.reaching(node.operands[0]) | set(node.results)
        hides = fill <= NEVER and node.op.scale >= LEAST_MASKED_SCALE and node.operands[0] in fills.scores
        if hides and node not in in_f32:
            plain.append(reached)
        else:
            wide |= reached
    while sharing := [values for values in plain if not wide.isdisjoint(values)]:
        plain = [values for values in plain if wide.isdisjoint(values)]
        wide = wide.union(*sharing)
    return Masks(set().union(*plain), wide)


class _Fills:
    """Follows constants beyond F16 forwards, through simple arithmetic."""

    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.scores: set[Value] = set()  # what comes from a product
        self._whole: set[Value] = set()  # what comes from integers or booleans, such as 1 - mask
        self._fills: dict[Value, float | None] = {}
        for node in flow.nodes:
            if not node.results:
                continue
            result, floats = node.results[0], [x for x in node.operands if x.dtype.is_float]
            if isinstance(node.op, ops.MatMul):
                self.scores.add(result)
            elif node.op == ops.Map("div") and floats and floats[0] in self.scores:
                if self.of(floats[0]) is None and floats[1].data is not None:
                    self.scores.add(result)
            elif _is_simple(node) and result.dtype.is_float:
                self._fills[result] = self._fill_of_result(node)
                if not self.scores.isdisjoint(floats):
                    self.scores.add(result)
                if all(map(self._is_whole, floats)):
                    self._whole.add(result)

    def of(self, x: Value) -> float | None:
        """The one number beyond F16 that elements of `x` may be near; `_MIXED`; or None if there is none."""
        if x in self.flow.outer:
            return self.of(self.flow.outer[x])
        if x not in self._fills and x.data is not None:
            large = too_large_for_f16(distinct(x.data)) if x.dtype.is_float else np.zeros(0)
            self._fills[x] = _the_only([float(large.min()), float(large.max())] if large.size else [])
        return self._fills.get(x)

    def reaching(self, x: Value) -> set[Value]:
        """The values through which fills come to `x`, from the constants on."""
        flow, found, waiting = self.flow, set(), [x]
        while waiting:
            x = waiting.pop()
            if x not in found and self.of(x) is not None:
                found.add(x)
                waiting += flow.producers[x].operands if x in flow.producers else [flow.outer.get(x, x)]
        return found

    def _is_whole(self, x: Value) -> bool:
        return self.flow.outer.get(x, x) in self._whole or uniform(x) in (-1, 0, 1)

    def _switches_a_constant(self, x: Value, y: Value) -> bool:
        """Whether their product is one like (1 - mask) × -1e9."""
        return any(a in self._whole and b.data is not None for a, b in ((x, y), (y, x)))

    def _fill_of_result(self, node: Node) -> float | None:
        if pads_with_misfit(node):
            return _MIXED
        function = node.op.function if isinstance(node.op, ops.Map) else ""
        fills = [self.of(x) for x in node.operands]
        if function in ("sub", "neg") and fills[-1] is not None:
            fills[-1] = -fills[-1]
        present = [fill for fill in fills if fill is not None]
        if function in ("add", "sub") and len(present) > 1:
            return _MIXED
        if function == "mul" and present and not self._switches_a_constant(*node.operands):
            return _MIXED
        return _the_only(present)


def _the_only(fills: list[float]) -> float | None:
    if not fills:
        return None
    return fills[0] if all(fill == fills[0] for fill in fills) else _MIXED


def mask_inputs(block: Block, logits: set[Value]) -> list[Value]:
    """The F32 inputs that are logits, in a model whose scores are products."""
    attends = any(isinstance(node.op, ops.MatMul) and node.results[0] in logits for node in block.nodes)
    loops = any(node.op.blocks and logits.intersection(node.operands) for node in block.nodes)
    return [x for x in block.inputs if x in logits and x.dtype is DType.F32] if attends or loops else []


def narrowed_on_chip(rewriter: Rewriter, mask: Value) -> Value:
    """An F32 input in F16, with the least F16 for each finite fill. Other numbers warn if they clip."""

    def apply(function: str, *operands: Value | float) -> Value:
        values = [
            x if isinstance(x, Value) else make_constant(np.broadcast_to(x, mask.shape), "", DType.F32)
            for x in operands
        ]
        return rewriter.emit(ops.Map(function), values, Origin(mask.name))[0]

    is_fill = apply("and", apply("le", mask, NEVER), apply("gt", mask, -np.inf))
    bounded = apply("select", is_fill, -F16_MAX, mask)
    return rewriter.emit(ops.Cast(DType.F16), [bounded], Origin(mask.name))[0]


def clipped_to_f16(mask: Value) -> Value:
    """A constant with its finite values clipped."""
    assert mask.data is not None
    data = distinct(mask.data)
    clipped = np.where(np.isfinite(data), data.clip(-F16_MAX, F16_MAX), data)
    return replace(mask, data=np.broadcast_to(clipped, mask.shape))
