"""Apply the rule for narrowing constants to F16, so that none vanishes or is clipped unseen.

An elementwise operation whose constant does not fit runs in F32, as PyTorch's scalars do. Weights are
narrowed anyway, with a warning: from here if they vanish, and when they are packed if they are clipped.
"""

import re
import shlex
import warnings
from collections.abc import Iterable
from dataclasses import replace

from tilewright.arrays import distinct
from tilewright.errors import SaturationWarning
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType, fits_f16, vanishes_in_f16

COMPARISONS = {ops.Map(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

STEEP_AT_ZERO = {
    ops.Map(name) for name in ("div", "pow", "log", "log2", "log10", "sqrt", "rsqrt", "cbrt", "sign", "atan2")
}
"""The functions for which a tiny operand is far from the same as 0."""

_ADDITIVE = {ops.Map(name) for name in ("add", "sub", "max", "min", "select")}
"""Rounding a constant of these loses no more than rounding their result does."""


def misfits(node: Node, flow: Dataflow) -> list[Value]:
    """The constants that F16 cannot hold well enough for an elementwise operation or a scatter."""
    if not isinstance(node.op, ops.Map | ops.Scatter):
        return []
    constants = {x: data for x in node.operands if x.dtype.is_float and (data := flow.data(x)) is not None}
    users = {user.op for user in flow.consumers(node.results[0])} if constants else set()
    each = node.op not in _ADDITIVE or not users.isdisjoint(STEEP_AT_ZERO | COMPARISONS)
    return [x for x, data in constants.items() if not fits_f16(data, each)]


def pads_with_misfit(node: Node) -> bool:
    return isinstance(node.op, ops.Reindex) and node.op.view.fills and not fits_f16(node.op.view.fill)


@in_loops_too
def widen_for_constants(block: Block) -> Block:
    """Run in F32 each operation that the model has in F16, but with a constant that does not fit."""
    graph, flow = Rewriter(), Dataflow(block)

    def widened(x: Value, user: Node) -> Value:
        if x.dtype is not DType.F16:
            return x
        if x.data is not None:
            return replace(x, dtype=DType.F32)
        return graph.emit(ops.Cast(DType.F32), [x], user.origin)[0]

    for node in block.nodes:
        in_f16 = any(x.dtype is DType.F16 for x in node.operands)
        if in_f16 and (misfits(node, flow) or pads_with_misfit(node)):
            results = graph.emit(node.op, [widened(x, node) for x in graph.operands(node)], node.origin)
            if results[0].dtype.is_float:
                results = graph.emit(ops.Cast(DType.F16), results, node.origin)
            graph.substitute(node.results, results)
        else:
            graph.copy(node)
    return graph.finish(block)


def warn_of_vanishing_weights(block: Block) -> Block:
    """Name each F16 constant that is too small for its type. FP8 weights have a scale that suits them."""
    flow = Dataflow(block)
    uses = [(x, node) for node in flow.nodes for x in node.operands if x.dtype is DType.F16]
    messages = [_vanishing(x, node, flow) for x, node in uses]
    for message in dict.fromkeys(filter(None, messages)):
        warnings.warn(message, SaturationWarning, stacklevel=2)
    return block


def _vanishing(x: Value, node: Node, flow: Dataflow) -> str | None:
    op, constant = node.op, flow.source(x)
    in_fp8 = isinstance(op, ops.MatMul) and op.scales
    if constant.data is None or in_fp8 or isinstance(op, ops.Repeat | ops.Reindex):
        return None
    data = distinct(constant.data)
    if isinstance(op, ops.MatMul) and data.ndim >= 2 and constant.shape[-2:] == x.shape[-2:]:
        lost = vanishes_in_f16(data if x is node.operands[1] else data.swapaxes(-1, -2))
        # Trained networks have dead channels, in which only the bias counts.
        biased = any(_adds_a_constant(user, flow) for user in flow.consumers(node.results[0]))
        vanishes = lost.all(axis=-1).any() if biased else lost.any()
    else:
        vanishes = vanishes_in_f16(data.reshape(-1, 1)).any()
    if not vanishes:
        return None
    name = f"the constant {constant.name}" if constant.name else "a constant"
    return (
        f"values of {name} in {node.origin} are too small for f16, and were rounded coarsely or to 0. "
        + keep_f32_advice([node.origin.name])
    )


def keep_f32_advice(names: Iterable[str]) -> str:
    """A sentence with the option that keeps these in F32. A star in a name already stands for each layer."""
    patterns = [re.sub(r"[\[?]", r"[\g<0>]", name) for name in names]
    flags = " ".join(f"--keep-f32 {shlex.quote(pattern)}" for pattern in patterns)
    return f"To keep them in F32, compile with {flags} (keep_f32 in Python)"


def _adds_a_constant(node: Node, flow: Dataflow) -> bool:
    return node.op == ops.Map("add") and any(flow.data(x) is not None for x in node.operands)
