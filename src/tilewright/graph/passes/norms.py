"""Give a norm the casts around it, and the scales and biases that follow it, if it has none."""

from tilewright.graph import ops
from tilewright.graph.constants import values_of
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.layout import View
from tilewright.numerics import DType, fits_f16


@in_loops_too
def complete_norms(block: Block) -> Block:
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        for position, operand in enumerate(node.operands):
            norm = graph.producers.get(graph[operand])
            if not (norm and isinstance(norm.op, ops.Norm) and block.sole_user(operand)):
                continue
            if operands := _operands_absorbing(graph, norm, node, position):
                graph.substitute(node.results, graph.emit(norm.op, operands, norm.origin))
                break
    return graph.finish(block)


def _operands_absorbing(graph: Peephole, norm: Node, user: Node, position: int) -> list[Value] | None:
    """The operands with which a norm would also do what its user does."""
    x, scales, biases = norm.operands
    if not _is_all(biases, 0):
        return None
    if user.op == ops.Cast(DType.F16) and _is_all(scales, 1):
        widening = graph.producers.get(x)
        if widening and widening.op == ops.Cast(DType.F32) and widening.operands[0].dtype is DType.F16:
            return [*widening.operands, *(graph.apply(user.op, [y], user.origin) for y in (scales, biases))]
    adds = user.op == ops.Map("add")
    if adds or (user.op == ops.Map("mul") and _is_all(scales, 1)):
        row = repeated_row(graph, graph[user.operands[1 - position]], user.origin)
        if row and (row.data is None or fits_f16(row.data, each=False)):
            return [x, scales, row] if adds else [x, row, biases]
    return None


def _is_all(value: Value, number: float) -> bool:
    return (data := values_of(value)) is not None and bool((data == number).all())


def repeated_row(graph: Peephole, value: Value, origin: Origin) -> Value | None:
    """The row that every row of a value is, if it is a broadcast of one."""
    width = value.shape[-1] if value.shape else 1
    first = View.strided([width], [1], 0, value.size)
    spread = View.strided([value.size // width, width], [0, 1], 0, width)
    maker = graph.producers.get(value)
    if value.data is not None:
        view = View.of_array(value.data)[1]
    else:
        view = maker.op.view if maker and isinstance(maker.op, ops.Reindex) else View.identity(value.size)
    if view.then(first).then(spread) != view:
        return None
    return graph.apply(ops.Reindex(first, (width,)), [value], origin)
