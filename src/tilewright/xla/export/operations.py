"""Each kind of operation, but for the loop, as HLO."""

import math
from collections.abc import Callable
from functools import singledispatch

from tilewright.frontends.hlo.rules.elementwise import FUNCTIONS
from tilewright.graph import Op, ops
from tilewright.graph.constants import neutral
from tilewright.graph.packed import Expand
from tilewright.kernels.functions import REDUCTIONS
from tilewright.kernels.sorting import Ordering
from tilewright.numerics import DType
from tilewright.numerics.packing import levels
from tilewright.xla.export.emitter import Emitter, Instruction
from tilewright.xla.export.views import viewed
from tilewright.xla.literals import tuple_shape

OPCODES = {name: opcode for opcode, name in FUNCTIONS.items()} | {
    **{name: name.upper() for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": "divide",
    "rem": "remainder",
    "pow": "power",
    "max": "maximum",
    "min": "minimum",
    "select": "select",
    "shift_left": "shift-left",
    "shift_right": "shift-right-arithmetic",
    "shift_right_logical": "shift-right-logical",
}


def _gelu(e: Emitter, x: Instruction, centred: Instruction) -> Instruction:
    return e.map("multiply", e.map("multiply", x, 0.5), e.map("add", centred, 1))


def _gelu_tanh(e: Emitter, x: Instruction) -> Instruction:
    cubic = e.map("multiply", e.map("multiply", e.map("multiply", x, x), x), 0.044715)
    return _gelu(e, x, e.map("tanh", e.map("multiply", e.map("add", x, cubic), math.sqrt(2 / math.pi))))


def _root(e: Emitter, x: Instruction, sign: int, offset: int) -> Instruction:
    """√(±x² + offset)."""
    return e.map("sqrt", e.map("add", e.map("multiply", e.map("multiply", x, x), sign), offset))


def _hyperbolic(e: Emitter, x: Instruction, exponential: str, joined: str) -> Instruction:
    return e.map(
        "multiply", e.map(joined, e.map(exponential, x), e.map(exponential, e.map("negate", x))), 0.5
    )


def _asinh(e: Emitter, x: Instruction) -> Instruction:
    return e.map("multiply", e.map("sign", x), e.map("log", e.map("add", e.map("abs", x), _root(e, x, 1, 1))))


def _atanh(e: Emitter, x: Instruction) -> Instruction:
    return e.map(
        "multiply",
        e.map("subtract", e.map("log-plus-one", x), e.map("log-plus-one", e.map("negate", x))),
        0.5,
    )


FORMULAS: dict[str, Callable[[Emitter, Instruction], Instruction]] = {
    "relu": lambda e, x: e.map("maximum", x, 0),
    "log2": lambda e, x: e.map("divide", e.map("log", x), math.log(2)),
    "log10": lambda e, x: e.map("divide", e.map("log", x), math.log(10)),
    "atan": lambda e, x: e.map("atan2", x, 1),
    "erfc": lambda e, x: e.map("subtract", 1, e.map("erf", x)),
    "gelu": lambda e, x: _gelu(e, x, e.map("erf", e.map("multiply", x, math.sqrt(0.5)))),
    "gelu_tanh": _gelu_tanh,
    "asin": lambda e, x: e.map("atan2", x, _root(e, x, -1, 1)),
    "acos": lambda e, x: e.map("atan2", _root(e, x, -1, 1), x),
    "sinh": lambda e, x: _hyperbolic(e, x, "exponential-minus-one", "subtract"),
    "cosh": lambda e, x: _hyperbolic(e, x, "exponential", "add"),
    "asinh": _asinh,
    "acosh": lambda e, x: e.map("log", e.map("add", x, _root(e, x, 1, -1))),
    "atanh": _atanh,
}
"""For functions that have no opcode, or one that not every back end of XLA takes."""


@singledispatch
def emit(op: Op, e: Emitter, *operands: Instruction) -> list[Instruction]:
    raise NotImplementedError(f"{op} has no form in HLO")


@emit.register
def _(op: ops.Reindex, e: Emitter, x: Instruction) -> list[Instruction]:
    return [viewed(e, x, op.view, op.shape)]


@emit.register
def _(op: ops.Concat, e: Emitter, *parts: Instruction) -> list[Instruction]:
    return [e.concatenate(parts, op.axis)]


@emit.register
def _(op: ops.Map, e: Emitter, *operands: Instruction) -> list[Instruction]:
    name = op.function
    return [FORMULAS[name](e, operands[0]) if name in FORMULAS else e.map(OPCODES[name], *operands)]


@emit.register
def _(op: ops.Cast, e: Emitter, x: Instruction) -> list[Instruction]:
    return [e.map("NE", x, 0) if op.dtype is DType.BOOL else e.convert(x, op.dtype.wide.name)]


@emit.register
def _(op: ops.Reduce, e: Emitter, x: Instruction) -> list[Instruction]:
    dtype = {"bool": DType.BOOL, "int32": DType.I32}.get(x.type, DType.F32)
    result = e.reduce(OPCODES[REDUCTIONS[op.function]], x, neutral(op.function, dtype))
    return [result if op.scale == 1 else e.map("multiply", result, op.scale)]


@emit.register
def _(op: ops.Sort, e: Emitter, keys: Instruction, values: Instruction) -> list[Instruction]:
    inner, kinds = e.nested("comparator"), (keys.type, keys.type, values.type, values.type)
    a, b, *pair = (inner.add("parameter", (), kind, parameter_number=i) for i, kind in enumerate(kinds))
    total = {"comparison_type": "TOTALORDER"} if keys.type != "int32" else {}
    if total and Ordering.TOTAL not in op.ordering:  # one 0, and one NaN
        a, b = (inner.map("select", inner.map("EQ", x, 0), 0, x) for x in (a, b))
        a, b = (inner.map("select", inner.map("NE", x, x), math.nan, x) for x in (a, b))
    earlier, equal = (
        inner.add("compare", (), "bool", a, b, comparison_direction=direction, **total)
        for direction in ("GT" if Ordering.DESCENDING in op.ordering else "LT", "EQ")
    )
    called = inner.finish(inner.map("or", earlier, inner.map("and", equal, inner.map("LT", *pair))))
    shape, axes = tuple_shape([keys.proto.shape, values.proto.shape]), [len(keys.shape) - 1]
    both = e.add("sort", shape, "tuple", keys, values, dimensions=axes, called_computation_ids=[called])
    return e.parts(both, [keys, values])


@emit.register
def _(op: ops.MatMul, e: Emitter, left: Instruction, right: Instruction) -> list[Instruction]:
    batch = range(len(right.shape) - 2)
    numbers = {
        "lhs_contracting_dimensions": [len(left.shape) - 1],
        "rhs_contracting_dimensions": [len(batch)],
        "lhs_batch_dimensions": batch,
        "rhs_batch_dimensions": batch,
    }
    return [
        e.add(
            "dot", (*left.shape[:-1], right.shape[-1]), left.type, left, right, dot_dimension_numbers=numbers
        )
    ]


@emit.register
def _(op: Expand, e: Emitter, words: Instruction, *by_group: Instruction) -> list[Instruction]:
    """Each code is shifted out of its word, and looked up in a table of levels."""
    packing, axes = op.packing, range(len(words.shape))
    shape = (*words.shape, packing.per_word)
    shifts = e.map("multiply", e.iota(shape, len(words.shape)), packing.bits)
    shifted = e.map("shift-right-logical", e.broadcast(words, shape, axes), shifts)
    codes = e.reshape(e.map("and", shifted, 2**packing.bits - 1), [math.prod(shape)])
    (numbers,) = emit(ops.Gather(), e, e.constant(levels(packing.kind)[:, None]), codes)
    groups = (*by_group[0].shape, math.prod(shape) // math.prod(by_group[0].shape))
    weights = e.reshape(numbers, groups)
    for opcode, x in zip(("multiply", "add"), by_group, strict=False):
        weights = e.map(opcode, weights, e.broadcast(e.convert(x, "float32"), groups, axes))
    return [e.reshape(e.convert(weights, "float16"), (*shape[:-2], shape[-2] * shape[-1]))]


@emit.register
def _(op: ops.Norm, e: Emitter, x: Instruction, *parameters: Instruction) -> list[Instruction]:
    def mean(x: Instruction) -> Instruction:
        return e.map("divide", e.reduce("add", x, 0), x.shape[-1])

    x = e.map("subtract", x, e.along_rows(mean(x), x)) if op.centred else x
    factors = e.map("rsqrt", e.map("add", mean(e.map("multiply", x, x)), op.epsilon))
    scales, biases = (e.broadcast(row, x.shape, [len(x.shape) - 1]) for row in parameters)
    return [e.map("add", e.map("multiply", e.map("multiply", x, e.along_rows(factors, x)), scales), biases)]


@emit.register
def _(op: ops.Softmax, e: Emitter, x: Instruction) -> list[Instruction]:
    x = x if op.scale == 1 else e.map("multiply", x, op.scale)
    terms = e.map("exponential", e.map("subtract", x, e.along_rows(e.reduce("maximum", x, -math.inf), x)))
    sums = e.reduce("add", terms, 0)
    return [e.map("divide", terms, e.along_rows(sums, x))] if op.divided else [terms, sums]


@emit.register
def _(op: ops.Custom, e: Emitter, *operands: Instruction) -> list[Instruction]:
    """Its meaning is Python, which HLO cannot hold."""
    x = operands[0]
    shape = (*x.shape[:-1], op.width) if op.columns else x.shape
    return [e.add("custom-call", shape, x.type, *operands, custom_call_target=f"tilewright.{op}")]


def _rows_at(
    e: Emitter, table: Instruction, positions: Instruction, otherwise: Instruction | float
) -> Instruction:
    numbers = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1}
    (height, width), fields = table.shape, {"gather_dimension_numbers": numbers}
    rows = e.add(
        "gather",
        (*positions.shape, width),
        table.type,
        table,
        positions,
        gather_slice_sizes=[1, width],
        **fields,
    )
    inside = e.map("and", e.map("GE", positions, 0), e.map("LT", positions, height))
    return e.map("select", e.along_rows(inside, rows), rows, otherwise)


@emit.register
def _(op: ops.Gather, e: Emitter, table: Instruction, positions: Instruction) -> list[Instruction]:
    return [_rows_at(e, table, positions, 0)]


@emit.register
def _(
    op: ops.Update, e: Emitter, table: Instruction, starts: Instruction, windows: Instruction
) -> list[Instruction]:
    """Each row looks up the last one that is written to it. A scatter would not say which wins."""
    places, written = windows.shape[:2], math.prod(windows.shape[:2])
    targets = e.reshape(e.map("add", e.broadcast(starts, places, [0]), e.iota(places, 1)), [written])
    pairs = (table.shape[0], written)
    hits = e.map("EQ", e.iota(pairs, 0), e.broadcast(targets, pairs, [1]))
    last = e.reduce("maximum", e.map("select", hits, e.iota(pairs, 1), -1), -1)
    return [_rows_at(e, e.reshape(windows, (written, table.shape[1])), last, table)]


@emit.register
def _(op: ops.Scatter, e: Emitter, *operands: Instruction) -> list[Instruction]:
    table = operands[0]
    numbers = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    fields = {
        "scatter_dimension_numbers": {**numbers, "index_vector_dim": 1},
        "called_computation_ids": [e.combiner(OPCODES[REDUCTIONS[op.function]], table.type)],
    }
    return [e.add("scatter", table.shape, table.type, *operands, **fields)]
