"""Run chosen operations in F32, in a Graph that is otherwise in F16.

The result of a chosen operation is *large*: it may lie beyond the range of F16, so no cast may narrow it.
Whatever uses a large value therefore runs in F32 too, and its result is large in turn. That ends at an
operation whose result is known to fit F16, such as a norm or a softmax. In a transformer, choosing the last
product of a layer thus keeps the residual stream in F32, and leaves the other products in F16.

Large values are followed around loops, and through state from one entry point to another.
"""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.blank import is_blank
from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.numerics import F16_MAX, DType

_BOUNDED = {ops.Map(name) for name in ("tanh", "sigmoid", "erf", "erfc", "sin", "cos", "sign")}
"""The functions whose results fit F16, whatever their operands are."""


class Kept(NamedTuple):
    """Some operations that run in F32, and some values that are stored in it."""

    nodes: set[Node]
    values: set[Value]


def follow_large_values(entries: Sequence[Block], chosen: Kept) -> Kept:
    """The chosen operations and values, with all that must stay in F32 so that they are not clipped."""
    nodes, large = set(chosen.nodes), set(chosen.values)
    flows = [Dataflow(block) for block in entries]
    for flow in flows:
        nodes |= _sharing_a_call(flow, chosen.nodes)
    copies = [*_state_copies(entries), *(pair for flow in flows for pair in _loop_copies(flow))]
    count = -1
    while count < len(large):
        count = len(large)
        large.update([copy for original, copy in copies if original in large])
        for flow in flows:
            for node in filter(can_widen, flow.nodes):
                if node in nodes or not large.isdisjoint(node.operands):
                    nodes.add(node)
                    if not _fits_f16(node, flow):
                        large.update(x for x in node.results if x.dtype.is_float)
    return Kept(nodes, large)


def _sharing_a_call(flow: Dataflow, chosen: set[Node]) -> set[Node]:
    """The elementwise steps that lead only to a chosen elementwise operation or norm.

    The chip may do them all in one call, which has the last one's name, whichever of them overflows.
    """
    found: set[Node] = set()
    waiting = [x for x in flow.nodes if x in chosen and isinstance(x.op, ops.Map | ops.Cast | ops.Norm)]
    while waiting:
        node = waiting.pop()
        for x in map(flow.source, node.operands):
            maker = flow.producers.get(x)
            if not maker or maker in found or not isinstance(maker.op, ops.Map | ops.Cast):
                continue
            if x.dtype.is_float and set(flow.consumers(x)) == {node}:
                found.add(maker)
                waiting.append(maker)
    return found


def can_widen(node: Node) -> bool:
    """A user's kernel has the types that it was written for, and loops and links compute nothing."""
    has_floats = any(x.dtype.is_float for x in (*node.operands, *node.results))
    return has_floats and not (node.op.blocks or node.op.has_effects or isinstance(node.op, ops.Custom))


def _fits_f16(node: Node, flow: Dataflow) -> bool:
    if not isinstance(node.op, ops.Norm):
        return isinstance(node.op, ops.Softmax) or node.op in _BOUNDED
    source, scales, biases = node.operands
    scale_data, bias_data = flow.data(scales), flow.data(biases)
    if scale_data is None or bias_data is None:
        return False
    if is_blank(scale_data) or is_blank(bias_data):  # weights without values are taken for ordinary ones
        return True
    # No element of a normalised row exceeds the square root of the row's length.
    scaled = math.sqrt(source.shape[-1]) * float(np.abs(scale_data).max())
    return scaled + float(np.abs(bias_data).max()) <= F16_MAX


def _loop_copies(flow: Dataflow) -> Iterator[tuple[Value, Value]]:
    """Each value that enters or leaves a loop's body, with the value that it becomes there."""
    for node in flow.nodes:
        if isinstance(node.op, ops.Repeat):
            body, carried = node.op.body, node.op.carried
            yield from zip(node.operands, body.inputs, strict=True)
            yield from zip(body.outputs, node.results, strict=True)
            yield from zip(body.outputs[:carried], body.inputs, strict=False)
            yield from zip(body.inputs[:carried], node.results, strict=False)  # they have one type


def _state_copies(entries: Sequence[Block]) -> Iterator[tuple[Value, Value]]:
    """Each value that is written to a state, with each input through which an entry point reads it."""
    readers: dict[Hashable, list[Value]] = {}
    for block in entries:
        for state, value in zip(block.state, block.state_inputs, strict=True):
            readers.setdefault(state.key, []).append(value)
    for block in entries:
        for state, written in zip(block.state, block.state_outputs, strict=True):
            yield from ((written, reader) for reader in readers[state.key])


def widen(block: Block, kept: Kept, given_in_f32: Collection[Value]) -> Block:
    """Put in F32 what `follow_large_values` found. `given_in_f32` are the arguments that the model has so."""
    return _rewritten(block, _with_unrounded_operands(block, kept, given_in_f32), [])


def _with_unrounded_operands(block: Block, kept: Kept, given_in_f32: Collection[Value]) -> Kept:
    """Add the constants, arguments and F32 values that reach a kept operation through views alone."""
    flow, nodes, values = Dataflow(block), set(kept.nodes), set(kept.values)
    for x in [x for node in flow.nodes if node in kept.nodes for x in node.operands]:
        source = flow.source(x)
        maker = flow.producers.get(source)
        is_narrowed = maker is not None and isinstance(maker.op, ops.Cast)
        if x.dtype is not DType.F16 or not (source.data is not None or source in given_in_f32 or is_narrowed):
            continue
        while x is not source:
            values.add(x)
            if x in flow.producers:
                nodes.add(flow.producers[x])
            x = flow.producers[x].operands[0] if x in flow.producers else flow.outer[x]
        values.add(source)
        if maker:
            nodes.add(maker)
    return Kept(nodes, values)


class _Retyper(Rewriter):
    """A Rewriter in which a value's stand-in may have the other floating-point type."""

    def __init__(self) -> None:
        super().__init__()
        self._casts: dict[Value, Value] = {}

    def in_type(self, old: Value, dtype: DType, origin: Origin) -> Value:
        x = self[old]
        if x.dtype is dtype or not x.dtype.is_float:
            return x
        if x.data is not None:
            self._casts.setdefault(x, replace(x, dtype=dtype))
        elif x not in self._casts:
            (self._casts[x],) = self.emit(ops.Cast(dtype), [x], origin)
        return self._casts[x]


def _rewritten(block: Block, kept: Kept, carried: Sequence[Value]) -> Block:
    """`carried` are the inputs whose types the first outputs must have."""

    def stored_type(x: Value) -> DType:
        return DType.F32 if x in kept.values and x.dtype.is_float else x.dtype

    graph = _Retyper()
    graph.substitute(block.inputs, [replace(x, dtype=stored_type(x)) for x in block.inputs])
    for node in block.nodes:
        op = node.op
        dtypes = [DType.F32 if node in kept.nodes else x.dtype for x in node.operands]
        if isinstance(op, ops.Repeat):
            op = replace(op, body=_rewritten(op.body, kept, op.body.inputs[: op.carried]))
            dtypes = [x.dtype for x in op.body.inputs]
        elif node in kept.nodes and op == ops.Cast(DType.F16):
            op = ops.Cast(DType.F32)
        operands = [graph.in_type(*pair, node.origin) for pair in zip(node.operands, dtypes, strict=True)]
        changes_nothing = isinstance(op, ops.Cast) and op.dtype is operands[0].dtype
        graph.substitute(node.results, operands if changes_nothing else graph.emit(op, operands, node.origin))
    wanted = [stored_type(x) for x in (*carried, *block.outputs[len(carried) :])]
    outputs = [
        graph.in_type(x, dtype, Origin(x.name)) for x, dtype in zip(block.outputs, wanted, strict=True)
    ]
    return graph.finish(replace(block, outputs=tuple(outputs)))
