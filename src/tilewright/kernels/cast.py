"""F16 to FP8. `scalar` is 2 to the minus scale. Addresses: source, result."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div, round_up
from tilewright.jit import jit, leaf
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.numerics import SCALE_LIMIT
from tilewright.numerics.formats import F16, FP8, load, store
from tilewright.numerics.memory import move_bytes
from tilewright.target import Memory

BLOCK = 32768
"""A cast runs at full speed if its buffers are *apart*: no aligned block of this many bytes holds both."""

PANEL = 32
"""Columns in a panel of an FP8 left operand."""


def bad_scales(calls: Calls) -> Bools:
    return ~np.isin(calls["scalar"], 2.0 ** np.arange(-SCALE_LIMIT, SCALE_LIMIT + 1))


class Cast(Kernel):
    evidence = Evidence.MEASURED

    @abstractmethod
    def sizes(self, calls: Calls) -> tuple[Ints, Ints]:
        """The bytes of the source and of the result."""

    @abstractmethod
    def price(self, calls: Calls, apart: Bools | bool) -> Ints: ...

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        source, result = self.sizes(calls)
        return contiguous([source], [result])

    def cycles(self, calls: Calls) -> Ints:
        return self.price(calls, True)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        (source, result), (read, written) = calls["address"].T[:2], self.sizes(calls)
        before = (source + read - 1) // BLOCK < result // BLOCK
        return self.price(calls, before | ((result + written - 1) // BLOCK < source // BLOCK))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield "has a scale out of range", bad_scales(calls)


class CastFp8(Cast):
    """`size` elements in unchanged order."""

    name = "cast_fp8"

    def sizes(self, calls: Calls) -> tuple[Ints, Ints]:
        return 2 * column(calls, "size"), column(calls, "size")

    def price(self, calls: Calls, apart: Bools | bool) -> Ints:
        return 714 + ceil_div(column(calls, "size"), np.where(apart, 4, 2))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _cast(memory, calls)


class CastFp8Panels(Cast):
    """`rows` × `columns` into a product's left order, from panels of `inner` columns: 16, or 0 for rows."""

    name = "cast_fp8_panels"

    def sizes(self, calls: Calls) -> tuple[Ints, Ints]:
        rows, columns, panel = column(calls, "rows"), column(calls, "columns"), np.maximum(calls["inner"], 1)
        return 2 * rows * panel * ceil_div(columns, panel), rows * round_up(columns, PANEL)

    def price(self, calls: Calls, apart: Bools | bool) -> Ints:
        rows, columns = column(calls, "rows"), column(calls, "columns")
        panels, waves = ceil_div(columns, PANEL), ceil_div(rows, 6)
        tall = apart & (rows >= 96) & ((columns <= 320) | (calls["inner"] > 0))
        wide = (rows <= 32) & (columns >= 192)
        prices = [panels * (640 + 48 * waves), ceil_div(columns, 192) * (409 + 72 * rows)]
        return 330 + np.select([tall, wide], prices, panels * np.maximum(1066, 382 + 72 * waves))

    def breaches(self, calls: Calls, memory: Memory) -> Iterator[tuple[str, Bools]]:
        yield from super().breaches(calls, memory)
        yield "takes neither row-major nor left order", ~np.isin(calls["inner"], (0, 16))

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _cast_to_panels(memory, calls)


@jit
def _cast(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        values = np.empty(call.size, np.float32)
        load(values, memory[call.tile], call.address[0], F16)
        values *= call.scalar
        clipped += store(values, memory[call.tile], call.address[1], FP8)
    return clipped


@leaf
def _repack(result: Floats, values: Floats, rows: int, columns: int, panel: int) -> None:
    target, source = result.view(np.uint8), values.view(np.uint8)
    for c in range(0, columns, PANEL // 2):  # which both orders keep together
        start, at = c // panel * rows * panel + c % panel, c // PANEL * rows * PANEL + c % PANEL
        count = min(PANEL // 2, columns - c)
        for r in range(rows):
            move_bytes(target, 4 * (at + r * PANEL), source, 4 * (start + r * panel), 4 * count)


@jit
def in_fp8_panels(values: Floats, rows: int, columns: int, panel: int, factor: float) -> Floats:
    """Values in panels of `panel` columns, scaled and put in the left order of FP8."""
    result = np.zeros(-(-columns // PANEL) * rows * PANEL, np.float32)
    _repack(result, values, rows, columns, panel)
    for i in range(len(result)):
        result[i] *= np.float32(factor)
    return result


@jit
def _cast_to_panels(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        panel = call.inner or call.columns
        values = np.empty(-(-call.columns // panel) * call.rows * panel, np.float32)
        load(values, memory[call.tile], call.address[0], F16)
        packed = in_fp8_panels(values, call.rows, call.columns, panel, call.scalar)
        clipped += store(packed, memory[call.tile], call.address[1], FP8)
    return clipped


CAST_FP8, CAST_FP8_PANELS = CastFp8(), CastFp8Panels()
KERNELS = [CAST_FP8, CAST_FP8_PANELS]
