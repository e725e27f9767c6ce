"""Integer types other than the 32-bit one that the chip has. Every front end handles them here.

An I32 carries every integer type, and holds the number itself:

- An 8-bit or 16-bit result is wrapped to its width, as the framework wraps it.
- A 64-bit result must fit in the I32. Where it does not, the chip warns. A constant that does not fit
  is refused.
- An unsigned 32-bit or 64-bit result must not be negative either, since that stands for a large number.

A translator builds an `IntegerGraph`. It runs each rule within `computing_in`, and passes every result
through `wrap`, so that no rule has to remember these cases.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array, distinct
from tilewright.blank import as_array, is_blank
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.model import Convention
from tilewright.graph import Block, Graph, Op, Value, ops
from tilewright.graph.builder import Operand
from tilewright.graph.composites import dtype_for
from tilewright.graph.constants import values_of
from tilewright.kernels.functions import FUNCTIONS, REDUCTIONS
from tilewright.numerics import DType, beyond_i32

LEAST, GREATEST = -(2**31), 2**31 - 1

NARROW = ("int8", "int16", "uint8", "uint16")
WIDE = ("int64", "uint64", "uint32")
"""Types with numbers that an I32 cannot hold."""

_RANGES = {
    name: (max(int(np.iinfo(name).min), LEAST), min(int(np.iinfo(name).max), GREATEST))
    for name in (*NARROW, *WIDE, "int32")
}
"""The numbers of each type that an I32 can hold."""

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class IntegerGraph(Graph):
    """A Graph that keeps its I32 values true to the integer types that they stand for.

    Types have NumPy's names. Each method accepts those of floats and booleans too.
    """

    def __init__(self) -> None:
        super().__init__()
        self._is_wide = False
        self._wide_results: set[Value] = set()
        self._types: dict[Value, set[str]] = {}  # the types that are known to hold each value
        self._picked_from: dict[Value, Sequence[Value]] = {}

    @contextmanager
    def computing_in(self, *types: str) -> Iterator[None]:
        """Build one operation of the model, whose operands or results have these types."""
        outer = self._is_wide
        self._is_wide = any(name in WIDE for name in types)
        try:
            yield
        finally:
            self._is_wide = outer

    def typed_input(self, name: str, shape: Sequence[int], type_name: str) -> Value:
        """An input whose elements the caller has checked to be of this type."""
        return self.assume(self.input(name, shape, dtype_for(type_name)), type_name)

    def assume(self, x: Value, type_name: str) -> Value:
        """Record that the type holds every element of `x`, so that `wrap` has nothing to do."""
        if type_name in _RANGES:
            self._types.setdefault(x, set()).add(type_name)
        return x

    def wrap(self, x: Value, type_name: str) -> Value:
        """A result as its type would hold it. This costs nothing where the elements were only moved."""
        if x.dtype is not DType.I32 or type_name not in _RANGES:
            return x
        least, greatest = _RANGES[type_name]
        if self._is_within(x, least, greatest):
            return self.assume(x, type_name)
        if type_name in NARROW:
            x = self.map("and", x, greatest - least)
            if least:
                x = self.map("add", self.map("xor", x, -least), least)
        elif values_of(x) is not None:
            raise UnsupportedError(f"a constant of {type_name} that needs more than 31 bits")
        else:
            # The sum overflows, and so warns, exactly if x is negative. The xor takes it back.
            x = self.map("xor", self.map("add", x, LEAST), LEAST)
        return self.assume(x, type_name)

    def convert(self, x: Value, type_name: str) -> Value:
        """`x` in another type. An integer that does not fit a narrow type loses its upper bits."""
        with self.computing_in(type_name):
            return self.wrap(self.cast(x, dtype_for(type_name)), type_name)

    def constant(self, data: ArrayLike, name: str = "", dtype: str | None = None) -> Value:
        array = as_array(data)
        if (
            not is_blank(array)
            and array.dtype.kind in "iu"
            and array.dtype.name in WIDE
            and dtype in (None, "i32")
        ):
            _require_fit(distinct(array))
        return super().constant(array, name, dtype)

    def map(self, function: str, *operands: Operand) -> Value:
        values = [x for x in operands[function == "select" :] if isinstance(x, Value)]
        if not values or values[0].dtype is not DType.I32:
            return super().map(function, *operands)
        if any(isinstance(x, int) and not LEAST <= x <= GREATEST for x in operands):
            return self._with_large_number(function, operands)
        if self._is_wide and function == "shift_left":
            return self._shift_left(*operands)
        if self._is_wide and function == "shift_right_logical":
            raise UnsupportedError("a logical shift to the right of a 64-bit integer")
        if self._is_wide and function == "div":
            return self._divide(*operands)
        return super().map(function, *operands)

    def evaluate_exactly(self, block: Block, *inputs: Array) -> list[Array]:
        """Evaluate a block of this Graph's nodes, and refuse a wide result that does not fit."""
        known = dict(zip(block.inputs, inputs, strict=True))

        def read(x: Value) -> Array:
            return np.asarray(known[x] if x.data is None else x.data, x.dtype.wide)

        with np.errstate(all="ignore"):
            for node in block.nodes:
                arrays = [read(x) for x in node.operands]
                if node.results[0] in self._wide_results:
                    _require_no_overflow(node.op, arrays)
                known.update(zip(node.results, node.op.evaluate(*arrays), strict=True))
        return [read(x) for x in block.outputs]

    def _with_large_number(self, function: str, operands: Sequence[Operand]) -> Value:
        """Apply a function to a number beyond an I32. Every I32 lies on the same side of that number."""
        number = next(x for x in operands if isinstance(x, int) and not LEAST <= x <= GREATEST)
        value = next(x for x in operands if isinstance(x, Value))
        if function == ("min" if number > 0 else "max"):
            return value
        if function in _COMPARISONS:
            outcome = FUNCTIONS[function](
                *(np.asarray(0.0 if x is value else float(number)) for x in operands)
            )
            return self.constant(np.broadcast_to(outcome, value.shape))
        raise _too_wide(number)

    def _shift_left(self, x: Operand, count: Operand) -> Value:
        """Shift by multiplying, since a product warns when it overflows and a shift does not."""
        count = count if isinstance(count, Value) else self.constant(count)
        exponent = self.map("select", self.map("lt", count, 64), count, -1)  # an integer 2^-1 is 0
        return self.map("mul", x, self.map("pow", 2, exponent))

    def _divide(self, x: Operand, y: Operand) -> Value:
        """Divide by -1 by negating, which warns where the least I32 gives 2^31."""
        quotient = super().map("div", x, y)
        divisor = y if isinstance(y, Value) else self.constant(y)
        if (known := values_of(divisor)) is not None and (distinct(known) != -1).all():
            return quotient
        is_negated = self.map("eq", divisor, -1)
        dividend = x if isinstance(x, Value) else self.constant(x)
        negated = self.map("neg", self.map("select", is_negated, dividend, 0))
        return self.map("select", is_negated, negated, quotient)

    def _emit(self, op: Op, *operands: Value) -> Value:
        result = super()._emit(op, *operands)
        if result.dtype is not DType.I32 or not result.size:
            return result
        if values_of(result) is None:
            if (sources := _sources(op, operands)) is not None:
                self._picked_from[result] = sources
            if self._is_wide:
                self._wide_results.add(result)
        elif self._is_wide:
            arrays = [x.data for x in operands if x.data is not None]
            _require_no_overflow(
                op, list(map(distinct, arrays)) if isinstance(op, ops.Map | ops.Cast) else arrays
            )
        return result

    def _is_within(self, x: Value, least: int, greatest: int) -> bool:
        """Whether every element is known to lie in a range that includes 0 and 1."""
        if x.dtype is DType.BOOL or (least, greatest) == (LEAST, GREATEST):
            return True
        if (known := values_of(x)) is not None:
            elements = distinct(known)
            return bool(((elements >= least) & (elements <= greatest)).all())
        if x in self._types:
            ranges = [_RANGES[name] for name in self._types[x]]
            return any(least <= low and high <= greatest for low, high in ranges)
        if x in self._picked_from:
            return all(self._is_within(source, least, greatest) for source in self._picked_from[x])
        return False


def _sources(op: Op, operands: Sequence[Value]) -> Sequence[Value] | None:
    """If each element of the result is 0 or an element of some operands, those operands."""
    if isinstance(op, ops.Gather | ops.Update):
        return operands[::2]  # all but the positions
    if isinstance(op, ops.Scatter):
        return operands[::2] if op.function in ("max", "min") else None
    if isinstance(op, ops.Map | ops.Reduce):
        return operands if op.function in ("select", "max", "min", "relu") else None
    if isinstance(op, ops.Cast):
        return operands if operands[0].dtype is DType.BOOL else None
    return operands if isinstance(op, ops.Reindex | ops.Concat) else None


def _require_no_overflow(op: Op, arrays: Sequence[Array]) -> None:
    """Refuse an operation on constants if its integer result is beyond an I32."""
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Cast):
            exact = np.nan_to_num(arrays[0].astype(np.float64))
        elif isinstance(op, ops.Map) and FUNCTIONS[op.function].grows:
            exact = FUNCTIONS[op.function](*(x.astype(np.float64) for x in arrays))
        elif isinstance(op, ops.Reduce) and FUNCTIONS[REDUCTIONS[op.function]].grows:
            exact = getattr(arrays[0], op.function)(axis=-1, dtype=np.float64)
        elif isinstance(op, ops.Scatter):
            (exact,) = op.evaluate(arrays[0].astype(np.float64), arrays[1], arrays[2].astype(np.float64))
        else:
            return
    _require_fit(np.asarray(np.trunc(exact)))


def _require_fit(array: Array) -> None:
    if (stray := beyond_i32(array)) is not None:
        raise _too_wide(stray)


def _too_wide(number: float) -> UnsupportedError:
    digits = str(number) if isinstance(number, int) else f"{number:.0f}"
    return UnsupportedError(f"the constant {digits}, which needs more than 32 bits")


def wrap_number(number: int, type_name: str) -> int:
    """A Python integer as a type of at most 32 bits would hold it. Any other type leaves it as it is."""
    if type_name not in (*NARROW, "int32"):
        return number
    least, greatest = _RANGES[type_name]
    return (number - least) % (greatest - least + 1) + least


def as_limit(array: Array, function: str) -> Array:
    """A constant operand of "min" or "max", brought within an I32 where that changes no result."""
    if array.dtype.name not in WIDE:
        return array
    if function == "min":
        return np.asarray(np.minimum(array, GREATEST))
    return np.asarray(np.maximum(array, _RANGES[array.dtype.name][0]))


class TypedConvention(Convention):
    """An integer must fit its parameter's type, which may be narrower than the I32 that carries it."""

    def __init__(self, names: Sequence[str], types: Sequence[str]) -> None:
        super().__init__(names)
        self.types = list(types)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return list(map(as_carried, super().flatten(args, kwargs), self.names, self.types))


def as_carried(given: Any, name: str, type_name: str) -> Any:
    """An input, checked to be of its parameter's integer type."""
    if "int" not in type_name or type_name in ("int32", "int64"):
        return given
    try:
        array, limits = np.asarray(given), np.iinfo(type_name)
    except ValueError:  # which the input's own check explains
        return given
    if array.dtype.kind not in "iu":
        return given
    if (strays := array[(array < limits.min) | (array > limits.max)]).size:
        raise InputError(f"the input {name} holds {strays[0]}, which is not of its type, {type_name}")
    return signed(array.astype(type_name))


def signed(array: Array) -> Array:
    """A u32 as the I32 that has its bits, which is how HLO modules carry one."""
    return array.view(np.int32) if array.dtype == np.uint32 else array
