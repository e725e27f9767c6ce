"""Expanding packed weights to F16. `numerics/packing.py` defines the codes.

The codes and the result have the same order, in panels of 16 columns. The scales and offsets are row-major,
with one for each `group` of columns.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.declaration import Evidence, Kernel, Operand, Sizes, named
from tilewright.numerics import DType
from tilewright.numerics.formats import F16, load, store
from tilewright.numerics.packing import BITS, PANEL, levels

GROUP_CYCLES = 12
"""What it costs to change to another group's scale, or to its offset."""


def _groups(sizes: Sizes) -> Ints:
    return ceil_div(sizes["columns"], np.maximum(sizes["group"], 1))


class Expand(Kernel):
    evidence = Evidence.DERIVED
    parameters = named("rows", "columns", group="inner")

    def __init__(self, kind: str, has_offsets: bool) -> None:
        self.name = f"expand_{kind}_with_offsets" if has_offsets else f"expand_{kind}"
        self.kind = kind
        self.has_offsets = has_offsets
        by_group = ["scales", "offsets"] if has_offsets else ["scales"]
        self.operands = (
            Operand("codes", None, ("rows", lambda sizes: sizes["columns"] * BITS[kind] // 8)),
            *(Operand(name, DType.F16, ("rows", _groups)) for name in by_group),
            Operand("result", DType.F16, ("rows", "columns"), writes=True, panel=PANEL),
        )

    def calls(self, *operands: Pieces) -> Calls:
        scales, result = operands[1], operands[-1]
        group = result.shape[-1] // scales.shape[-1]
        return self.table(result.tile, rows=result.rows, columns=result.columns, group=group)

    def price(self, rows: Ints, columns: Ints, group: Ints) -> Ints:
        """FP8 is priced as 8-bit integers are, whose conversion is the slower of the two.

        The price of 8-bit codes includes one scale for each row. Offsets add an elementwise sum to the call.
        """
        size, groups = rows * columns, rows * _groups({"columns": columns, "group": group})
        if self.kind == "int4":
            cycles = 610 + 2 * size + GROUP_CYCLES * groups
        else:
            cycles = 610 + ceil_div(13 * size, 4) + GROUP_CYCLES * (groups - rows)
        if self.has_offsets:
            return cycles + 160 + ceil_div(3 * size, 4) + GROUP_CYCLES * groups
        return cycles

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        sizes = self.sizes(calls)
        yield "has rows that are not whole panels", sizes["columns"] % PANEL != 0
        yield "has groups that are not whole panels", (sizes["group"] % PANEL != 0) | (sizes["group"] <= 0)

    @property
    def needs_fp8(self) -> bool:
        return self.kind == "fp8"

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _expand(memory, self.records(calls), levels(self.kind), BITS[self.kind], self.has_offsets)


@jit
def _expand(memory: Bytes, calls: Calls, numbers: Floats, bits: int, has_offsets: bool) -> int:
    clipped = 0
    for call in calls:
        tile, groups = memory[call.tile], -(-call.columns // call.group)
        scales, offsets = np.empty(call.rows * groups, np.float32), np.zeros(call.rows * groups, np.float32)
        load(scales, tile, call.address[1], F16)
        if has_offsets:
            load(offsets, tile, call.address[2], F16)
        codes, values = tile[call.address[0] :], np.empty(call.rows * call.columns, np.float32)
        for panel in range(call.columns // PANEL):
            for row in range(call.rows):
                first, group = (panel * call.rows + row) * PANEL, row * groups + panel * PANEL // call.group
                for i in range(first, first + PANEL):
                    code = np.int64(codes[i * bits // 8]) >> (i * bits % 8) & (len(numbers) - 1)
                    values[i] = numbers[code] * scales[group] + offsets[group]
        clipped += store(values, tile, call.address[3 if has_offsets else 2], F16)
    return clipped


EXPAND = {
    (kind, has_offsets): Expand(kind, has_offsets)
    for kind in BITS
    for has_offsets in ((False,) if kind == "fp8" else (False, True))
}
KERNELS = list(EXPAND.values())
