"""Casts from F16 to FP8. `scalar` is 2 to the minus scale."""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit, leaf
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.declaration import Apart, Evidence, Kernel, Operand, Priority, named
from tilewright.numerics import SCALE_LIMIT, DType
from tilewright.numerics.formats import F16, FP8, load, store
from tilewright.numerics.memory import move_bytes, view_as
from tilewright.target import Memory

BLOCK = 32768
"""A cast runs at full speed if its buffers are *apart*: no aligned block of this many bytes holds both."""

PANEL = 32
"""Columns in a panel of an FP8 left operand."""


_APART = (Apart("source", Priority.NICE, BLOCK),)


def bad_scales(calls: Calls, dtype: DType = DType.FP8) -> Bools:
    """The calls whose scalar is no FP8 scale. Any other type has no scale, so its scalar is 1."""
    limit = SCALE_LIMIT if dtype is DType.FP8 else 0
    return ~np.isin(calls["scalar"], 2.0 ** np.arange(-limit, limit + 1))


class Cast(Kernel):
    """A cast, whose price depends on whether its operands are `apart`."""

    evidence = Evidence.MEASURED

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        sizes = self.sizes(calls)
        source, result = calls["address"].T[:2]
        source_bytes, result_bytes = (operand.bytes(sizes) for operand in self.operands)
        before = (source + source_bytes - 1) // BLOCK < result // BLOCK
        after = (result + result_bytes - 1) // BLOCK < source // BLOCK
        return self.price(**sizes, apart=before | after)

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has a scale out of range", bad_scales(calls)


class CastFp8(Cast):
    """Casts `size` elements, and keeps their order."""

    name = "cast_fp8"
    parameters = named("size")
    operands = (
        Operand("source", DType.F16, ("size",)),
        Operand("result", DType.FP8, ("size",), writes=True, apart=_APART),
    )

    def price(self, size: Ints, apart: Bools | bool = True) -> Ints:
        return 714 + ceil_div(size, np.where(apart, 4, 2))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _cast(memory, calls)


class CastFp8Panels(Cast):
    """Casts a matrix into a product's left order. Its `source_panel` is 16 columns, or 0 for row-major."""

    name = "cast_fp8_panels"
    parameters = named("rows", "columns", source_panel="inner")
    operands = (
        Operand("source", DType.F16, ("rows", "columns"), panel="source_panel"),
        Operand("result", DType.FP8, ("rows", "columns"), writes=True, panel=PANEL, apart=_APART),
    )

    def calls(self, *operands: Pieces) -> Calls:
        source = operands[0]
        return self.table(source.tile, rows=source.rows, columns=source.columns, source_panel=source.panel)

    def price(self, rows: Ints, columns: Ints, source_panel: Ints, apart: Bools | bool = True) -> Ints:
        panels, waves = ceil_div(columns, PANEL), ceil_div(rows, 6)
        tall = apart & (rows >= 96) & ((columns <= 320) | (source_panel > 0))
        wide = (rows <= 32) & (columns >= 192)
        prices = [panels * (640 + 48 * waves), ceil_div(columns, 192) * (409 + 72 * rows)]
        return 330 + np.select([tall, wide], prices, panels * np.maximum(1066, 382 + 72 * waves))

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls)
        yield "takes neither row-major nor left order", ~np.isin(self.sizes(calls)["source_panel"], (0, 16))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _cast_to_panels(memory, self.records(calls))


@jit
def _cast(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        values = np.empty(call.size, np.float32)
        load(values, memory[call.tile], call.address[0], F16)
        for i in range(len(values)):
            values[i] *= call.scalar
        clipped += store(values, memory[call.tile], call.address[1], FP8)
    return clipped


@leaf
def _repack(result: Floats, values: Floats, rows: int, columns: int, panel: int) -> None:
    target, source = view_as(result, np.uint8), view_as(values, np.uint8)
    for c in range(0, columns, PANEL // 2):  # which both orders keep together
        start, at = c // panel * rows * panel + c % panel, c // PANEL * rows * PANEL + c % PANEL
        count = min(PANEL // 2, columns - c)
        for r in range(rows):
            move_bytes(target, 4 * (at + r * PANEL), source, 4 * (start + r * panel), 4 * count)


@jit
def in_fp8_panels(values: Floats, rows: int, columns: int, panel: int, factor: float) -> Floats:
    """Values in panels of `panel` columns, scaled and put in the left order of FP8."""
    result = np.empty(-(-columns // PANEL) * rows * PANEL, np.float32)
    for i in range(len(result)):
        result[i] = 0
    _repack(result, values, rows, columns, panel)
    for i in range(len(result)):
        result[i] *= np.float32(factor)
    return result


@jit
def _cast_to_panels(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        panel = call.source_panel or call.columns
        values = np.empty(-(-call.columns // panel) * call.rows * panel, np.float32)
        load(values, memory[call.tile], call.address[0], F16)
        packed = in_fp8_panels(values, call.rows, call.columns, panel, call.scalar)
        clipped += store(packed, memory[call.tile], call.address[1], FP8)
    return clipped


CAST_FP8, CAST_FP8_PANELS = CastFp8(), CastFp8Panels()
KERNELS = [CAST_FP8, CAST_FP8_PANELS]
