"""The product of an R×K left operand and a K×C right operand on one tile's matrix unit.

With u = 32 (FP8), 16 (F16) or 8 (F32), K padded to a multiple of u and C to one of 16:

    left   (r, k) is element  (k div u) R u + r u + k mod u
    right  (k, c) is element  ((c div 16)(K/u) + k div u) 16 u + (c mod 16) u + k mod u
    output (r, c) is element  (c div 16) 16 R + 16 r + c mod 16

Unless it is F32, the running sum is rounded to F16, and saturates, after every u products.
`scalar` is 2 to the sum of the operands' FP8 scales.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tilewright.arrays import Bools, Bytes, Floats, Ints, ceil_div, ranks
from tilewright.jit import jit, leaf
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.cast import bad_scales
from tilewright.kernels.declaration import Apart, Evidence, Kernel, Operand, Priority, named
from tilewright.numerics import DType
from tilewright.numerics.blocks import (
    BLOCK_ROWS,
    block_f16,
    block_f32,
    block_fp8,
    most_bands,
    panel_f16,
    panel_f32,
    panel_fp8,
)
from tilewright.numerics.formats import F16, F32, clip_f16, load, store, width
from tilewright.numerics.lanes import from_f16, to_f16
from tilewright.target import Memory

PANEL_BYTES = 32
"""The length of a panel along the inner axis."""
PANEL_COLUMNS = 16
ALIGNMENT = 32
OVERREAD = 32
"""Bytes after the left operand that the matrix unit reads and ignores."""


class MatMul(Kernel):
    parameters = named("rows", "inner", "columns")

    def __init__(self, dtype: DType) -> None:
        self.name = f"matmul_{dtype}"
        self.evidence = Evidence.VENDOR if dtype is DType.F32 else Evidence.MEASURED
        self.dtype = dtype
        self.result = DType.F32 if dtype is DType.F32 else DType.F16
        self.depth = PANEL_BYTES // dtype.bytes
        panels = partial(Operand, alignment=ALIGNMENT, panel=self.depth)
        self.operands = (
            panels("left", dtype, ("rows", "inner"), overread=OVERREAD),
            # Only region 1 allows the wide loads that the measured kernels use for the right operand.
            panels("right", dtype, ("columns", "inner"), band=PANEL_COLUMNS, region1=Priority.FAST),
            Operand(
                "output",
                self.result,
                ("rows", "columns"),
                writes=True,
                panel=PANEL_COLUMNS,
                alignment=ALIGNMENT,
                region1=Priority.MUST,
                apart=(Apart("left", Priority.MUST),),
            ),
        )

    def calls(self, *operands: Pieces) -> Calls:
        """A call for each batch item on each tile."""
        left, right, output = operands
        piece, item = np.repeat(np.arange(len(output.tile)), output.items), ranks(output.items)
        widths = self.dtype.bytes, self.dtype.bytes, self.result.bytes
        return self.table(
            output.tile[piece],
            [item * x.pitch[piece] * width for x, width in zip(operands, widths, strict=True)],
            rows=left.rows[piece],
            inner=left.columns[piece],
            columns=right.rows[piece],
        )

    def operand_bytes(self, rows: Ints, inner: Ints, columns: Ints) -> list[Ints]:
        """The bytes of the left operand, the right operand and the output."""
        return [x.bytes({"rows": rows, "inner": inner, "columns": columns}) for x in self.operands]

    def price(self, rows: Ints, inner: Ints, columns: Ints) -> Ints:
        down, across = ceil_div(inner, self.depth), ceil_div(columns, PANEL_COLUMNS)
        if self.dtype is DType.F32:
            waves = np.maximum(ceil_div(rows, 6), 3)
            return down * across * (48 * waves + 235) + across * (48 * waves + 12) + 15 * down + 59
        return 464 + ceil_div(down * across * (8 * np.maximum(rows, 10) + 311), 2)

    def placed_cycles(self, calls: Calls, memory: Memory) -> Ints:
        sizes = self.sizes(calls)
        panels = ceil_div(sizes["inner"], self.depth) * ceil_div(sizes["columns"], PANEL_COLUMNS)
        return self.cycles(calls) + np.where(self.loads_slowly(calls, memory), 32 * panels, 0)

    def labels(self, calls: Calls, memory: Memory) -> list[str]:
        slow_name = f"{self.name}_region0_weights"
        return [slow_name if slow else self.name for slow in self.loads_slowly(calls, memory).tolist()]

    def loads_slowly(self, calls: Calls, memory: Memory) -> Bools:
        """Whether each call's right operand lies where the wide loads cannot reach it."""
        slow: Bools = (calls["address"][:, 1] < memory.region1) & (self.dtype is not DType.F32)
        return slow

    def breaches(self, calls: Calls) -> Iterator[tuple[str, Bools]]:
        yield "has a scale out of range", bad_scales(calls, self.dtype)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _multiply(memory, calls, int(self.dtype))


@jit
def _saturating_block(sums: Floats, left: Floats, row: int, rows: int, right: Floats, depth: int) -> int:
    """The block again, a sum at a time, for the rare one in which the fast loop overflowed."""
    clipped = 0
    for r in range(min(BLOCK_ROWS, rows - row)):
        for c in range(PANEL_COLUMNS):
            total, saturated = np.float32(0), False
            for panel in range(len(right) // (depth * PANEL_COLUMNS)):
                for k in range(depth):
                    factor = left[(panel * rows + row + r) * depth + k]
                    total += factor * right[(panel * depth + k) * PANEL_COLUMNS + c]
                total, overflows = clip_f16(total)
                total = from_f16(to_f16(total))
                saturated |= overflows
            sums[r * PANEL_COLUMNS + c] = total
            clipped += saturated
    return clipped


@jit
def _aligned(count: int) -> Floats:
    """From the start of a cache line, so that no vector straddles two."""
    spare = np.empty(count + 16, np.float32)
    start = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[start : start + count]


@leaf
def _load_right(right: Floats, tile: Bytes, address: int, dtype: int, scale: float) -> None:
    """Bands of sixteen columns of the right operand, each as inner × 16."""
    for at in range(0, len(right), PANEL_BYTES // width(dtype) * PANEL_COLUMNS):
        if dtype == F32:
            panel_f32(right, at, tile, address + 4 * at, scale)
        elif dtype == F16:
            panel_f16(right, at, tile, address + 2 * at, scale)
        else:
            panel_fp8(right, at, tile, address + at, scale)


@jit
def _multiply(memory: Bytes, calls: Calls, dtype: int) -> int:
    depth, result = PANEL_BYTES // width(dtype), F32 if dtype == F32 else F16
    clipped = 0
    for call in calls:
        tile, rows, panels = memory[call.tile], call.rows, -(-call.inner // depth)
        left = _aligned((panels * rows + BLOCK_ROWS) * depth)  # the last block may overhang
        left[panels * rows * depth :] = 0
        load(left[: panels * rows * depth], tile, call.address[0], dtype)
        total, band_size, pitch = (
            -(-call.columns // PANEL_COLUMNS),
            panels * depth * PANEL_COLUMNS,
            (rows + BLOCK_ROWS) * PANEL_COLUMNS,
        )
        right, sums = _aligned(most_bands() * band_size), _aligned(most_bands() * pitch)
        groups = -(-total // most_bands())
        for group in range(groups):
            first = group * total // groups
            bands = (group + 1) * total // groups - first
            address = call.address[1] + first * band_size * width(dtype)
            _load_right(right[: bands * band_size], tile, address, dtype, call.scalar)
            for row in range(0, rows, BLOCK_ROWS):
                if dtype == F32:
                    block_f32(sums, left, row, rows, right, panels, bands)
                elif not (
                    block_f16(sums, left, row, rows, right, panels, bands)
                    if dtype == F16
                    else block_fp8(sums, left, row, rows, right, panels, bands)
                ):
                    for i in range(bands):
                        band, block = (
                            right[i * band_size : (i + 1) * band_size],
                            sums[i * pitch + row * PANEL_COLUMNS :],
                        )
                        clipped += _saturating_block(block, left, row, rows, band, depth)
            count = rows * PANEL_COLUMNS
            for i in range(bands):
                store(
                    sums[i * pitch : i * pitch + count],
                    tile,
                    call.address[2] + (first + i) * count * width(result),
                    result,
                )
    return clipped


MATMUL = {dtype: MatMul(dtype) for dtype in (DType.F32, DType.F16, DType.FP8)}
KERNELS = list(MATMUL.values())
