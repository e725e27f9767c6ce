"""Operations that the chip can do in one call. Whether that pays is for the search to find."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tilewright.arrays import ceil_div
from tilewright.graph import Block, Node, Value, ops
from tilewright.kernels.assembled import Assembled
from tilewright.kernels.bias_gelu import BIAS_GELU, GROUP
from tilewright.kernels.elementwise import Stage, Stepwise
from tilewright.kernels.fused import fused
from tilewright.kernels.norm import ADD_NORM
from tilewright.layout import Layout, View
from tilewright.numerics import DType
from tilewright.planner.builder import Builder, Request
from tilewright.planner.choices import Choice, Impossible
from tilewright.planner.layouts import ROW_GRAIN, is_dense, row_parts, whole_rows
from tilewright.planner.plan import Tensor, factors
from tilewright.planner.resharding import fetch
from tilewright.planner.strategies.elementwise import Call, call_for, has_plain_sums, ownership, ways_to_call
from tilewright.planner.strategies.rows import beside_rows

MOST_PARTS = 64
"""The most parts into which `bias_gelu` cuts a row."""
ROW_OVERHEAD = 64
"""Starting a row costs `bias_gelu` about as much as this many elements."""


class Fusion(NamedTuple):
    """Nodes that can run as one. Only the last one's result is used outside them."""

    kind: str
    nodes: tuple[Node, ...]
    strategy: Callable[["Fusion", Request], Iterator[Builder]]


def find_fusions(block: Block) -> dict[Node, Fusion]:
    """A block's fusions, by their last nodes. No node is in two."""
    found = _fused_additions(block)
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


def _in_one_call(nodes: Sequence[Node]) -> Call[Stepwise] | None:
    """The one call, if there is one, that does a chain of nodes of which each uses the one before."""
    if not isinstance(nodes[-1].op, ops.Map | ops.Cast) or nodes[-1].op == ops.Cast(DType.FP8):
        return None
    calls = [call_for(node) for node in nodes]
    results = [node.results[0] for node in nodes]
    if len(calls) == 1:
        return calls[0]
    stages = [Stage(calls[0].kernel, None)]
    stages += [
        Stage(call.kernel, call.operands.index(x)) for call, x in zip(calls[1:], results, strict=False)
    ]
    kernel = fused(tuple(stages))
    scalars = {call.scalar for call in calls if call.scalar is not None}
    if not kernel or len(scalars) > 1:
        return None
    operands = tuple(x for call in calls for x in call.operands if x not in results)
    keeps_padding = all(call.keeps_padding for call in calls)
    return Call(kernel, operands, max(scalars, default=None), keeps_padding, has_plain_sums(nodes))


def _elementwise_chain(fusion: Fusion, request: Request) -> Iterator[Builder]:
    call = _in_one_call(fusion.nodes)
    assert call
    library = request.start.limits.library
    if not isinstance(library.select(call.kernel), Assembled) and all(
        isinstance(library.select(call_for(node).kernel), Assembled) for node in fusion.nodes
    ):
        raise Impossible("these operations have assembly only when they run apart")
    for builder in ways_to_call(call, request):
        builder.choice = Choice(fused=True) | ownership(request, call.operands, builder)
        yield builder


def _fused_additions(block: Block) -> dict[Node, Fusion]:
    """Each addition that goes, perhaps reshaped, only to a GELU or a norm."""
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


def _add_norm(fusion: Fusion, request: Request) -> Iterator[Builder]:
    add, *_, norm = fusion.nodes
    assert isinstance(norm.op, ops.Norm)
    builder = request.builder(fused=True)
    layout = whole_rows(norm.operands[0], request.start.tiles)
    operands = [fetch(builder, x, layout) for x in add.operands]
    operands += beside_rows(builder, norm.operands[1:], layout)
    (normalised,) = builder.compute(ADD_NORM[norm.op.centred], operands, [layout], norm.op.epsilon)
    builder.define(norm.results[0], normalised)
    yield builder


def _bias_gelu(fusion: Fusion, request: Request) -> Iterator[Builder]:
    """Run on parts of rows, beside their part of the bias; or where an operand is, with the bias there too.

    The result may come out in FP8 if only an FP8 product uses it.
    """
    add, (result,) = fusion.nodes[0], request.node.results
    scalars = {DType.F16: (1.0,)} | _fp8_result(request)
    for dtype in scalars:
        ways: list[tuple[Builder, list[Tensor], View | None]] = []
        for x, bias in (add.operands, add.operands[::-1]):
            for layout in _beside_a_bias(bias, request):
                builder = request.builder(owners="spread", parts=layout.columns.parts)
                first_row = View.strided([bias.shape[-1]], [1], 0, bias.size)
                operands = [fetch(builder, x, layout), *beside_rows(builder, [bias], layout, first_row)]
                ways.append((builder, operands, None))
            source, view = request.start.find(x)
            if isinstance(source, Tensor) and view.permutes and _is_one_row(source.layout):
                builder = request.builder(owners="operand")
                operands = [fetch(builder, term, source.layout, view.inverse) for term in (x, bias)]
                ways.append((builder, operands, view))
        for builder, operands, result_view in ways:
            builder.choice |= Choice(fused=True, precision="fp8" if dtype is DType.FP8 else "f16")
            layout = operands[0].layout.with_dtype(dtype)
            (tensor,) = builder.compute(BIAS_GELU[dtype], operands, [layout], scalars[dtype])
            builder.define(result, tensor, result_view)
            yield builder


def _fp8_result(request: Request) -> dict[DType, tuple[float, ...]]:
    """The factors that round the result to FP8, if it may be."""
    scale = request.start.scope.fp8_scales.get(request.node.results[0])
    return {DType.FP8: factors(scale, -1)} if scale else {}


def _is_one_row(layout: Layout) -> bool:
    """Whether the kernel can take each piece as one long row."""
    return is_dense(layout) and not (layout.piece_sizes % GROUP).any()


def _beside_a_bias(bias: Value, request: Request) -> list[Layout]:
    """If all rows of `bias` are alike, the two ways to cut them that leave the least work on a tile."""
    columns, tiles = bias.shape[-1] if bias.shape else 1, request.start.tiles
    view = request.start.find(bias).view
    first_row = View.strided([bias.size // columns, columns], [0, 1], 0, bias.size)
    if columns % GROUP or view.then(first_row) != view:
        return []
    counts = range(1, min(ceil_div(columns, ROW_GRAIN), tiles, MOST_PARTS) + 1)
    layouts = [row_parts(bias, tiles, n) for n in counts if request.fixed.parts in (None, n)]
    return sorted(layouts, key=lambda x: x.rows.largest * (x.columns.largest + ROW_OVERHEAD))[:2]
