"""Layer norm and RMS norm of `rows` rows of `columns`, in row-major order.

Statistics are F32, and `scalar` is the epsilon. A row may be cut into `partials` equal parts on as many
tiles: each takes its part's moments, and then applies the norm from the moments of all.
"""

import numpy as np

from tilewright.arrays import Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.numerics import DType
from tilewright.numerics.formats import F16, F32, load, store, width

MOMENTS = 2
"""A mean and a variance. For an RMS norm, the mean is taken as 0."""
_MOMENT_BYTES = MOMENTS * DType.F32.bytes


class RowKernel(Kernel):
    """A call costs `START`, and each row so much to begin, for each 48 columns and for each 24."""

    NAME: str
    START: int
    ROW: tuple[int, int, int]

    def __init__(self, centred: bool, dtype: DType = DType.F16) -> None:
        self.centred, self.dtype = centred, dtype
        self.name = self.NAME.format("layer" if centred else "rms") + "_f32" * (dtype is DType.F32)
        self.evidence = Evidence.MEASURED if centred and dtype is DType.F16 else Evidence.DERIVED

    def cycles(self, calls: Calls) -> Ints:
        columns, (fixed, by_48, by_24) = column(calls, "columns"), self.ROW
        row = fixed + by_48 * ceil_div(columns, 48) + by_24 * ceil_div(columns, 24) + self._surcharge(calls)
        return (self.START + column(calls, "rows") * row) * (2 if self.dtype is DType.F32 else 1)

    def _surcharge(self, calls: Calls) -> Ints:
        """For statistics that cannot use wide loads."""
        columns = column(calls, "columns")
        return np.where((columns >= 96) & (columns % 8 == 0), 0, 48 * ceil_div(columns, 12))

    def _bytes(self, calls: Calls) -> tuple[Ints, Ints]:
        """Of one row, and of them all."""
        row = column(calls, "columns") * self.dtype.bytes
        return row, row * column(calls, "rows")


class Norm(RowKernel):
    """Addresses: source, scales, biases, result."""

    NAME, START, ROW = "{}_norm", 132, (1419, 12, 102)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row, rows = self._bytes(calls)
        return contiguous([rows, row, row], [rows])

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _normalise(memory, calls, self.centred, int(self.dtype), 1)


class AddNorm(RowKernel):
    """Of a sum, which is not kept. Addresses: both terms, scales, biases, result."""

    NAME, START, ROW = "add_{}_norm", 132, (1476, 30, 126)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row, rows = self._bytes(calls)
        return contiguous([rows, rows, row, row], [rows])

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _normalise(memory, calls, self.centred, int(self.dtype), 2)


class Moments(RowKernel):
    """Addresses: source, moments."""

    NAME, START, ROW = "{}_norm_moments", 126, (1122, 12, 30)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        return contiguous([self._bytes(calls)[1]], [column(calls, "rows") * _MOMENT_BYTES])

    def run(self, memory: Bytes, calls: Calls) -> int:
        _take_moments(memory, calls, self.centred)
        return 0


class Apply(RowKernel):
    """Addresses: source, the moments of each part end to end, scales, biases, result."""

    NAME, START, ROW = "{}_norm_apply", 732, (456, 0, 72)

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        row, rows = self._bytes(calls)
        moments = column(calls, "partials") * column(calls, "rows") * _MOMENT_BYTES
        return contiguous([rows, moments, row, row], [rows])

    def _surcharge(self, calls: Calls) -> Ints:
        return 54 * np.maximum(column(calls, "partials") - 1, 0)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _apply_moments(memory, calls)


@jit
def _moments(row: Floats, centred: bool) -> tuple[np.float32, np.float32]:
    mean = row.sum() / np.float32(len(row)) if centred else np.float32(0)
    squares = np.float32(0)
    for value in row:
        squares += (value - mean) * (value - mean)
    return mean, squares / np.float32(len(row))


@jit
def _scale(row: Floats, mean: np.float32, variance: np.float32, parameters: Floats) -> None:
    factor = np.float32(1) / np.sqrt(variance)
    for c in range(len(row)):
        row[c] = (row[c] - mean) * factor * parameters[0, c] + parameters[1, c]


@jit
def _parameters(tile: Bytes, addresses: Ints, columns: int, dtype: int) -> Floats:
    parameters = np.empty((2, columns), np.float32)
    for i in range(2):
        load(parameters[i], tile, addresses[i], dtype)
    return parameters


@jit
def _normalise(memory: Bytes, calls: Calls, centred: bool, dtype: int, terms: int) -> int:
    clipped = 0
    for call in calls:
        tile, pitch = memory[call.tile], call.columns * width(dtype)
        row, term = np.empty(call.columns, np.float32), np.empty(call.columns, np.float32)
        parameters = _parameters(tile, call.address[terms:], call.columns, dtype)
        for offset in range(0, call.rows * pitch, pitch):
            load(row, tile, call.address[0] + offset, dtype)
            if terms == 2:
                load(term, tile, call.address[1] + offset, dtype)
                row += term
            mean, variance = _moments(row, centred)
            _scale(row, mean, variance + call.scalar, parameters)
            clipped += store(row, tile, call.address[terms + 2] + offset, dtype)
    return clipped


@jit
def _take_moments(memory: Bytes, calls: Calls, centred: bool) -> None:
    for call in calls:
        tile, row = memory[call.tile], np.empty(call.columns, np.float32)
        moments = np.empty(call.rows * MOMENTS, np.float32)
        for r in range(call.rows):
            load(row, tile, call.address[0] + r * call.columns * width(F16), F16)
            moments[MOMENTS * r], moments[MOMENTS * r + 1] = _moments(row, centred)
        store(moments, tile, call.address[1], F32)


@jit
def _apply_moments(memory: Bytes, calls: Calls) -> int:
    clipped = 0
    for call in calls:
        tile, row = memory[call.tile], np.empty(call.columns, np.float32)
        moments = np.empty((call.partials, call.rows, MOMENTS), np.float32)
        load(moments.reshape(-1), tile, call.address[1], F32)
        parameters = _parameters(tile, call.address[2:], call.columns, F16)
        for r in range(call.rows):
            offset = r * call.columns * width(F16)
            load(row, tile, call.address[0] + offset, F16)
            mean, between = _moments(moments[:, r, 0].copy(), True)
            within = moments[:, r, 1].sum() / np.float32(call.partials)
            _scale(row, mean, within + between + call.scalar, parameters)
            clipped += store(row, tile, call.address[4] + offset, F16)
    return clipped


_BOTH = (True, False)
NORM = {(centred, dtype): Norm(centred, dtype) for centred in _BOTH for dtype in (DType.F16, DType.F32)}
ADD_NORM = {centred: AddNorm(centred) for centred in _BOTH}
NORM_MOMENTS = {centred: Moments(centred) for centred in _BOTH}
NORM_APPLY = {centred: Apply(centred) for centred in _BOTH}
KERNELS = [*NORM.values(), *ADD_NORM.values(), *NORM_MOMENTS.values(), *NORM_APPLY.values()]
