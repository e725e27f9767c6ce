"""Give a Graph the precision that the user asked for.

`model` keeps its types. `f16` and `fp8` make floating-point values F16; for `fp8`, a later pass
rounds the operands of products further.

Integers and booleans stay as they are. So does arithmetic on integers that have just become F32, such
as positions on their way to a rotary table, until something else needs it, and so does
`delicate` arithmetic. A mask's fill, which is often far beyond F16, becomes the least F16 instead.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from tilewright.graph import ops
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.links import Link
from tilewright.graph.passes.delicate import Delicate, find_delicate
from tilewright.graph.passes.masks import clipped_to_f16, logits_of, mask_inputs, narrowed_on_chip
from tilewright.graph.passes.narrowing import pads_with_misfit
from tilewright.graph.passes.rewrite import Rewriter
from tilewright.numerics import DType

PRECISIONS = ("model", "f16", "fp8")


def set_precision(block: Block, precision: str, in_f32: Container[Node] = ()) -> Block:
    """`in_f32` are the nodes that a later pass widens again. A softmax among them keeps its mask in F32."""
    if precision == "model":
        return block
    return _Narrower(block, find_delicate(block, in_f32), {}).narrowed(mask_inputs(block, logits_of(block)))


def widened(block: Block) -> Block:
    """A block in F32 between its inputs and its outputs."""
    rewriter = Rewriter()

    def cast(x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype or not x.size else rewriter.emit(ops.Cast(dtype), [x], Origin(x.name))[0]

    wide = {x: cast(x, DType.F32) for x in block.inputs if x.dtype is DType.F16}
    _emit_in_f32(rewriter, block, wide)
    outputs = tuple(x if x.data is not None else cast(wide.get(x, x), x.dtype) for x in block.outputs)
    return Block(block.inputs, tuple(rewriter.nodes), outputs)


def _emit_in_f32(rewriter: Rewriter, block: Block, wide: dict[Value, Value]) -> None:
    """Copy a block's nodes. `wide` has the F32 form of each F16 input, and gains that of each other value."""
    wide |= {
        x: replace(x, dtype=DType.F32) for x in block.users if x.data is not None and x.dtype is DType.F16
    }
    for node in block.nodes:
        op = ops.Cast(DType.F32) if node.op == ops.Cast(DType.F16) else node.op
        if isinstance(op, ops.Repeat):
            op = replace(op, body=_body_in_f32(op.body))
        results = rewriter.emit(op, [wide.get(x, x) for x in node.operands], node.origin)
        wide.update(zip(node.results, results, strict=True))


def _body_in_f32(body: Block) -> Block:
    rewriter, wide = Rewriter(), {x: replace(x, dtype=DType.F32) for x in body.inputs if x.dtype is DType.F16}
    _emit_in_f32(rewriter, body, wide)
    inputs, outputs = (tuple(wide.get(x, x) for x in values) for values in (body.inputs, body.outputs))
    return Block(inputs, tuple(rewriter.nodes), outputs)


class _Narrower:
    """Rewrites one block in F16. A value may also have a *twin*, which is the same value in F32."""

    def __init__(self, block: Block, delicate: Delicate, twins: dict[Value, Value]) -> None:
        """`twins` stand beside some of the block's inputs. The caller must make inputs of them."""
        self.block, self.delicate, self.twins = block, delicate, dict(twins)
        self.logits = logits_of(block)
        self.graph = Rewriter()
        self.after_delicate: set[Value] = set()  # the values whose twins come from delicate nodes

    def narrowed(self, masks: Sequence[Value] = ()) -> Block:
        """`masks` are inputs that stay in F32, since the host would clip them and warn."""
        block, graph = self.block, self.graph
        for x in (*block.inputs, *(x for x in block.users if x.data is not None)):
            if x.dtype.is_float:
                is_mask = x in self.delicate.masks and x in self.logits
                graph.substitute([x], [replace(clipped_to_f16(x) if is_mask else x, dtype=DType.F16)])
            if x in self.delicate.constants:
                self.twins[x] = x
        inputs = tuple(x if x in masks else graph[x] for x in block.inputs)
        for x in masks:
            graph.substitute([x], [narrowed_on_chip(graph, x)])
            self.twins[x] = x
        for node in block.nodes:
            if isinstance(node.op, Link):
                self._keep_types(node)
            elif node.op.has_effects or not self._kept_wide(node):
                self._narrow(node)
        return replace(graph.finish(block), inputs=inputs)

    def _keep_types(self, node: Node) -> None:
        """Other chips count on the types of what crosses a link."""
        graph = self.graph
        operands = [self._in_own_type(x, node.origin) for x in node.operands]
        for old, result in zip(node.results, graph.emit(node.op, operands, node.origin), strict=True):
            if result.dtype is DType.F32:
                self.twins[old] = result
                (result,) = graph.emit(ops.Cast(DType.F16), [result], node.origin)
            graph.substitute([old], [result])

    def _kept_wide(self, node: Node) -> bool:
        """Emit a node in F32 if it needs that. Returns whether its result then has a stand-in."""
        graph, op, old = self.graph, node.op, node.results[0]
        delicate, follows = node in self.delicate.nodes, not self.after_delicate.isdisjoint(node.operands)
        stays = delicate or _is_light_and_wide(node, self.twins)
        if not delicate and (old in self.logits or not (stays or (follows and isinstance(op, ops.Map)))):
            return False
        (result,) = graph.emit(op, [self._in_own_type(x, node.origin) for x in node.operands], node.origin)
        if result.dtype.is_float and stays:
            self.twins[old] = result
            if delicate or follows:
                self.after_delicate.add(old)
        if result.dtype.is_float and isinstance(op, ops.Reindex | ops.Cast) and not pads_with_misfit(node):
            return False  # these are cheaper to do again in F16
        if result.dtype is DType.F32:
            (result,) = graph.emit(ops.Cast(DType.F16), [result], node.origin)
        graph.substitute([old], [result])
        return True

    def _in_own_type(self, x: Value, origin: Origin) -> Value:
        if x in self.twins or x.data is not None:
            return self.twins.get(x, x)
        if x.dtype is not DType.F32:
            return self.graph[x]
        return self.graph.emit(ops.Cast(DType.F32), [self.graph[x]], origin)[0]

    def _narrow(self, node: Node) -> None:
        graph, op = self.graph, node.op
        if isinstance(op, ops.Repeat):
            self._narrow_loop(node, op)
        elif isinstance(op, ops.Cast) and op.dtype.is_float and node.operands[0].dtype.is_float:
            graph.substitute(node.results, graph.operands(node))
        elif isinstance(op, ops.Cast) and op.dtype.is_float:
            graph.copy(node, ops.Cast(DType.F16))
        elif op == ops.Map("gelu"):
            graph.copy(node, ops.Map("gelu_tanh"))  # within 0.0005 of it, at under a third of the cycles
        else:
            graph.copy(node)

    def _narrow_loop(self, node: Node, loop: ops.Repeat) -> None:
        """An operand that has a twin enters the body in whichever of its forms are used there."""
        pairs = list(zip(loop.body.inputs, node.operands, strict=True))
        twins = {inner: replace(inner) for inner, outer in pairs[loop.carried :] if outer in self.twins}
        body = _Narrower(loop.body, self.delicate, twins).narrowed()
        entering: list[tuple[int, Value, Value]] = []
        for i, (inner, outer) in enumerate(pairs):
            needs_twin = inner in twins and bool(body.users[twins[inner]])
            if not needs_twin or body.users[body.inputs[i]]:
                entering.append((i, body.inputs[i], self.graph[outer]))
            if needs_twin:
                entering.append((i, twins[inner], self.twins[outer]))
        body = replace(body, inputs=tuple(inner for _, inner, _ in entering))
        loop = replace(loop, body=body, sliced=sum(loop.is_sliced(i) for i, _, _ in entering))
        operands = [outer for _, _, outer in entering]
        self.graph.substitute(node.results, self.graph.emit(loop, operands, node.origin))


def _is_light_and_wide(node: Node, twins: dict[Value, Value]) -> bool:
    """Whether this is light arithmetic whose floating-point operands are all constants or have twins."""
    op, floats = node.op, [x for x in node.operands if x.dtype.is_float]
    outer_product = isinstance(op, ops.MatMul) and node.operands[0].shape[-1] == 1
    return (
        (outer_product or isinstance(op, ops.Map | ops.Cast | ops.Reduce | ops.Reindex | ops.Concat))
        and all(x in twins or x.data is not None for x in floats)
        and any(x.dtype is DType.F32 for x in (*floats, *node.results))
    )
