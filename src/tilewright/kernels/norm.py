"""Layer norm and RMS norm of `rows` whole rows of `columns`, in row-major order.

Statistics are F32, and `scalar` is the epsilon. Addresses: source, scales, biases, result.
"""

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.native import Bytes, Ints, ceil_div, native
from tilewright.numerics import DType
from tilewright.numerics.formats import load, store, width


class Norm(Kernel):
    def __init__(self, centred: bool, dtype: DType) -> None:
        self.centred, self.dtype = centred, dtype
        self.name = ("layer_norm" if centred else "rms_norm") + ("_f32" if dtype is DType.F32 else "")
        self.evidence = Evidence.MEASURED if self.name == "layer_norm" else Evidence.DERIVED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row = column(calls, "columns") * self.dtype.bytes
        rows = row * column(calls, "rows")
        return contiguous([rows, row, row], [rows])

    def cycles(self, calls: Calls) -> Ints:
        columns = column(calls, "columns")
        narrow_loads = np.where((columns >= 96) & (columns % 8 == 0), 0, 48 * ceil_div(columns, 12))
        row = 1419 + 12 * ceil_div(columns, 48) + 102 * ceil_div(columns, 24) + narrow_loads
        return (132 + column(calls, "rows") * row) * (2 if self.dtype is DType.F32 else 1)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _normalise(memory, calls, self.centred, int(self.dtype))


@native
def _normalise(memory: Bytes, calls: Calls, centred: bool, dtype: int) -> int:
    clipped = 0
    for call in calls:
        tile, columns = memory[call.tile], call.columns
        row, scales, biases = (
            np.empty(columns, np.float32),
            np.empty(columns, np.float32),
            np.empty(columns, np.float32),
        )
        load(scales, tile, call.address[1], dtype)
        load(biases, tile, call.address[2], dtype)
        for offset in range(0, call.rows * columns * width(dtype), columns * width(dtype)):
            load(row, tile, call.address[0] + offset, dtype)
            mean = row.sum() / np.float32(columns) if centred else np.float32(0)
            squares = np.float32(0)
            for value in row:
                squares += (value - mean) * (value - mean)
            factor = np.float32(1) / np.sqrt(squares / np.float32(columns) + call.scalar)
            for c in range(columns):
                row[c] = (row[c] - mean) * factor * scales[c] + biases[c]
            clipped += store(row, tile, call.address[3] + offset, dtype)
    return clipped


NORM = {
    (centred, dtype): Norm(centred, dtype) for centred in (True, False) for dtype in (DType.F16, DType.F32)
}
KERNELS = list(NORM.values())
