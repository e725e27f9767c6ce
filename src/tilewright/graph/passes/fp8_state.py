"""Keep some state in FP8, which halves a cache's memory.

The state stays FP8 through views, writes and loops. What is written into it is rounded, and whatever
computes with it first converts it back. Its scale is 2^0, so a value beyond ±240 is clipped, with a warning.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, State, Type, Value
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.graph.passes.simplify import simplify
from tilewright.numerics import DType


def keep_state_in_fp8(module: Module, prefixes: tuple[str, ...]) -> Module:
    """Change to FP8 each floating-point state whose name starts with one of `prefixes`."""

    def stored(state: State) -> State:
        is_chosen = state.name.startswith(prefixes) and state.type.dtype.is_float
        return replace(state, type=Type(state.type.shape, DType.FP8)) if is_chosen else state

    def retyped(block: Block) -> Block:
        kept = [stored(x).type.dtype for x in block.state]
        inputs, outputs = ([*(x.dtype for x in ends), *kept] for ends in (block.arguments, block.results))
        return simplify(_retyped(block, inputs, outputs))

    if not prefixes:
        return module
    state = tuple(map(stored, module.state))
    return replace(module, state=state).with_blocks([retyped(block) for block in module.blocks])


def _retyped(block: Block, inputs: Sequence[DType], outputs: Sequence[DType]) -> Block:
    """The block with inputs of these types, and with its first outputs converted to these."""
    graph = Rewriter()
    graph.substitute(block.inputs, [replace(x, dtype=t) for x, t in zip(block.inputs, inputs, strict=True)])

    @cache
    def cast(x: Value, dtype: DType, origin: Origin) -> Value:
        if {x.dtype, dtype} == {DType.F32, DType.FP8}:  # the chip converts FP8 only to and from F16
            x = cast(x, DType.F16, origin)
        return x if x.dtype is dtype else graph.emit(ops.Cast(dtype), [x], origin)[0]

    for node in block.nodes:
        _copy(graph, node, cast)
    converted = [cast(graph[x], t, Origin(x.name)) for x, t in zip(block.outputs, outputs, strict=False)]
    ends = (*converted, *(graph[x] for x in block.outputs[len(outputs) :]))
    return graph.finish(Block(tuple(graph[x] for x in block.inputs), (), ends))


def _copy(graph: Rewriter, node: Node, cast: Callable[[Value, DType, Origin], Value]) -> None:
    """Copy a node, and convert its operands back to their own types unless it can work on FP8."""
    op, operands = node.op, graph.operands(node)
    own, present = [x.dtype for x in node.operands], [x.dtype for x in operands]
    wanted = own
    if isinstance(op, ops.Reindex):
        if not op.view.fills or op.view.fill == 0:  # FP8 would round most other fill values
            wanted = present
    elif isinstance(op, ops.Concat) and len(set(present)) == 1:
        wanted = present
    elif isinstance(op, ops.Update):
        wanted = [present[0], DType.I32, present[0]]
    elif isinstance(op, ops.Repeat):
        wanted = own[: op.carried] + present[op.carried :]
        op = replace(op, body=_retyped(op.body, wanted, own[: op.carried]))
    operands = [cast(x, dtype, node.origin) for x, dtype in zip(operands, wanted, strict=True)]
    graph.substitute(node.results, graph.emit(op, operands, node.origin))
