"""Give a Graph the precision that the user asked for.

`model` keeps its types. `f16` and `fp8` make floating-point values F16; for `fp8`, a later pass
rounds the operands of products further.

Integers and booleans stay as they are. So does arithmetic on integers that have just become F32, such
as positions on their way to a rotary table, until something else needs it, and so do `delicate`
squares and epsilons. A mask's fill, which is often far beyond F16, becomes the least F16 instead.
"""

from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Op, Origin, Value
from tilewright.graph.passes.delicate import delicate_nodes
from tilewright.graph.passes.masks import logits_of, mask_inputs, narrowed_on_chip, within_f16
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.numerics import DType

PRECISIONS = ("model", "f16", "fp8")


def set_precision(block: Block, precision: str) -> Block:
    return block if precision == "model" else _narrow(block, {}, top=True)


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


def _narrow(block: Block, twins: dict[Value, Value], top: bool) -> Block:
    """`twins` are F32 values that stand beside some inputs. The caller must make inputs of them."""
    logits, delicate = logits_of(block), delicate_nodes(block)
    rewriter = Rewriter()
    wide = dict(twins)  # the F32 twins of values that come from integers, constants and delicate nodes
    fragile: set[Value] = set()  # those of them that come from delicate nodes

    def in_f32(x: Value, origin: Origin) -> Value:
        if not x.dtype.is_float:
            return rewriter[x]
        if x in wide or x.data is not None:
            return wide.get(x, x)
        return rewriter.emit(ops.Cast(x.dtype), [rewriter[x]], origin)[0]

    for x in (*block.inputs, *(x for x in block.users if x.data is not None)):
        if x.dtype.is_float:
            rewriter.substitute([x], [replace(within_f16(x) if x in logits else x, dtype=DType.F16)])
    inputs = [rewriter[x] for x in block.inputs]
    for x in mask_inputs(block, logits) if top else ():  # the host would clip these, and warn
        rewriter.substitute([x], [narrowed_on_chip(rewriter, x)])
        inputs[block.inputs.index(x)] = x

    for node in block.nodes:
        op: Op = node.op
        follows = not fragile.isdisjoint(node.operands)
        stays = node in delicate or _is_light_and_wide(node, wide)
        if node.results[0] not in logits and (stays or (follows and isinstance(op, ops.Map))):
            (result,) = rewriter.emit(op, [in_f32(x, node.origin) for x in node.operands], node.origin)
            if not result.dtype.is_float:
                rewriter.substitute(node.results, [result])
                continue
            if stays:
                wide[node.results[0]] = result
                fragile.update(node.results if follows or node in delicate else ())
            if not isinstance(op, ops.Reindex | ops.Cast):  # those are cheaper to do again in F16
                rewriter.substitute(node.results, rewriter.emit(ops.Cast(DType.F16), [result], node.origin))
                continue
        if isinstance(op, ops.Cast) and op.dtype.is_float:
            if node.operands[0].dtype.is_float:
                rewriter.substitute(node.results, rewriter.operands(node))
                continue
            op = ops.Cast(DType.F16)
        elif isinstance(op, ops.Repeat):
            loop, operands = _narrow_loop(op, rewriter.operands(node), [wide.get(x) for x in node.operands])
            rewriter.substitute(node.results, rewriter.emit(loop, operands, node.origin))
            continue
        elif op == ops.Map("gelu"):
            op = ops.Map("gelu_tanh")  # within 0.0005 of it, at under a third of the cycles
        rewriter.copy(node, op)
    return replace(rewriter.finish(block), inputs=tuple(inputs))


def _narrow_loop(
    op: ops.Repeat, narrow: list[Value], wide: list[Value | None]
) -> tuple[ops.Repeat, list[Value]]:
    """An operand that has an F32 twin enters the body in whichever of its forms are used there."""
    twins = {x: replace(x) for i, x in enumerate(op.body.inputs) if i >= op.carried and wide[i]}
    body = _narrow(op.body, twins, top=False)
    entering: list[tuple[int, Value, Value]] = []
    for i, (x, twin) in enumerate(zip(op.body.inputs, wide, strict=True)):
        needs_twin = x in twins and bool(body.users[twins[x]])
        if not needs_twin or body.users[body.inputs[i]]:
            entering.append((i, body.inputs[i], narrow[i]))
        if needs_twin and twin:
            entering.append((i, twins[x], twin))
    body = replace(body, inputs=tuple(inner for _, inner, _ in entering))
    sliced = sum(op.is_sliced(i) for i, _, _ in entering)
    return replace(op, body=body, sliced=sliced), [outer for _, _, outer in entering]


def _is_light_and_wide(node: Node, wide: dict[Value, Value]) -> bool:
    """Whether this is light arithmetic whose floating-point operands are all constant or `wide`."""
    op, floats = node.op, [x for x in node.operands if x.dtype.is_float]
    outer_product = isinstance(op, ops.MatMul) and node.operands[0].shape[-1] == 1
    return (
        (outer_product or isinstance(op, ops.Map | ops.Cast | ops.Reduce | ops.Reindex | ops.Concat))
        and all(x in wide or x.data is not None for x in floats)
        and any(x.dtype is DType.F32 for x in (*floats, *node.results))
    )
