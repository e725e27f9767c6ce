"""Copying bytes in compiled code. Numba's slice assignment takes six times as long."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _typer(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> None:
        ends = [
            builder.gep(
                context.make_array(signature.args[i])(context, builder, arguments[i]).data, [arguments[i + 1]]
            )
            for i in (0, 2)
        ]
        cgutils.raw_memmove(builder, *ends, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


move_bytes: Callable[..., None] = intrinsic(_typer)
"""(target, at, source, start, count), with offsets from the first byte of contiguous byte arrays."""
