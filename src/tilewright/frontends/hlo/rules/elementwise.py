"""Constants, conversions and functions of each element.

The translator wraps every result to its integer type (see `frontends/integers.py`). A u32 is carried as
its 32 bits, so it is ordered with its top bit flipped.
"""

import math

import numpy as np

from tilewright.arrays import distinct
from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.translator import Translator, Tree, carried_as, carrier, nested, rule
from tilewright.frontends.integers import IntegerGraph, signed
from tilewright.graph import Graph, Value
from tilewright.graph.composites import clamp, dtype_for, full, iota, is_finite, power
from tilewright.graph.constants import uniform
from tilewright.xla.literals import read_literal

TOP_BIT = -(2**31)

FUNCTIONS = {
    **{name: name for name in ("abs", "sign", "floor", "ceil", "sqrt", "rsqrt", "cbrt", "log", "erf")},
    **{name: name for name in ("tan", "asin", "acos", "atan2", "sinh", "cosh", "tanh")},
    **{name: name for name in ("asinh", "acosh", "atanh", "add", "and", "or", "xor", "not")},
    "subtract": "sub",
    "multiply": "mul",
    "negate": "neg",
    "round-nearest-even": "round",
    "round-nearest-afz": "round_away",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "logistic": "sigmoid",
    "sine": "sin",
    "cosine": "cos",
}
"""The Graph's name for each opcode that needs no more than that."""


def is_limit(i: Instruction) -> bool:
    """Whether it is the least or greatest s64, which only starts reductions, so that the I32's will do."""
    starts = i.users and all(
        x.opcode in ("reduce", "reduce-window") and x.operands[0] is not i for x in i.users
    )
    return bool(starts) and list(i.proto.literal.s64s) in ([-(2**63)], [2**63 - 1])


@rule("constant", pointwise=True)
def constant(t: Translator, i: Instruction) -> Tree:
    arrays = read_literal(i.proto.literal)
    if is_limit(i):
        arrays = [arrays[0].clip(TOP_BIT, ~TOP_BIT)]
    name = i.proto.metadata.op_name or i.proto.name
    values = [t.g.constant(signed(array), name if array.size > 1 else "") for array in arrays]
    return nested(i.proto.literal.shape, iter(values))


@rule("iota")
def counting(t: Translator, i: Instruction) -> Value:
    return iota(t.g, i.shape, i.proto.dimensions[0], carrier(i.proto.shape))


@rule(*FUNCTIONS, pointwise=True)
def function(t: Translator, i: Instruction, *operands: Value) -> Value:
    name = FUNCTIONS[i.opcode]
    if i.type == "bool":
        name = {"add": "or", "mul": "and"}.get(name, name)
    if i.type == "uint32" and name in ("abs", "sign"):
        return operands[0] if name == "abs" else t.g.cast(t.g.cast(operands[0], "bool"), "i32")
    return t.g.map(name, *operands)


@rule("power", pointwise=True)
def raised(t: Translator, i: Instruction, x: Value, exponent: Value) -> Value:
    if i.type == "uint32" and (exponent.data is None or exponent.data.min() < 0):
        raise UnsupportedError("power with a uint32 exponent")
    return power(t.g, x, exponent)


@rule("divide", "remainder", pointwise=True)
def divide(t: Translator, i: Instruction, x: Value, y: Value) -> Value:
    g = t.g
    if i.type != "uint32":
        return g.map(i.opcode[:3], x, y)
    # Half of x is not negative, and twice its quotient is at most one short.
    even = g.map("shift_left", g.map("div", g.map("shift_right_logical", x, 1), y), 1)
    even = g.map("select", g.map("lt", y, 0), 0, even)
    rest = g.map("sub", x, g.map("mul", even, y))
    short = g.map("ge", ordered(g, rest, i.type), ordered(g, y, i.type))
    if i.opcode == "remainder":
        return g.map("sub", rest, g.map("select", short, y, 0))
    return g.map("or", even, g.cast(short, "i32"))


def ordered(g: Graph, x: Value, name: str) -> Value:
    """A value that compares as `x` would in the type `name`. Doing it twice gives `x` back."""
    return g.map("xor", x, TOP_BIT) if name == "uint32" else x


@rule("maximum", "minimum", pointwise=True)
def extreme(t: Translator, i: Instruction, x: Value, y: Value) -> Value:
    name = i.opcode[:3]
    for kept, other in ((x, y), (y, x)):
        if uniform(other) == (-math.inf if name == "max" else math.inf):
            return kept
    return ordered(t.g, t.g.map(name, ordered(t.g, x, i.type), ordered(t.g, y, i.type)), i.type)


@rule("clamp", pointwise=True)
def _clamp(t: Translator, i: Instruction, *operands: Value) -> Value:
    low, x, high = (ordered(t.g, x, i.type) for x in operands)
    return ordered(t.g, clamp(t.g, x, low, high), i.type)


def is_total(comparison: Instruction) -> bool:
    return "TOTAL" in (comparison.proto.comparison_type + comparison.proto.comparison_order).upper()


@rule("compare", pointwise=True)
def compare(t: Translator, i: Instruction, x: Value, y: Value) -> Value:
    if x.dtype.is_float and is_total(i):
        raise UnsupportedError("compare in the total order of floats")
    name = i.operands[0].type
    return t.g.map(i.proto.comparison_direction.lower(), ordered(t.g, x, name), ordered(t.g, y, name))


def choose(g: Graph, condition: Value, x: Value, y: Value) -> Value:
    known = uniform(condition)
    return g.map("select", condition, x, y) if known is None else x if known else y


@rule("select", pointwise=True)
def select(t: Translator, i: Instruction, condition: Value, x: Value, y: Value) -> Value:
    return choose(t.g, condition, x, y)


@rule("is-finite", pointwise=True)
def finite(t: Translator, i: Instruction, x: Value) -> Value:
    return is_finite(t.g, x)


@rule("real", "imag", pointwise=True)
def part(t: Translator, i: Instruction, x: Value) -> Value:
    return x if i.opcode == "real" else full(t.g, x.shape, 0, str(x.dtype))


def converted(g: IntegerGraph, x: Value, source: str, result: str) -> Value:
    dtype = dtype_for(result)
    if source == "uint32" and result == "int64":
        return g.wrap(x, "uint32")  # which warns if the top bit is set
    if source == "uint32" and "float" in result:
        high, low = g.cast(g.map("shift_right_logical", x, 16), "f32"), g.cast(g.map("and", x, 0xFFFF), "f32")
        return g.cast(g.map("add", g.map("mul", high, 2**16), low), dtype)
    if x.dtype.is_float and dtype == "i32" and result not in ("int32", "int64"):  # it saturates
        limits = np.iinfo(result)
        with g.computing_in(result):
            saturated = clamp(g, g.cast(x, dtype), limits.min, limits.max)
        return g.assume(saturated, carried_as(result))
    return x if source == result else g.convert(x, carried_as(result))


@rule("convert", pointwise=True)
def convert(t: Translator, i: Instruction, x: Value) -> Value:
    return converted(t.g, x, i.operands[0].type, i.type)


@rule("bitcast-convert", pointwise=True)
def reinterpret(t: Translator, i: Instruction, x: Value) -> Value:
    source = i.operands[0].type
    if x.data is not None and {source, i.type} <= {"float32", "int32", "uint32"}:
        bits = np.asarray(distinct(x.data), x.dtype.wide).view(i.type)
        return t.g.constant(np.broadcast_to(signed(bits), x.shape), x.name)
    if source.removeprefix("u") != i.type.removeprefix("u"):
        raise UnsupportedError(f"bitcast-convert from {source} to {i.type}")
    return x


@rule("reduce-precision", pointwise=True)
def reduce_precision(t: Translator, i: Instruction, x: Value) -> Value:
    exponent, mantissa = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23)}[i.type]
    if i.proto.exponent_bits < exponent or i.proto.mantissa_bits < mantissa:
        raise UnsupportedError("reduce-precision to fewer bits than its type has")
    return x


@rule("shift-left", pointwise=True)
def shift_left(t: Translator, i: Instruction, x: Value, count: Value) -> Value:
    return t.g.map("shift_left", x, count)


@rule("shift-right-arithmetic", "shift-right-logical", pointwise=True)
def shift_right(t: Translator, i: Instruction, x: Value, count: Value) -> Value:
    if i.opcode.endswith("arithmetic"):
        return t.g.map("shift_right", t.g.wrap(x, i.type.removeprefix("u")), count)
    return t.g.map("shift_right_logical", _bits_of(t.g, x, i.type), count)


def _bits_of(g: IntegerGraph, x: Value, type_name: str) -> Value:
    """A narrow integer without the copies of its sign that fill the rest of the I32."""
    bits = np.iinfo(type_name).bits
    return g.wrap(x, f"uint{bits}") if bits < 32 else x


@rule("popcnt", "count-leading-zeros", pointwise=True)
def count_bits(t: Translator, i: Instruction, x: Value) -> Value:
    g, bits = t.g, np.iinfo(i.type).bits
    upper_ones = g.map("and", g.map("shift_right", x, 31), max(bits - 32, 0))  # of a negative s64
    x = _bits_of(g, x, i.type)
    if i.opcode == "count-leading-zeros":  # set every bit below the highest
        for distance in (1, 2, 4, 8, 16):
            x = g.map("or", x, g.map("shift_right", x, distance))
    ones = g.reduce(
        "sum", g.map("and", g.map("shift_right", g.reshape(x, (*x.shape, 1)), iota(g, [32], 0)), 1)
    )
    ones = g.map("add", ones, upper_ones)
    return ones if i.opcode == "popcnt" else g.map("sub", bits, ones)
