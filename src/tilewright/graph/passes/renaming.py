"""Give a module's operations, values and state other names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.module import Module


def renamed(module: Module, names: Mapping[str, str]) -> Module:
    """A name that is not listed stays."""

    def new(name: str) -> str:
        return names.get(name, name)

    @cache
    def value(x: Value) -> Value:
        return replace(x, name=new(x.name))

    def node(x: Node) -> Node:
        op = replace(x.op, body=block(x.op.body)) if isinstance(x.op, ops.Repeat) else x.op
        origin = Origin(new(x.origin.name), x.origin.source, tuple(map(new, x.origin.layers)))
        return Node(op, tuple(map(value, x.operands)), tuple(map(value, x.results)), origin)

    def block(x: Block) -> Block:
        return Block(tuple(map(value, x.inputs)), tuple(map(node, x.nodes)), tuple(map(value, x.outputs)))

    state = tuple(replace(x, name=new(x.name)) for x in module.state)
    return replace(module, state=state).map(block)
