"""Keep exact products of 8-bit integers exact: in F32 at every precision, and until they have been scaled."""

from collections.abc import Iterator

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node
from tilewright.graph.passes.dataflow import Dataflow
from tilewright.graph.passes.rewrite import Rewriter, in_loops_too
from tilewright.numerics import DType

_SCALINGS = ops.Map("mul"), ops.Map("div")


def rescalings(flow: Dataflow, product: Node) -> Iterator[Node]:
    """The steps that turn a product's integer sums, which are beyond F16, into real numbers.

    With each comes the step that makes its factor, which is a product of two scales, and too small for F16.
    """
    waiting, seen = [product], set()
    while waiting:
        for user in flow.consumers(waiting.pop().results[0]):
            if user in seen:
                continue
            seen.add(user)
            if user.op in _SCALINGS and user.results[0].dtype.is_float:
                makers = (flow.producers.get(flow.source(x)) for x in user.operands)
                yield from (user, *(maker for maker in makers if maker and maker.op in _SCALINGS))
            elif isinstance(user.op, ops.Cast) or user.op in (ops.Map("add"), ops.Map("sub")):
                waiting.append(user)


@in_loops_too
def _as_float_products(block: Block) -> Block:
    graph = Rewriter()
    for node in block.nodes:
        if not isinstance(node.op, ops.ByteMatMul):
            graph.copy(node)
            continue
        operands = [graph.cast(x, DType.F32, node.origin) for x in graph.operands(node)]
        sums = graph.emit(ops.MatMul(roundable=False), operands, node.origin)
        graph.substitute(node.results, graph.emit(ops.Cast(DType.I32), sums, node.origin))
    return graph.finish(block)


def multiply_bytes_in_f32(block: Block) -> Block:
    """Write each `ByteMatMul` as an F32 product and a cast. No later pass changes a value's type."""
    return _as_float_products(block) if any(isinstance(x.op, ops.ByteMatMul) for x in block.walk()) else block
