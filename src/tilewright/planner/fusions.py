"""Operations that the chip can do in one call. Whether that pays is for the search to find."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Node, Value, ops
from tilewright.kernels.bias_gelu import BIAS_GELU, GROUP
from tilewright.kernels.fused import Stage, fused
from tilewright.kernels.norm import ADD_NORM
from tilewright.layout import Layout, View
from tilewright.numerics import DType
from tilewright.planner.choices import Choice
from tilewright.planner.draft import Draft
from tilewright.planner.forms import ROW_GRAIN, is_dense, row_parts, whole_rows
from tilewright.planner.plan import Tensor, factors
from tilewright.planner.strategies.elementwise import Call, call_for, ways_to_call
from tilewright.planner.strategies.rows import beside_rows


class Fusion(NamedTuple):
    """Nodes whose results, but for the last one's, nothing else uses."""

    kind: str
    nodes: tuple[Node, ...]
    strategy: Callable[["Fusion", Draft], Iterator[Draft]]


def find_fusions(block: Block) -> dict[Node, Fusion]:
    """By their last nodes. No node is in two."""
    found = _measured_pairs(block)
    taken = {node for fusion in found.values() for node in fusion.nodes}
    for node in block.nodes:
        nodes: list[Node] = []
        user: Node | None = node
        while user and user not in taken and _in_one_call([*nodes, user]):
            nodes.append(user)
            user = block.sole_user(user.results[0])
        if len(nodes) > 1:
            found[nodes[-1]] = Fusion("elementwise", tuple(nodes), _elementwise_chain)
            taken.update(nodes)
    return found


def _in_one_call(nodes: Sequence[Node]) -> Call | None:
    """For nodes of which each uses the one before."""
    if not isinstance(nodes[-1].op, ops.Map | ops.Cast):
        return None
    calls, results = [call_for(node) for node in nodes], [node.results[0] for node in nodes]
    if len(calls) == 1:
        return calls[0]
    stages = [Stage(calls[0].kernel, None)]
    stages += [
        Stage(call.kernel, call.operands.index(x)) for call, x in zip(calls[1:], results, strict=False)
    ]
    kernel, scalars = fused(tuple(stages)), {call.scalar for call in calls if call.scalar is not None}
    if not kernel or len(scalars) > 1:
        return None
    operands = tuple(x for call in calls for x in call.operands if x not in results)
    return Call(kernel, operands, max(scalars, default=None), all(call.keeps_padding for call in calls))


def _elementwise_chain(fusion: Fusion, start: Draft) -> Iterator[Draft]:
    call = _in_one_call(fusion.nodes)
    assert call
    for draft in ways_to_call(call, fusion.nodes[-1], start):
        draft.choice = Choice(fused=True) | start.ownership(
            call.operands, draft.find(fusion.nodes[-1].results[0])
        )
        yield draft


def _measured_pairs(block: Block) -> dict[Node, Fusion]:
    found = {}
    for node in block.nodes:
        if node.op != ops.Map("add") or node.results[0].dtype is not DType.F16:
            continue
        nodes = [node]
        while (user := block.sole_user(nodes[-1].results[0])) and _is_reshape(user):
            nodes.append(user)
        if user and user.operands[0] is nodes[-1].results[0]:
            if user.op == ops.Map("gelu_tanh"):
                found[user] = Fusion("bias_gelu", (*nodes, user), _bias_gelu)
            elif isinstance(user.op, ops.Norm):
                found[user] = Fusion("add_norm", (*nodes, user), _add_norm)
    return found


def _is_reshape(node: Node) -> bool:
    return isinstance(node.op, ops.Reindex) and node.op.view.is_identity


def _add_norm(fusion: Fusion, start: Draft) -> Iterator[Draft]:
    add, *_, norm = fusion.nodes
    assert isinstance(norm.op, ops.Norm)
    draft, layout = start.fork(norm.origin, fused=True), whole_rows(norm.operands[0], start.tiles)
    operands = [draft.fetch(x, layout) for x in add.operands] + beside_rows(draft, norm.operands[1:], layout)
    draft.define(
        norm.results[0], draft.compute(ADD_NORM[norm.op.centred], operands, [layout], norm.op.epsilon)[0]
    )
    yield draft


def _bias_gelu(fusion: Fusion, start: Draft) -> Iterator[Draft]:
    """On parts of rows, beside their part of the bias; or where an operand is, with the bias spread there."""
    add, *_, gelu = fusion.nodes
    (result,) = gelu.results
    for dtype in [DType.F16, DType.FP8][: 1 + (result in start.rounded)]:
        scalars = factors(start.rounded[result], -1) if dtype is DType.FP8 else (1.0,)
        for x, bias in (add.operands, add.operands[::-1]):
            source, view = start.find(x)
            ways: list[tuple[Layout, View | None]] = [
                (layout, None) for layout in _beside_a_bias(bias, start)
            ]
            if isinstance(source, Tensor) and view.permutes and _is_one_row(source.layout):
                ways.append((source.layout, view))
            for layout, lying in ways:
                choice = (
                    {"owners": "operand"} if lying else {"owners": "spread", "parts": layout.columns.parts}
                )
                draft = start.fork(gelu.origin, fused=True, precision=str(dtype), **choice)
                if lying:
                    operands = [draft.fetch(term, layout, lying.inverse) for term in (x, bias)]
                else:
                    first_row = View.strided([bias.shape[-1]], [1], 0, bias.size)
                    operands = [draft.fetch(x, layout), *beside_rows(draft, [bias], layout, first_row)]
                (tensor,) = draft.compute(BIAS_GELU[dtype], operands, [replace(layout, dtype=dtype)], scalars)
                draft.define(result, tensor, lying)
                yield draft


def _is_one_row(layout: Layout) -> bool:
    return is_dense(layout) and not (layout.piece_sizes % GROUP).any()


def _beside_a_bias(bias: Value, start: Draft) -> list[Layout]:
    """If all its rows are alike, the cuts of them that leave the least work on a tile."""
    columns, view = bias.shape[-1] if bias.shape else 1, start.find(bias).view
    first_row = View.strided([bias.size // columns, columns], [0, 1], 0, bias.size)
    if columns % GROUP or view.then(first_row) != view:
        return []
    counts = range(1, min(ceil_div(columns, ROW_GRAIN), start.tiles, 64) + 1)
    layouts = [row_parts(bias, start.tiles, n) for n in counts if start.fixed.parts in (None, n)]
    return sorted(layouts, key=lambda x: x.rows.largest * (x.columns.largest + 64))[:2]
