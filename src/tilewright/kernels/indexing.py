"""Reading and writing the rows of a table at positions that are data.

A tile has `rows` rows of `columns` elements. `steps` holds the number of its first row in the whole
table, and how many that has. A position outside the whole table is counted as clipped. Time may not
depend on values, so a call is priced as if all of its `size` positions fell on its own rows.
"""

import numpy as np

from tilewright.arrays import Bytes, Ints, ceil_div
from tilewright.jit import leaf
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.kernels.copies import COPY
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.numerics.memory import move_bytes

POSITION_BYTES = 4


class LookUp(Kernel):
    """A row for each position, or zeros if the tile does not have it. Addresses: table, positions, result."""

    evidence = Evidence.VENDOR

    def __init__(self, dtype: DType) -> None:
        self.name, self.dtype = f"look_up_{dtype}", dtype

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row, size = column(calls, "columns") * self.dtype.bytes, column(calls, "size")
        return contiguous([column(calls, "rows") * row, size * POSITION_BYTES], [size * row])

    def price(self, positions: Ints, columns: Ints) -> Ints:
        return 250 + 6 * (30 + ceil_div(positions, 6) * (19 + columns))

    def cycles(self, calls: Calls) -> Ints:
        return self.price(column(calls, "size"), column(calls, "columns"))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _look_up(memory, calls, self.dtype.bytes)


class WriteRows(Kernel):
    """A copy of the table, with a window of `inner` rows written at each position in turn.

    Addresses: table, positions, windows, result.
    """

    evidence = Evidence.DERIVED

    def __init__(self, dtype: DType) -> None:
        self.name, self.dtype = f"write_at_position_{dtype}", dtype

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row, size = column(calls, "columns") * self.dtype.bytes, column(calls, "size")
        table = column(calls, "rows") * row
        return contiguous([table, size * POSITION_BYTES, size * column(calls, "inner") * row], [table])

    def cycles(self, calls: Calls) -> Ints:
        row, rows = column(calls, "columns") * self.dtype.bytes, column(calls, "rows")
        window = np.minimum(column(calls, "inner"), rows) * row
        return COPY.price(rows * row) + column(calls, "size") * (COPY.price(window) + 100)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _write_rows(memory, calls, self.dtype.bytes)


@leaf
def _look_up(memory: Bytes, calls: Calls, width: int) -> int:
    outside = 0
    for call in calls:
        tile, row, first = memory[call.tile], call.columns * width, call.steps[0]
        positions = tile[call.address[1] : call.address[1] + call.size * POSITION_BYTES].view(np.int32)
        for i in range(call.size):
            at, own = call.address[2] + i * row, positions[i] - first
            if 0 <= own < call.rows:
                move_bytes(tile, at, tile, call.address[0] + own * row, row)
            else:
                tile[at : at + row] = 0
                outside += call.columns * (first == 0 and not 0 <= positions[i] < call.steps[1])
    return outside


@leaf
def _write_rows(memory: Bytes, calls: Calls, width: int) -> int:
    outside = 0
    for call in calls:
        tile, row, first = memory[call.tile], call.columns * width, call.steps[0]
        positions = tile[call.address[1] : call.address[1] + call.size * POSITION_BYTES].view(np.int32)
        move_bytes(tile, call.address[3], tile, call.address[0], call.rows * row)
        for i in range(call.size):
            for j in range(call.inner):
                own, source = positions[i] + j - first, call.address[2] + (i * call.inner + j) * row
                if 0 <= own < call.rows:
                    move_bytes(tile, call.address[3] + own * row, tile, source, row)
                else:
                    outside += call.columns * (first == 0 and not 0 <= own < call.steps[1])
    return outside


LOOK_UP = {dtype: LookUp(dtype) for dtype in VALUE_TYPES}
WRITE_ROWS = {dtype: WriteRows(dtype) for dtype in VALUE_TYPES}
KERNELS = [*LOOK_UP.values(), *WRITE_ROWS.values()]
