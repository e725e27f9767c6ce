"""Decide which results take their operand's buffer.

A write at a position gives a new table. If nothing reads the old table afterwards, the new one may be the
same bytes, and then the write costs only what it writes. A view has no bytes of its own, so a use of any
view of the table counts as a use of the table.
"""

from collections.abc import Collection
from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Value


def update_in_place(block: Block) -> Block:
    """The host writes the inputs anew for each run, so they may be overwritten, as state may."""
    return _mark(block, block.inputs)


def _mark(block: Block, disposable_inputs: Collection[Value]) -> Block:
    owners = _owners(block)
    last_readers: dict[Value, Node | None] = {}
    for node in block.nodes:
        if not isinstance(node.op, ops.Reindex):
            last_readers.update({owners.get(operand, operand): node for operand in node.operands})
    last_readers.update({owners.get(output, output): None for output in block.outputs})

    def may_overwrite_table(node: Node) -> bool:
        table, *others = (owners.get(operand, operand) for operand in node.operands)
        disposable = table in block.producers or table in disposable_inputs
        return disposable and last_readers[table] is node and table not in others

    nodes = []
    for node in block.nodes:
        op = node.op
        if isinstance(op, ops.Update):
            op = replace(op, in_place=may_overwrite_table(node))
        elif isinstance(op, ops.Repeat):  # later iterations still need all but the carried inputs
            op = replace(op, body=_mark(op.body, op.body.inputs[: op.carried]))
        nodes.append(node if op == node.op else replace(node, op=op))
    return block if nodes == list(block.nodes) else replace(block, nodes=tuple(nodes))


def _owners(block: Block) -> dict[Value, Value]:
    """For each view, the value whose bytes it shows."""
    owners: dict[Value, Value] = {}
    for node in block.nodes:
        if isinstance(node.op, ops.Reindex):
            (source,) = node.operands
            owners[node.results[0]] = owners.get(source, source)
    return owners
