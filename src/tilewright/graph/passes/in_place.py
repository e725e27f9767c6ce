"""Decide which results take their operand's buffer.

A write at a position gives a new table. If nothing reads the old table afterwards, the new one may be the
same bytes, and then the write costs only what it writes. A view has no bytes of its own, so a use of any
view of the table counts as a use of the table.

Likewise, a loop that slices a stack of tables, writes into each and stacks them again may do so in the stack
that it was given.
"""

from collections.abc import Collection
from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value


def update_in_place(block: Block) -> Block:
    """The host writes the inputs anew for each run, so they may be overwritten, as state may."""
    return _mark(block, block.inputs)


def _mark(block: Block, disposable_inputs: Collection[Value]) -> Block:
    owners = owners_of_views(block)
    last_readers: dict[Value, Node | None] = {}
    for node in block.nodes:
        if not isinstance(node.op, ops.Reindex):
            last_readers.update({owners.get(operand, operand): node for operand in node.operands})
    last_readers.update({owners.get(output, output): None for output in block.outputs})

    def may_overwrite(node: Node, position: int) -> bool:
        used = [owners.get(operand, operand) for operand in node.operands]
        table = used[position]
        disposable = table in block.producers or table in disposable_inputs
        return disposable and last_readers[table] is node and used.count(table) == 1

    nodes = []
    for node in block.nodes:
        op = node.op
        if isinstance(op, ops.Update):
            op = replace(op, in_place=may_overwrite(node, 0))
        elif isinstance(op, ops.Repeat):
            stacks = [i for i in range(len(node.operands)) if op.is_sliced(i) and may_overwrite(node, i)]
            op = _mark_loop(op, stacks)
        nodes.append(node if op == node.op else replace(node, op=op))
    return block if nodes == list(block.nodes) else replace(block, nodes=tuple(nodes))


def _mark_loop(loop: ops.Repeat, disposable_stacks: Collection[int]) -> ops.Repeat:
    """Later iterations still need the body's inputs, apart from carried values and each one's own layers."""
    carried = loop.body.inputs[: loop.carried]
    layers = {loop.body.inputs[i]: i for i in disposable_stacks}
    trial = _mark(loop.body, [*carried, *layers])
    results = {}
    for position, output in enumerate(trial.outputs[loop.carried :], loop.carried):
        if (table := _table_behind(trial, output)) in layers:
            results[layers[table]] = position
    if len(results) < len(layers):
        trial = _mark(loop.body, [*carried, *(loop.body.inputs[i] for i in results)])
    return replace(loop, body=trial, in_place=tuple(results.items()))


def _table_behind(block: Block, value: Value) -> Value | None:
    """The table that a value is, after one or more writes in place, if it has each of its elements once."""
    written = False
    while maker := block.producers.get(value):
        if isinstance(maker.op, ops.Update) and maker.op.in_place:
            written = True
        elif not (isinstance(maker.op, ops.Reindex) and maker.op.view.permutes):
            return None
        value = maker.operands[0]
    return value if written else None


def owners_of_views(block: Block) -> dict[Value, Value]:
    """For each view, the value whose bytes it shows."""
    owners: dict[Value, Value] = {}
    for node in block.nodes:
        if isinstance(node.op, ops.Reindex):
            (source,) = node.operands
            owners[node.results[0]] = owners.get(source, source)
    return owners
