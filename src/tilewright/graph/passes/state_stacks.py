"""Keep the state of layers that have been rolled into a loop as one stack.

Each layer of a model has its own cache, and a loop takes its layers' operands as one stack. Joining the
caches for every run would copy them all. So the stack itself becomes the state, and each cache a slice of it:

    state a, b;  repeat(x; concat(a, b))      ->      state ab;  repeat(x; ab)

The slices are only written out here. Simplification then finds that joining them gives the stack again.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tilewright.graph import ops
from tilewright.graph.ir import Block, Origin, State, Type, Value
from tilewright.graph.module import Module
from tilewright.graph.passes.in_place import owners_of_views
from tilewright.graph.passes.reroll import generalised_name
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.graph.passes.simplify import simplify

Group = tuple[State, ...]


def stack_state(module: Module) -> Module:
    """Where entry points would stack a state in different ways, the first one decides."""
    groups: dict[State, Group] = {}
    for block in module.blocks:
        for group in _joined_for_loops(block):
            if groups.keys().isdisjoint(group):
                groups.update(dict.fromkeys(group, group))
    if not groups:
        return module
    stacks = {group: _stacked(group) for group in groups.values()}
    return Module.of(
        {
            entry.name: (simplify(_with_stacks(entry.block, groups, stacks)), entry.output_names)
            for entry in module.entries
        }
    )


def _joined_for_loops(block: Block) -> Iterator[Group]:
    """Each list of alike states whose views are joined into an operand that a loop slices."""
    owners, states = owners_of_views(block), dict(zip(block.state_inputs, block.state, strict=True))
    for node in block.nodes:
        if not isinstance(node.op, ops.Repeat):
            continue
        for operand in node.operands[node.op.carried :][: node.op.sliced]:
            maker = block.producers.get(owners.get(operand, operand))
            if not maker or maker.op != ops.Concat(0):
                continue
            parts = [owners.get(part, part) for part in maker.operands]
            group = tuple(states[part] for part in parts if part in states)
            if len(set(group)) == len(parts) == node.op.count and len({x.type for x in group}) == 1:
                yield group


def _stacked(group: Group) -> State:
    shape, dtype = group[0].type
    name = generalised_name([state.name for state in group])
    initial = np.stack([state.initial for state in group])
    return State(name, Type((len(group), *shape), dtype), initial, tuple(state.key for state in group))


def _with_stacks(block: Block, groups: dict[State, Group], stacks: dict[Group, State]) -> Block:
    """The block with stacks in place of their layers. It leaves unchanged any layer that it does not use."""
    rewriter = Rewriter()
    before = dict(zip(block.state, block.state_inputs, strict=True))
    after = dict(zip(block.state, block.state_outputs, strict=True))
    single = [state for state in block.state if state not in groups]
    used = list(dict.fromkeys(groups[state] for state in block.state if state in groups))

    wholes = [Value(*stacks[group].type, stacks[group].name) for group in used]
    for group, whole in zip(used, wholes, strict=True):
        for i, state in enumerate(group):
            origin = Origin(state.name)
            layer = rewriter.reshape(rewriter.slice(whole, 0, i, i + 1, origin), state.type.shape, origin)
            rewriter.substitute([before.get(state, layer)], [layer])
            after.setdefault(state, layer)
    for node in block.nodes:
        rewriter.copy(node)

    def joined(layers: Sequence[Value], origin: Origin) -> Value:
        parts = [rewriter.reshape(rewriter[layer], (1, *layer.shape), origin) for layer in layers]
        return rewriter.emit(ops.Concat(0), parts, origin)[0]

    outputs = [rewriter[value] for value in (*block.results, *(after[state] for state in single))]
    outputs += [joined([after[state] for state in group], Origin(stacks[group].name)) for group in used]
    inputs = (*block.arguments, *(before[state] for state in single), *wholes)
    return Block(inputs, tuple(rewriter.nodes), tuple(outputs), (*single, *(stacks[group] for group in used)))
