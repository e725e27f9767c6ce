"""Combining rows into a table at positions that are data, and combining the tables of several tiles.

The price list has the addition of rows in F16 and in F32. A product, a maximum, a minimum and anything
on integers cost as much as the F32 addition, as they do in the other reductions.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, round_up
from tilewright.jit import jit, leaf
from tilewright.kernels.batched import overflows, read, write
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand
from tilewright.kernels.functions import REDUCTIONS, reducing_ufunc
from tilewright.kernels.indexing import POSITIONS, TableKernel
from tilewright.kernels.partials import SUM_PARTIALS, SumPartials
from tilewright.numerics import DType, decode, encode
from tilewright.numerics.formats import F16, clip_f16, load, store
from tilewright.numerics.lanes import from_f16, to_f16
from tilewright.numerics.memory import view_as

NUMBER_TYPES = (DType.F16, DType.F32, DType.I32)

QUIET = -1
"""The `scalar` of a call that does not count the positions outside its table."""

_SUM, _PROD, _MAX, _MIN = (list(REDUCTIONS).index(name) for name in ("sum", "prod", "max", "min"))


class ScatterRows(TableKernel):
    """Combines one row into the table for each position in turn, and rounds after each.

    `scalar` is how many of the whole table's last rows are only padding, or it is `QUIET`.
    """

    DOES, OUTSIDE = "scattered to", "and the row was dropped"

    def __init__(self, reduction: str, dtype: DType) -> None:
        self.name = f"scatter_{reduction}_{dtype}"
        self.reduction = reduction
        self.dtype = dtype
        self.evidence = Evidence.VENDOR if reduction == "sum" and dtype.is_float else Evidence.DERIVED
        table = Operand("table", dtype, ("rows", "columns"))
        self.operands = (
            table,
            POSITIONS,
            Operand("updates", dtype, ("positions", "columns")),
            replace(table, name="result", writes=True, must_share="table"),
        )

    def price(self, positions: Ints, columns: Ints, **_: Ints) -> Ints:
        if (self.reduction, self.dtype) == ("sum", DType.F16):
            return 448 + 6 * positions * (9 + 3 * round_up(columns, 2) // 2)
        return 442 + 6 * positions * (8 + 3 * columns)

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        if self.dtype is DType.F16:
            yield "has rows that are not whole words", calls["columns"] % 2 != 0

    def run(self, memory: Bytes, calls: Calls) -> int:
        records, reduction = self.records(calls), list(REDUCTIONS).index(self.reduction)
        if self.dtype.is_float:
            clipped = _scatter_floats(memory, records, reduction, int(self.dtype))
        else:
            clipped = _scatter_integers(memory, records, reduction)
        return clipped + len(self._strays(memory, calls))

    def explain_clipping(self, memory: Bytes, calls: Calls) -> str:
        strays = self._strays(memory, calls)
        if not len(strays):
            return Kernel.explain_clipping(self, memory, calls)
        return self.explain_stray(int(strays[0]), self._height(calls))

    def _height(self, calls: Calls) -> int:
        return int(self.sizes(calls)["all_rows"][0] - calls["scalar"][0])

    def _strays(self, memory: Bytes, calls: Calls) -> Ints:
        """The positions outside the whole table. Only the tiles that have its first row look for them."""
        looking = calls[(self.sizes(calls)["first_row"] == 0) & (calls["scalar"] != QUIET)]
        if not len(looking):
            return np.zeros(0, np.int64)
        positions = read(memory, looking, 1, self.sizes(looking)["positions"], DType.I32)
        return positions[(positions < 0) | (positions >= self._height(looking))]


class CombinePartials(SumPartials):
    """The elementwise product, maximum or minimum of `partials` arrays of `size` elements."""

    def __init__(self, reduction: str, dtype: DType) -> None:
        super().__init__(dtype)
        self.name = f"{reduction}_partials_{dtype}"
        self.reduction = reduction
        self.evidence = Evidence.DERIVED

    def price(self, size: Ints, partials: Ints) -> Ints:
        return SUM_PARTIALS[DType.F32].price(size, partials)

    def run(self, memory: Bytes, calls: Calls) -> int:
        combine, clipped = reducing_ufunc(self.reduction), 0
        for call in np.split(calls, len(calls)):
            size = column(call, "size")
            first = read(memory, call, 0, size, self.dtype)
            others = read(memory, call, 1, size * (call["partials"] - 1), self.dtype)
            values = decode(np.concatenate([first, others]), self.dtype).reshape(-1, *size)
            with np.errstate(all="ignore"):
                codes, count = encode(combine.reduce(values, dtype=values.dtype), self.dtype)
                if self.dtype is DType.I32:
                    count = overflows(combine.reduce(values, dtype=np.float64))
            write(memory, call, 2, size, codes)
            clipped += count
        return clipped


@leaf
def _combine_row(row: Floats, update: Floats, reduction: int, rounds: bool) -> int:
    """Change `row`, perhaps rounding it to F16, and return how many of its elements were clipped."""
    clipped = 0
    for i in range(len(row)):
        if reduction == _SUM:
            value = row[i] + update[i]
        elif reduction == _PROD:
            value = row[i] * update[i]
        elif reduction == _MAX:
            value = np.maximum(row[i], update[i])
        else:
            value = np.minimum(row[i], update[i])
        if rounds:
            value, is_clipped = clip_f16(value)
            value = from_f16(to_f16(value))
            clipped += is_clipped
        row[i] = value
    return clipped


@jit
def _scatter_floats(memory: Bytes, calls: Calls, reduction: int, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile, width = memory[call.tile], call.columns
        table = np.empty(call.rows * width, np.float32)
        updates = np.empty(call.positions * width, np.float32)
        load(table, tile, call.address[0], dtype)
        load(updates, tile, call.address[2], dtype)
        positions = view_as(tile[call.address[1] : call.address[1] + 4 * call.positions], np.int32)
        for i in range(call.positions):
            own = positions[i] - call.first_row
            if 0 <= own < call.rows:
                row, update = table[own * width : (own + 1) * width], updates[i * width : (i + 1) * width]
                clipped += _combine_row(row, update, reduction, dtype == F16)
        store(table, tile, call.address[3], dtype)
    return clipped


@jit
def _scatter_integers(memory: Bytes, calls: Calls, reduction: int) -> int:
    overflowed = 0
    for call in calls:
        tile, width = memory[call.tile], call.columns
        table = view_as(tile[call.address[3] : call.address[3] + 4 * call.rows * width], np.int32)
        positions = view_as(tile[call.address[1] : call.address[1] + 4 * call.positions], np.int32)
        updates = view_as(tile[call.address[2] : call.address[2] + 4 * call.positions * width], np.int32)
        for i in range(call.positions):
            own = positions[i] - call.first_row
            if not 0 <= own < call.rows:
                continue
            for j in range(width):
                old, update = np.int64(table[own * width + j]), np.int64(updates[i * width + j])
                if reduction == _SUM:
                    exact = old + update
                elif reduction == _PROD:
                    exact = old * update
                else:
                    exact = max(old, update) if reduction == _MAX else min(old, update)
                table[own * width + j] = np.int32(exact)
                overflowed += not -(2**31) <= exact < 2**31
    return overflowed


SCATTER = {(name, dtype): ScatterRows(name, dtype) for name in REDUCTIONS for dtype in NUMBER_TYPES}
_OTHER_PARTIALS = {(name, dtype): CombinePartials(name, dtype) for name, dtype in SCATTER if name != "sum"}
COMBINE_PARTIALS = {("sum", dtype): SUM_PARTIALS[dtype] for dtype in NUMBER_TYPES} | _OTHER_PARTIALS
KERNELS = [*SCATTER.values(), *_OTHER_PARTIALS.values()]
