"""Recognise softmax, layer norm, RMS norm, GELU, sigmoid and erfc when they arrive written out.

A *formula* is a subgraph that depends on one value and on constants that are single numbers. Its views
must be exactly reshapes, or the spreading of a number along its row. It is replaced only if its normal
form is that of a function's definition, so any spelling is recognised and no guard is ever dropped.

This saves more than cycles: written out, x³ and a sum of squares overflow F16. The one operation gives
the mathematical result where such a step would have overflowed.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilewright.graph import ops
from tilewright.graph.constants import make_constant, uniform
from tilewright.graph.ir import Block, Node, Op, Value
from tilewright.graph.passes.definitions import function_of_elements, function_of_rows
from tilewright.graph.passes.normal_form import Form, NoNormalForm, X, apply, as_form, reduce_rows
from tilewright.graph.passes.norms import repeated_row
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.layout import View
from tilewright.numerics import DType

MOST_NODES, MOST_SOURCES = 128, 8
"""How far back to look. XLA writes erfc in about 60 nodes."""

_MUL = ops.Map("mul")
_LAST_STEPS = {ops.Map(name) for name in ("add", "sub", "mul", "div", "select")}
_TRANSCENDENTAL = {ops.Map(name) for name in ("erf", "erfc", "tanh", "exp", "sigmoid")}


class Formula(NamedTuple):
    source: Value
    nodes: list[Node]

    @property
    def width(self) -> int:
        """The length of the rows that it reduces, or 1 if it reduces none."""
        return next((x.operands[0].shape[-1] for x in self.nodes if isinstance(x.op, ops.Reduce)), 1)

    def normal_form(self) -> Form:
        known = {self.source: X}
        for node in self.nodes:
            operands = [known[x] if x.data is None else as_form(uniform(x) or 0.0) for x in node.operands]
            if isinstance(node.op, ops.Map):
                form = apply(node.op.function, *operands)
            elif isinstance(node.op, ops.Reduce):
                form = reduce_rows(node.op.function, operands[0], self.width) * node.op.scale
            else:
                form = operands[0]
            known[node.results[0]] = form
        return form


@in_loops_too
def recognise(block: Block) -> Block:
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        if node.op in _LAST_STEPS and node.results[0].dtype.is_float:
            result = graph[node.results[0]]
            if simpler := _recognised(graph, result) or _norm_scaled_early(graph, result):
                graph.substitute(node.results, [simpler])
    return graph.finish(block)


def _recognised(graph: Peephole, result: Value) -> Value | None:
    """`result` as one operation on an earlier value, if it is one."""
    formulas = islice(_formulas(graph, result), MOST_SOURCES)
    found = [(op, formula) for formula in formulas if (op := _operation(formula, result))]
    if not found:
        return None
    # A layer norm ends in an RMS norm, and a softmax in one without its shift, so the longest formula wins.
    # But a norm keeps a scale before it, which may be what stops its squares from overflowing.
    op, formula = found[-1]
    if isinstance(last := op, ops.Norm):
        op, formula = next((x, f) for x, f in found if isinstance(x, ops.Norm) and x.centred == last.centred)
    x, width, origin = formula.source, formula.width, graph.producers[result].origin
    shape = result.shape if width in (1, *result.shape[-1:]) else (x.size // width, width)
    operands = [graph.reshaped(x, shape, origin)]
    if isinstance(op, ops.Norm):
        operands += [make_constant(np.full(width, number), "", x.dtype) for number in (1, 0)]
    return graph.reshaped(graph.emit(op, operands, origin)[0], result.shape, origin)


def _operation(formula: Formula, result: Value) -> Op | None:
    x, width = formula.source, formula.width
    if (x.size, x.dtype) != (result.size, result.dtype) or not _keeps_to_rows(formula):
        return None
    steps = {node.op for node in formula.nodes}
    if x.dtype is DType.F32 and ops.Cast(DType.F16) in steps:  # the model asks for this rounding
        return None
    if width == 1 and steps.isdisjoint(_TRANSCENDENTAL):
        return None
    try:
        form = formula.normal_form()
    except NoNormalForm:
        return None
    return function_of_elements(form, x.dtype) if width == 1 else function_of_rows(form, width)


def _formulas(graph: Peephole, result: Value) -> Iterator[Formula]:
    """The formulas that give `result`, shortest first."""
    needed, nodes = {result}, list[Node]()
    while needed and len(nodes) < MOST_NODES:
        node = graph.producers.get(max(needed, key=graph.age))
        if not node or not _may_take_part(node):
            return
        needed = needed - {*node.results} | {x for x in node.operands if x.data is None}
        nodes.insert(0, node)
        if len(needed) == 1:
            yield Formula(next(iter(needed)), list(nodes))


def _may_take_part(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return node.op.dtype.is_float and node.operands[0].dtype.is_float
    return isinstance(node.op, ops.Map | ops.Reduce | ops.Reindex) and all(
        x.data is None or uniform(x) is not None for x in node.operands
    )


def _keeps_to_rows(formula: Formula) -> bool:
    """Whether each value has an element for each of the source's, or one for each of its rows."""
    size, width = formula.source.size, formula.width
    if size % width:
        return False
    spread = View.strided([size // width, width], [1, 0], 0, size // width)
    for node in formula.nodes:
        op, operand = node.op, node.operands[0]
        if isinstance(op, ops.Reindex) and not (op.view.is_identity or op.view == spread):
            return False
        if isinstance(op, ops.Reduce) and (width == 1 or (operand.size, operand.shape[-1]) != (size, width)):
            return False
    return True


def _norm_scaled_early(graph: Peephole, result: Value) -> Value | None:
    """A norm in the form x × (its factor × its scales), as Flax has it."""
    node = graph.producers[result]
    for x, factors in graph.both_ways(node, _MUL):
        for factor, scales in graph.both_ways(graph.producers.get(factors), _MUL):
            if not repeated_row(graph, scales, node.origin):
                continue
            if normed := _recognised(graph, graph.emit(_MUL, [x, factor], node.origin)[0]):
                return graph.emit(_MUL, [normed, scales], node.origin)[0]
    return None
