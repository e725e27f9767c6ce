"""Recognise GELU, sigmoid, softmax, layer norm and RMS norm when they arrive written out.

Every framework spells these in its own way, so nothing here matches a spelling. A *formula* is a
subgraph that depends on one value and on constants that are single numbers. Its views must be exactly
reshapes, or the spreading of a number along its row; its arithmetic is then judged by what it computes,
on every F16 number and beyond for a function of one element, and on rows of every magnitude otherwise.

This saves more than cycles: written out, x³ and a sum of squares overflow F16.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import ops
from tilewright.graph.constants import make_constant, uniform
from tilewright.graph.ir import Block, Node, Origin, Value
from tilewright.graph.passes.rewrite import Peephole, in_loops_too
from tilewright.kernels.functions import FUNCTIONS
from tilewright.layout import View
from tilewright.numerics import DType

MOST_NODES, MOST_SOURCES = 128, 8
"""How far back to look. XLA writes erfc in about 60 nodes."""

TOLERANCES = {DType.F32: 1e-5, DType.F16: 2e-3}
"""Relative. A formula's constants have been rounded to its type."""

ADD, MUL, DIV = map(ops.Map, ("add", "mul", "div"))
_TRANSCENDENTAL = {ops.Map(name) for name in ("erf", "erfc", "tanh", "exp", "sigmoid")}


class Formula(NamedTuple):
    source: Value
    nodes: list[Node]

    def __call__(self, probes: Array) -> Array:
        """In F64. A row's statistic is a column, which broadcasting spreads."""
        known = {self.source: probes}
        for node in self.nodes:
            op, operands = node.op, [known[x] if x.data is None else _number(x) for x in node.operands]
            if isinstance(op, ops.Reduce):
                rows = np.broadcast_to(operands[0], probes.shape)
                operands = [op.evaluate(rows)[0][:, None]]
            known[node.results[0]] = op.evaluate(*operands)[0] if isinstance(op, ops.Map) else operands[0]
        return known[self.nodes[-1].results[0]]

    def numbers(self) -> list[float]:
        return [uniform(x) or 0.0 for node in self.nodes for x in node.operands if x.data is not None]


def _number(constant: Value) -> Array:
    return np.array(uniform(constant), np.float64 if constant.dtype.is_float else constant.dtype.wide)


@in_loops_too
def recognise(block: Block) -> Block:
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        if node.op in (MUL, DIV) and node.results[0].dtype.is_float:
            result = graph[node.results[0]]
            graph.substitute(
                node.results, [_recognised(graph, result) or _scaled_early(graph, result) or result]
            )
    return graph.finish(block)


def _recognised(graph: Peephole, result: Value) -> Value | None:
    """The formula that reaches furthest back wins, since a layer norm ends in an RMS norm."""
    origin = graph.producers[result].origin
    for formula in reversed(list(islice(_formulas(graph, result), MOST_SOURCES))):
        x = formula.source
        if (x.size, x.dtype) != (result.size, result.dtype):
            continue
        widths = {node.operands[0].shape[-1] for node in formula.nodes if isinstance(node.op, ops.Reduce)}
        if len(widths) > 1 or not _keeps_to_rows(formula, width := max(widths, default=1)):
            continue
        if op := _of_rows(formula, width) if widths else _of_elements(formula):
            x = graph.reshaped(
                x, result.shape if width in (1, *result.shape[-1:]) else (x.size // width, width), origin
            )
            parameters = [
                make_constant(np.full(width, n), "", x.dtype) for n in (1, 0) if isinstance(op, ops.Norm)
            ]
            return graph.reshaped(graph.emit(op, [x, *parameters], origin)[0], result.shape, origin)
    return None


def _formulas(graph: Peephole, result: Value) -> Iterator[Formula]:
    """Ever longer ones that give `result`."""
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
    return (
        isinstance(node.op, ops.Map | ops.Reduce | ops.Reindex)
        and node.op not in (ops.Map("gelu"), ops.Map("gelu_tanh"))
        and all(x.data is None or uniform(x) is not None for x in node.operands)
    )


def _keeps_to_rows(formula: Formula, width: int) -> bool:
    """Whether each value has an element for each of the source's, or one for each of its rows."""
    size = formula.source.size
    spread = View.strided([size // width, width], [1, 0], 0, size // width)
    return size % width == 0 and all(
        node.op.view.is_identity or node.op.view == spread
        if isinstance(node.op, ops.Reindex)
        else not isinstance(node.op, ops.Reduce) or (width > 1 and node.operands[0].size == size)
        for node in formula.nodes
    )


@cache
def _elements() -> tuple[Array, Array]:
    """A few numbers, which dismiss most formulas, and then very many."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    magnitudes = np.concatenate([halves, np.geomspace(1e-12, 1e38, 500)])
    return np.linspace(-3, 3, 7), np.concatenate([magnitudes, -magnitudes])


def _of_elements(formula: Formula) -> ops.Map | None:
    if len(formula.nodes) < 2 or not _TRANSCENDENTAL.intersection(node.op for node in formula.nodes):
        return None
    tolerance = TOLERANCES[formula.source.dtype]

    def agrees(name: str, x: Array) -> bool:
        wanted = FUNCTIONS[name](x)
        # Below zero, a written-out GELU is the small difference of two numbers, and rough.
        scale = np.abs(wanted) + 1e-30 if name == "sigmoid" else np.abs(x)
        return bool((np.abs(formula(x) - wanted) <= tolerance * scale).all())

    few, many = _elements()
    names = sorted(
        ("gelu", "gelu_tanh", "sigmoid"), key=lambda name: np.abs(formula(few) - FUNCTIONS[name](few)).max()
    )
    return ops.Map(names[0]) if agrees(names[0], few) and agrees(names[0], many) else None


@lru_cache(maxsize=4)
def _rows(width: int) -> Array:
    """Of magnitudes from 1e-8 to 1e16: about zero, all negative, and with one outlier."""
    rows = np.random.default_rng(0).standard_normal((3, 16, width))
    rows[1] -= 5
    rows[2, :, width // 2] = 30
    return np.asarray((rows * 10.0 ** np.r_[-8:5, 8, 12, 16][:, None]).reshape(-1, width))


def _of_rows(formula: Formula, width: int) -> ops.Softmax | ops.Norm | None:
    x = _rows(width)
    with np.errstate(all="ignore"):
        got = formula(x)
        defined = np.isfinite(got).all(axis=1)  # a softmax that subtracts no maximum overflows
        if got.shape != x.shape or defined.mean() < 0.5:
            return None
        x, got, ones = x[defined], got[defined], np.ones(width)
        epsilons = sorted({0.0, *(number for number in formula.numbers() if 0 < number <= 1)})
        candidates: list[ops.Softmax | ops.Norm] = [ops.Softmax()]
        candidates += [ops.Norm(epsilon, centred) for epsilon in epsilons for centred in (True, False)]
        for op in candidates:
            wanted = op.evaluate(x, ones, 0 * ones)[0]
            scale = np.abs(wanted).max(axis=1, keepdims=True) if isinstance(op, ops.Norm) else wanted + 1e-30
            if (np.abs(got - wanted) <= TOLERANCES[formula.source.dtype] * scale).all():
                return op
    return None


def _scaled_early(graph: Peephole, result: Value) -> Value | None:
    """A norm in the form x × (its factor × its scales), as Flax has it."""
    node = graph.producers[result]
    for x, factors in graph.both_ways(node, MUL):
        for factor, scales in graph.both_ways(graph.producers.get(factors), MUL):
            if _one_row(graph, scales, node.origin) and (
                normed := _recognised(graph, graph.emit(MUL, [x, factor], node.origin)[0])
            ):
                return graph.emit(MUL, [normed, scales], node.origin)[0]
    return None


def _one_row(graph: Peephole, value: Value, origin: Origin) -> Value | None:
    """The row that every row of a value is, if it is a broadcast of one."""
    width = value.shape[-1] if value.shape else 1
    first = View.strided([width], [1], 0, value.size)
    spread = View.strided([value.size // width, width], [0, 1], 0, width)
    maker = graph.producers.get(value)
    if value.data is not None:
        view = View.of_array(value.data)[1]
    else:
        view = maker.op.view if maker and isinstance(maker.op, ops.Reindex) else View.identity(value.size)
    return (
        graph.apply(ops.Reindex(first, (width,)), [value], origin)
        if view.then(first).then(spread) == view
        else None
    )


@in_loops_too
def complete_norms(block: Block) -> Block:
    """Give a norm the casts around it, and the scales and biases that follow it, if it has none."""
    graph = Peephole()
    for node in block.nodes:
        graph.copy(node)
        for position, operand in enumerate(node.operands):
            norm = graph.producers.get(graph[operand])
            if (
                norm
                and isinstance(norm.op, ops.Norm)
                and block.sole_user(operand)
                and (operands := _absorbing(graph, norm, node, position))
            ):
                graph.substitute(node.results, graph.emit(norm.op, operands, norm.origin))
                break
    return graph.finish(block)


def _absorbing(graph: Peephole, norm: Node, user: Node, position: int) -> list[Value] | None:
    """The operands with which a norm would also do what its user does."""
    x, scales, biases = norm.operands
    unscaled, unbiased = (
        y.data is not None and bool((y.data == number).all()) for y, number in ((scales, 1), (biases, 0))
    )
    if isinstance(user.op, ops.Cast):
        widening = graph.producers.get(x)
        if (
            widening
            and widening.op == ops.Cast(DType.F32)
            and widening.operands[0].dtype is user.op.dtype is DType.F16
            and unscaled
            and unbiased
        ):
            return [*widening.operands, *(graph.apply(user.op, [y], user.origin) for y in (scales, biases))]
    elif unbiased and (user.op == ADD or (user.op == MUL and unscaled)):
        row = _one_row(graph, graph[user.operands[1 - position]], user.origin)
        return [x, scales, row] if row and user.op == ADD else [x, row, biases] if row else None
    return None
