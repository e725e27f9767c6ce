"""Reading and writing the rows of a table at positions that are data.

A tile has `rows` rows of `columns` elements, from `first_row` of a table of `all_rows`. Time may not depend
on values, so a call is priced as if all of its `positions` fell on its own rows. A position outside the
whole table is counted as clipped.
"""

from dataclasses import replace

import numpy as np

from tilewright.arrays import Bytes, Ints, ceil_div
from tilewright.jit import leaf
from tilewright.kernels.batched import read
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.copies import COPY
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.numerics import VALUE_TYPES, DType
from tilewright.numerics.memory import move_bytes

POSITION_BYTES = 4

POSITIONS = Operand("positions", DType.I32, ("positions",))


class TableKernel(Kernel):
    """A kernel whose first two operands are a table and positions in it."""

    parameters = named("rows", "columns", positions="size", first_row="spare0", all_rows="spare1")
    DOES: str
    OUTSIDE: str

    def calls(self, *operands: Pieces) -> Calls:
        table, positions = operands[:2]
        return self.table(
            table.tile,
            rows=table.rows,
            columns=table.columns,
            positions=positions.columns,
            first_row=table.first_row,
            all_rows=table.shape[-2],
        )

    def explain_clipping(self, memory: Bytes, calls: Calls) -> str:
        sizes = self.sizes(calls)
        first = read(memory, calls, 1, sizes["positions"], DType.I32).astype(np.int64)
        height = int(sizes["all_rows"][0])
        last = first + int(sizes["window"][0]) - 1 if "window" in sizes else first
        stray = np.argmax((first < 0) | (last >= height))
        position = first[stray] if first[stray] < 0 else max(first[stray], height)
        return self.explain_stray(position, height)

    def explain_stray(self, position: int, height: int) -> str:
        return f"{self.DOES} position {position} of an axis of size {height:,}, {self.OUTSIDE}"


class LookUp(TableKernel):
    """Gives a row for each position, or zeros if the tile does not have it."""

    evidence = Evidence.VENDOR
    DOES, OUTSIDE = "looked up", "and got zeros"

    def __init__(self, dtype: DType) -> None:
        self.name = f"look_up_{dtype}"
        self.dtype = dtype
        self.operands = (
            Operand("table", dtype, ("rows", "columns")),
            POSITIONS,
            Operand("result", dtype, ("positions", "columns"), writes=True),
        )

    def price(self, positions: Ints, columns: Ints, **_: Ints) -> Ints:
        return 250 + 6 * (30 + ceil_div(positions, 6) * (19 + columns))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _look_up(memory, self.records(calls), self.dtype.bytes)


class WriteRows(TableKernel):
    """Writes a `window` of rows at each position in turn, into a copy of the table or `in_place`."""

    evidence = Evidence.DERIVED
    parameters = named(**TableKernel.parameters, window="inner")
    DOES, OUTSIDE = "wrote to", "and the write was dropped"

    def __init__(self, dtype: DType, in_place: bool) -> None:
        self.name = f"write_in_place_{dtype}" if in_place else f"write_at_position_{dtype}"
        self.dtype = dtype
        self.in_place = in_place
        table = Operand("table", dtype, ("rows", "columns"))
        self.operands = (
            table,
            POSITIONS,
            Operand("windows", dtype, ("positions", "window", "columns")),
            replace(table, name="result", writes=True, must_share="table" if in_place else None),
        )

    def calls(self, *operands: Pieces) -> Calls:
        _, positions, windows, _ = operands
        calls = super().calls(*operands)
        self.records(calls)["window"] = windows.shape[-2] // positions.shape[-1]
        return calls

    def price(self, rows: Ints, columns: Ints, positions: Ints, window: Ints, **_: Ints) -> Ints:
        row_bytes = columns * self.dtype.bytes
        writing = positions * (COPY.price(np.minimum(window, rows) * row_bytes) + 100)
        return writing if self.in_place else writing + COPY.price(rows * row_bytes)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _write_rows(memory, self.records(calls), self.dtype.bytes, self.in_place)


@leaf
def _look_up(memory: Bytes, calls: Calls, width: int) -> int:
    outside = 0
    for call in calls:
        tile, row = memory[call.tile], call.columns * width
        positions = tile[call.address[1] : call.address[1] + call.positions * POSITION_BYTES].view(np.int32)
        for i in range(call.positions):
            at, own = call.address[2] + i * row, positions[i] - call.first_row
            if 0 <= own < call.rows:
                move_bytes(tile, at, tile, call.address[0] + own * row, row)
                continue
            for byte in range(at, at + row):
                tile[byte] = 0
            if call.first_row == 0 and not 0 <= own < call.all_rows:  # only one tile counts it
                outside += call.columns
    return outside


@leaf
def _write_rows(memory: Bytes, calls: Calls, width: int, in_place: bool) -> int:
    outside = 0
    for call in calls:
        tile, row = memory[call.tile], call.columns * width
        positions = tile[call.address[1] : call.address[1] + call.positions * POSITION_BYTES].view(np.int32)
        if not in_place:
            move_bytes(tile, call.address[3], tile, call.address[0], call.rows * row)
        for i in range(call.positions):
            for j in range(call.window):
                own = positions[i] + j - call.first_row
                if 0 <= own < call.rows:
                    source = call.address[2] + (i * call.window + j) * row
                    move_bytes(tile, call.address[3] + own * row, tile, source, row)
                elif call.first_row == 0 and not 0 <= own < call.all_rows:  # only one tile counts it
                    outside += call.columns
    return outside


LOOK_UP = {dtype: LookUp(dtype) for dtype in VALUE_TYPES}
WRITE_ROWS = {dtype: WriteRows(dtype, in_place=False) for dtype in DType}
UPDATE_ROWS = {dtype: WriteRows(dtype, in_place=True) for dtype in DType}
KERNELS = [*LOOK_UP.values(), *WRITE_ROWS.values(), *UPDATE_ROWS.values()]
