"""Sets of cycles, with a bit for each, laid end to end in one array of bytes.

A *position* counts bits from the array's start, so cycle c of the set that starts at s is at s + c. Eight
bytes can be loaded from any address, which gives the `WINDOW` bits from any position in one step.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

from tilewright.arrays import Bytes
from tilewright.jit import leaf

WINDOW = 57
ALL = (1 << WINDOW) - 1
LONGEST_RUN = 24
"""The longest gap that `gap_starts` looks for. A longer one would leave little of a window to choose from."""


def _word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """A pointer to the eight bytes that begin with a position's, and its bit among them."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    position = arguments[1]
    byte = builder.gep(data, [builder.lshr(position, position.type(3))])
    return builder.bitcast(byte, ir.IntType(64).as_pointer()), builder.and_(position, position.type(7))


@intrinsic  # type: ignore[untyped-decorator]
def window(typing: Any, bits: Any, position: Any) -> Any:
    """The `WINDOW` bits from a position."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, shift = _word_at(context, builder, signature, arguments)
        return builder.and_(builder.lshr(builder.load(pointer, align=1), shift), shift.type(ALL))

    return types.int64(bits, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def mark_window(typing: Any, bits: Any, position: Any, pattern: Any) -> Any:
    """Mark the bits of a pattern that is no longer than a window."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, shift = _word_at(context, builder, signature, arguments)
        marked = builder.or_(builder.load(pointer, align=1), builder.shl(arguments[2], shift))
        builder.store(marked, pointer, align=1)

    return types.void(bits, types.int64, types.int64), emit


@leaf
def mark(bits: Bytes, position: int, length: int) -> None:
    while length > WINDOW:
        mark_window(bits, position, ALL)
        position += WINDOW
        length -= WINDOW
    mark_window(bits, position, (1 << length) - 1)


@leaf
def past_last_mark(busy: int) -> int:
    """How many bits of a window there are up to and including its last mark."""
    return 64 - leading_zeros(busy)  # type: ignore[no-any-return]


@leaf
def gap_starts(busy: int, length: int) -> int:
    """The bits of a window that begin `length` unmarked ones within it, for a length up to `LONGEST_RUN`."""
    free, run = busy ^ ALL, 1
    while 2 * run < length:
        free &= free >> run
        run *= 2
    return free & free >> (length - run)


@leaf
def first_gap(bits: Bytes, origin: int, start: int, length: int, limit: int) -> int:
    """The first cycle from `start` that begins `length` unmarked ones, or else some cycle from `limit` on.

    It looks at the end of the gap first, since a mark there rules out the most.
    """
    clear, stop = start, start + length  # nothing is marked in [start, clear), or in [stop, start + length)
    while clear < stop and start < limit:
        count = stop - clear if stop - clear < WINDOW else WINDOW
        busy = window(bits, origin + stop - count) & (1 << count) - 1
        stop -= count
        if busy:
            clear = start + length
            start = stop + past_last_mark(busy)
            stop = start + length
    return start
