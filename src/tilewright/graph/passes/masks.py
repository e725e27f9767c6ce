"""Finding attention masks, whose fills of -1e9 or the least F32 are meant as "never", not as numbers.

A *logit* is a value that reaches nothing but softmaxes, and those through simple arithmetic only.
There the least F16 hides an element as well as any lower number would.
"""

from dataclasses import replace

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import distinct, make_constant, uniform
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.numerics import F16_MAX, DType

_SIMPLE = {ops.Map(name) for name in ("add", "sub", "mul", "neg", "max", "min", "select")}


def logits_of(block: Block) -> set[Value]:
    logits: set[Value] = set()
    spoilt = set(block.outputs)
    for node in reversed(block.nodes):
        op, passed = node.op, [False] * len(node.operands)
        if isinstance(op, ops.Repeat):
            inside = logits_of(op.body)
            passed = [i >= op.carried and x in inside for i, x in enumerate(op.body.inputs)]
        elif isinstance(op, ops.Softmax) or _tests_for_never(node):
            passed = [True] * len(node.operands)
        elif isinstance(op, ops.Reindex | ops.Concat | ops.Cast) or op in _SIMPLE:
            passed = [node.results[0] in logits and node.results[0] not in spoilt] * len(node.operands)
        for operand, is_logit in zip(node.operands, passed, strict=True):
            (logits if is_logit and operand.dtype.is_float else spoilt).add(operand)
    return logits - spoilt


def _tests_for_never(node: Node) -> bool:
    """Whether it compares with minus infinity, which clipping finite numbers does not disturb."""
    return node.op in (ops.Map("gt"), ops.Map("eq")) and uniform(node.operands[1]) == -np.inf


def mask_inputs(block: Block, logits: set[Value]) -> list[Value]:
    """The F32 inputs that are logits, in a model whose scores are products."""
    attends = any(isinstance(node.op, ops.MatMul) and node.results[0] in logits for node in block.nodes)
    loops = any(node.op.blocks and logits.intersection(node.operands) for node in block.nodes)
    return [x for x in block.inputs if x in logits and x.dtype is DType.F32] if attends or loops else []


def narrowed_on_chip(rewriter: Rewriter, mask: Value) -> Value:
    """`within_f16` for an F32 input. Minus infinity stays, and other low numbers are raised."""

    def apply(function: str, *operands: Value) -> Value:
        return rewriter.emit(ops.Map(function), operands, Origin(mask.name))[0]

    never, least = (make_constant(np.broadcast_to(x, mask.shape), "", DType.F32) for x in (-np.inf, -F16_MAX))
    bounded = apply("select", apply("gt", mask, never), apply("max", mask, least), never)
    return rewriter.emit(ops.Cast(DType.F16), [bounded], Origin(mask.name))[0]


def within_f16(logit: Value) -> Value:
    """A constant with its finite values clipped."""
    if logit.data is None:
        return logit
    data = distinct(logit.data)
    clipped = np.where(np.isfinite(data), data.clip(-F16_MAX, F16_MAX), data)
    return replace(logit, data=np.broadcast_to(clipped, logit.shape))
