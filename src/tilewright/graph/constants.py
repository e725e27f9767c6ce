"""Constants: making them from the user's arrays, and computing with them while compiling.

A constant's data may be a blank, which has a shape but no values (see `blank.py`).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Array, distinct
from tilewright.blank import as_array, derived, elementwise, is_blank
from tilewright.bounds import MOST_COMPUTED, MOST_ELEMENTS, check_shape
from tilewright.errors import InputError
from tilewright.graph import ops
from tilewright.graph.ir import Op, Type, Value
from tilewright.layout import View
from tilewright.numerics import DType, beyond_i32


def values_of(value: Value) -> Array | None:
    """A constant's data if it can be read. None for a blank, and for a value that is no constant."""
    return None if is_blank(value.data) else value.data


def uniform(value: Value) -> float | None:
    """The number that every element of a constant is, if it is a broadcast of one."""
    data = values_of(value)
    return None if data is None or distinct(data).size != 1 else float(data.flat[0])


def neutral(reduction: str, dtype: DType) -> float:
    """The number that changes no sum, prod, max or min."""
    least, greatest = {"f": (-np.inf, np.inf), "i": (-(2**31), 2**31 - 1), "b": (0, 1)}[dtype.kind]
    numbers = {"sum": 0, "prod": 1, "max": least, "min": greatest}
    ops.require(reduction in numbers, f"unknown reduction {reduction!r}")
    return numbers[reduction]


def make_constant(data: ArrayLike, name: str, dtype: DType | None) -> Value:
    array = as_array(data)
    kind = "f" if "float" in array.dtype.name else array.dtype.kind  # bf16 is of no kind that NumPy knows
    ops.require(kind in "fiub", f"a constant must be an array of real numbers, not of {array.dtype}")
    if dtype is None:
        floating = DType.F16 if array.dtype == np.float16 else DType.F32
        dtype = {"f": floating, "b": DType.BOOL}.get(kind, DType.I32)
    if dtype is DType.I32 and not is_blank(array) and (stray := beyond_i32(distinct(array))) is not None:
        constant = f"the constant {name}" if name else "the constant"
        raise InputError(f"{constant} holds {stray}, which is not a 32-bit integer")
    if array.dtype != dtype.wide and not (dtype.is_float and array.dtype == np.float16):
        array = np.broadcast_to(_narrowed(distinct(array), dtype), array.shape)
    return Value(array.shape, dtype, name, array)


def _narrowed(array: Array, dtype: DType) -> Array:
    if dtype.is_float and array.dtype == np.float64 and not is_blank(array):
        largest = np.finfo(np.float32).max
        array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
    return array.astype(dtype.wide)


def fold(op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
    """Evaluate an operation on constants. Views share their source's memory, and broadcasts stay so."""
    arrays: list[Array] = [operand.data for operand in operands if operand.data is not None]
    name = next((operand.name for operand in operands if operand.name), "")
    types, what = op.infer(*(operand.type for operand in operands)), f"the constant {name or op}"
    if any(map(is_blank, arrays)):
        folded = _fold_blanks(op, arrays, types)
    elif isinstance(op, ops.Reindex):
        source, view = View.of_array(arrays[0])
        view = view.then(op.view)
        check_shape(op.shape, what, MOST_COMPUTED if view.fills or len(view.stages) > 1 else MOST_ELEMENTS)
        folded = [view.apply(source, op.shape)]
    else:
        shapes = [x.shape for x in (*types, *(operand.type for operand in operands))]
        if isinstance(op, ops.Map | ops.Cast):
            arrays = [distinct(array) for array in arrays]
            shapes = [np.broadcast_shapes(*(array.shape for array in arrays))]
        check_shape(max(shapes, key=math.prod), what, MOST_COMPUTED)
        with np.errstate(all="ignore"):
            folded = op.evaluate(
                *(np.asarray(a, x.dtype.wide) for a, x in zip(arrays, operands, strict=True))
            )
    on_host = any(operand.on_host for operand in operands)
    return tuple(
        Value(*result, name, np.broadcast_to(array, result.shape), on_host)
        for result, array in zip(types, folded, strict=True)
    )


def _fold_blanks(op: Op, arrays: Sequence[Array], types: Sequence[Type]) -> list[Array]:
    """The results of an operation on constants of which some are blanks. No size is too large for this."""
    wide = types[0].dtype.wide
    if isinstance(op, ops.Reindex):
        source, view = View.of_array(arrays[0])
        return [view.then(op.view).apply(source, op.shape)]
    if isinstance(op, ops.Concat):
        return op.evaluate(*(as_array(array, wide) if is_blank(array) else array for array in arrays))
    if isinstance(op, ops.Cast):
        return [as_array(distinct(arrays[0]), wide)]
    if isinstance(op, ops.Map):
        return [elementwise(wide, op, *map(distinct, arrays))]
    return [derived(x.shape, x.dtype.wide, op, i, *arrays) for i, x in enumerate(types)]
