"""Give a Graph the precision that the user asked for.

`model` keeps its types. `f16` and `fp8` make floating-point values F16; for `fp8`, a later pass
rounds the operands of products further.

Integers and booleans stay as they are. So does arithmetic on integers that have just become F32, such
as positions on their way to a rotary table, until something else needs it. A mask's fill, which is
often far beyond F16, becomes the least F16 instead.
"""

from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Op, Origin, Value
from tilewright.graph.passes.masks import logits_of, mask_inputs, narrowed_on_chip, within_f16
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.numerics import DType

PRECISIONS = ("model", "f16", "fp8")


def set_precision(block: Block, precision: str) -> Block:
    return block if precision == "model" else _narrow(block, top=True)


def widened(block: Block) -> Block:
    """A block without loops, in F32 between its inputs and its outputs."""
    rewriter = Rewriter()

    def cast(x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype or not x.size else rewriter.emit(ops.Cast(dtype), [x], Origin(x.name))[0]

    wide = {x: cast(x, DType.F32) for x in block.inputs if x.dtype is DType.F16}
    wide |= {
        x: replace(x, dtype=DType.F32) for x in block.users if x.data is not None and x.dtype is DType.F16
    }
    for node in block.nodes:
        op = ops.Cast(DType.F32) if node.op == ops.Cast(DType.F16) else node.op
        results = rewriter.emit(op, [wide.get(x, x) for x in node.operands], node.origin)
        wide.update(zip(node.results, results, strict=True))
    outputs = tuple(x if x.data is not None else cast(wide.get(x, x), x.dtype) for x in block.outputs)
    return Block(block.inputs, tuple(rewriter.nodes), outputs)


def _narrow(block: Block, top: bool) -> Block:
    logits = logits_of(block)
    rewriter = Rewriter()
    wide: dict[Value, Value] = {}  # the F32 twins of values that come from integers and constants alone
    for x in (*block.inputs, *(x for x in block.users if x.data is not None)):
        if x.dtype.is_float:
            rewriter.substitute([x], [replace(within_f16(x) if x in logits else x, dtype=DType.F16)])
    inputs = [rewriter[x] for x in block.inputs]
    for x in mask_inputs(block, logits) if top else ():  # the host would clip these, and warn
        rewriter.substitute([x], [narrowed_on_chip(rewriter, x)])
        inputs[block.inputs.index(x)] = x

    for node in block.nodes:
        op: Op = node.op
        if node.results[0] not in logits and _comes_from_integers(node, wide):
            operands = [wide.get(x, x) if x.dtype.is_float else rewriter[x] for x in node.operands]
            (result,) = rewriter.emit(op, operands, node.origin)
            if not result.dtype.is_float:
                rewriter.substitute(node.results, [result])
                continue
            wide[node.results[0]] = result
            if not isinstance(op, ops.Reindex | ops.Cast):  # those are cheaper to do again in F16
                rewriter.substitute(node.results, rewriter.emit(ops.Cast(DType.F16), [result], node.origin))
                continue
        if isinstance(op, ops.Cast) and op.dtype.is_float:
            if node.operands[0].dtype.is_float:
                rewriter.substitute(node.results, rewriter.operands(node))
                continue
            op = ops.Cast(DType.F16)
        elif isinstance(op, ops.Repeat):
            op = replace(op, body=_narrow(op.body, top=False))
        elif op == ops.Map("gelu"):
            op = ops.Map("gelu_tanh")  # within 0.0005 of it, at under a third of the cycles
        rewriter.copy(node, op)
    return replace(rewriter.finish(block), inputs=tuple(inputs))


def _comes_from_integers(node: Node, wide: dict[Value, Value]) -> bool:
    """Whether this is light arithmetic whose floating-point operands are all constant or `wide`."""
    op, floats = node.op, [x for x in node.operands if x.dtype.is_float]
    outer_product = isinstance(op, ops.MatMul) and node.operands[0].shape[-1] == 1
    return (
        (outer_product or isinstance(op, ops.Map | ops.Cast | ops.Reduce | ops.Reindex | ops.Concat))
        and all(x in wide or x.data is not None for x in floats)
        and any(x.dtype is DType.F32 for x in (*floats, *node.results))
    )
