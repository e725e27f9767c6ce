"""Make a module's entry points agree on what they share: constants, and the types of their state."""

import hashlib
from dataclasses import replace

import numpy as np

from tilewright.arrays import Array, distinct
from tilewright.blank import digest, is_blank
from tilewright.graph import ops
from tilewright.graph.ir import Block, Origin, State, Type, Value
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType


def share_constants(module: Module) -> Module:
    """Give equal constants one array, by which the planner knows to keep one copy on the chip.

    Each entry point's passes have merged and stacked its weights anew, so only their values can tell.
    """
    if len(module.entries) == 1:
        return module
    arrays: dict[tuple[object, ...], Array] = {}

    @in_loops_too
    def shared(block: Block) -> Block:
        rewriter = Rewriter()
        for value in block.users:
            if value.data is not None:
                data = arrays.setdefault((value.type, *_fingerprint(value.data)), value.data)
                rewriter.substitute([value], [replace(value, data=data)])
        for node in block.nodes:
            rewriter.copy(node)
        return rewriter.finish(block)

    return module.map(shared)


def _fingerprint(data: Array) -> tuple[object, ...]:
    stored = distinct(data)
    if is_blank(stored):
        return (digest(stored),)
    return stored.shape, stored.dtype, hashlib.sha256(np.ascontiguousarray(stored).data).digest()


def settle_state_types(module: Module) -> Module:
    """Keep each state in the widest type that any entry point reads it in, with casts where that differs.

    Setting the precision narrows most floating-point values, but not all, and each entry point by itself.
    """
    dtypes: dict[int, DType] = {}
    for entry in module.entries:
        for index, value in zip(entry.state, entry.block.state_inputs, strict=True):
            dtypes[index] = max(value.dtype, dtypes.get(index, value.dtype), key=lambda dtype: dtype.bytes)
    state = tuple(replace(x, type=Type(x.type.shape, dtypes[i])) for i, x in enumerate(module.state))
    blocks = [_with_state(entry.block, [state[i] for i in entry.state]) for entry in module.entries]
    return replace(module, state=state).with_blocks(blocks)


def _with_state(block: Block, state: list[State]) -> Block:
    types = [x.type for x in state]
    if types == [x.type for x in block.state_inputs] == [x.type for x in block.state_outputs]:
        return block
    rewriter = Rewriter()

    def cast(value: Value, dtype: DType, name: str) -> Value:
        return value if value.dtype is dtype else rewriter.emit(ops.Cast(dtype), [value], Origin(name))[0]

    stored = [Value(*x.type, x.name) for x in state]
    for old, new in zip(block.state_inputs, stored, strict=True):
        rewriter.substitute([old], [cast(new, old.dtype, new.name)])
    for node in block.nodes:
        rewriter.copy(node)
    following = [cast(rewriter[x], y.dtype, y.name) for x, y in zip(block.state_outputs, stored, strict=True)]
    outputs = (*(rewriter[x] for x in block.results), *following)
    return rewriter.finish(Block((*block.arguments, *stored), (), outputs))
