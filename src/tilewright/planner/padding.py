"""Padding attention's queries to a round number of rows.

Attention's results are cut into panels and transposed on their way to the next product. If the number of
rows is odd, a few tiles must move single elements while all the others wait. Rows of zeros cost less. They
give scores of zero, which are harmless, and are cropped off after the product with the values.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.arrays import round_up
from tilewright.graph import Block, Node, Value, ops
from tilewright.graph.module import Module
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.layout import View
from tilewright.layout.view import strides_of
from tilewright.planner.choices import Choice, Choices, Key
from tilewright.planner.keys import name_operations
from tilewright.planner.limits import Limits

PANEL = 16
MOST_WASTE = 0.01
"""The largest share of further rows that is worth having."""


def pad_queries(module: Module, limits: Limits) -> tuple[Module, Choices]:
    """The model with its queries padded where that costs little, and the numbers of rows that were chosen."""
    keys, chosen = name_operations(*module.blocks), dict[Key, Choice]()

    def rewrite(block: Block) -> Block:
        to_pad: dict[Node, int] = {}
        to_crop = set()
        for chain in _attentions(block):
            if rows := _padded_rows(chain, [keys[node] for node in chain], limits.fixed):
                chosen[keys[chain[0]]] = Choice(padded_rows=rows)
                to_pad[chain[0]] = rows
                to_crop.add(chain[-1])
        graph, changed = Rewriter(), bool(to_pad)
        for node in block.nodes:
            if node in to_pad:
                queries, others = graph.operands(node)
                queries = _with_rows(graph, queries, to_pad[node], node)
                graph.substitute(node.results, graph.emit(node.op, [queries, others], node.origin))
            elif node in to_crop:
                (mixed,) = graph.emit(node.op, graph.operands(node), node.origin)
                graph.substitute(node.results, [_with_rows(graph, mixed, node.results[0].shape[-2], node)])
            elif isinstance(node.op, ops.Repeat) and (body := rewrite(node.op.body)) is not node.op.body:
                graph.copy(node, replace(node.op, body=body))
                changed = True
            else:
                graph.copy(node)
        return graph.finish(block) if changed else block

    module = module.map(rewrite)
    for key, choice in limits.fixed.by_key.items():
        if choice.padded_rows and key in keys.values() and key not in chosen:
            raise limits.fixed.refusal(
                key, "only a product that goes straight to attention's softmax is padded"
            )
    return module, Choices(chosen)


def _attentions(block: Block) -> Iterator[tuple[Node, Node, Node]]:
    """Each product, softmax and product of which nothing else uses the first two's results."""
    taken = set()
    for softmax in block.nodes:
        if isinstance(softmax.op, ops.Softmax) and block.sole_user(softmax.operands[0]):
            scores = block.producers.get(softmax.operands[0])
            mixing = block.sole_user(softmax.results[0])
            if not (scores and mixing) or scores in taken or mixing.operands[0] is not softmax.results[0]:
                continue
            if isinstance(scores.op, ops.MatMul) and isinstance(mixing.op, ops.MatMul):
                taken.add(mixing)
                yield scores, softmax, mixing


def _padded_rows(chain: tuple[Node, ...], keys: list[Key], fixed: Choices) -> int | None:
    """To how many rows the queries are padded, if they are."""
    rows, wanted = chain[0].operands[0].shape[-2], fixed[keys[0]].padded_rows
    if wanted:
        if not rows <= wanted <= 2 * round_up(rows, PANEL):
            raise fixed.refusal(keys[0], f"it has {rows} rows, which cannot be padded to {wanted}")
        return wanted
    if any(fixed[key].block or fixed[key].tiles or fixed[key].rounds for key in keys):
        return None  # those choices are for the sizes as they are
    padded = round_up(rows, PANEL)
    return padded if rows < padded <= (1 + MOST_WASTE) * rows else None


def _with_rows(graph: Rewriter, x: Value, rows: int, node: Node) -> Value:
    """A view of some matrices that has more rows, which are zeros, or fewer."""
    *batch, old_rows, columns = x.shape
    shape = (*batch, rows, columns)
    if rows > old_rows:
        view = View.pad(x.shape, [*[(0, 0)] * len(batch), (0, rows - old_rows), (0, 0)])
    else:
        view = View.strided(shape, strides_of(x.shape), 0, x.size)
    return graph.emit(ops.Reindex(view, shape), [x], node.origin)[0]
