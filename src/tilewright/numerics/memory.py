"""Copying and reinterpreting bytes in compiled code.

Numba's slice assignment takes six times as long to run, and each use of its `view` is slow to compile.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _move_bytes(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> None:
        ends = [
            builder.gep(
                context.make_array(signature.args[i])(context, builder, arguments[i]).data, [arguments[i + 1]]
            )
            for i in (0, 2)
        ]
        cgutils.raw_memmove(builder, *ends, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


move_bytes: Callable[..., None] = intrinsic(_move_bytes)
"""(target, at, source, start, count), with offsets from the first byte of contiguous byte arrays."""


def _view_as(typing: Any, array: Any, kind: Any) -> Any:
    if (array.ndim, array.layout) != (1, "C"):
        return None
    result = array.copy(dtype=kind.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        old = context.make_array(array)(context, builder, arguments[0])
        new = context.make_array(result)(context, builder)
        size = context.get_constant(types.intp, result.dtype.bitwidth // 8)
        count = builder.udiv(builder.mul(old.nitems, old.itemsize), size)
        populate_array(new, builder.bitcast(old.data, new.data.type), [count], [size], size, old.meminfo)
        return impl_ret_borrowed(context, builder, result, new._getvalue())

    return result(array, kind), emit


view_as: Callable[[Any, Any], Any] = intrinsic(_view_as)
"""(array, type): `array.view(type)` for a contiguous vector, less any bytes that are left over at its end."""
