"""Layer norm and RMS norm of `rows` rows of `columns`, in row-major order.

Statistics are F32, and `scalar` is the epsilon. A row may be cut into `partials` equal parts on as many
tiles: each takes its part's moments, and then applies the norm from the moments of all.
"""

import numpy as np

from tilewright.arrays import Bytes, Floats, Ints, ceil_div
from tilewright.jit import jit
from tilewright.kernels.calls import Calls, Pieces
from tilewright.kernels.declaration import Evidence, Kernel, Operand, Sizes, named
from tilewright.numerics import DType
from tilewright.numerics.formats import F16, F32, load, store, width

MOMENTS = 2
"""A mean and a variance. For an RMS norm, the mean is taken as 0."""


class RowKernel(Kernel):
    """A call costs `START`, and each row so much to begin, for each 48 columns and for each 24."""

    NAME: str
    START: int
    ROW: tuple[int, int, int]
    parameters = named("rows", "columns")

    def __init__(self, centred: bool, dtype: DType = DType.F16) -> None:
        self.centred = centred
        self.dtype = dtype
        self.name = self.NAME.format("layer" if centred else "rms") + ("_f32" if dtype is DType.F32 else "")
        self.evidence = Evidence.MEASURED if centred and dtype is DType.F16 else Evidence.DERIVED
        source = Operand("source", dtype, ("rows", "columns"))
        scales_biases_result = (
            Operand("scales", dtype, ("columns",)),
            Operand("biases", dtype, ("columns",)),
            Operand("result", dtype, ("rows", "columns"), writes=True),
        )
        self.operands = (source, *self.after_source(scales_biases_result))

    def after_source(self, usual: tuple[Operand, ...]) -> tuple[Operand, ...]:
        """The other operands, which are usually the scales, the biases and the result."""
        return usual

    def price(self, rows: Ints, columns: Ints, **others: Ints) -> Ints:
        fixed, by_48, by_24 = self.ROW
        row = fixed + by_48 * ceil_div(columns, 48) + by_24 * ceil_div(columns, 24)
        row = row + self.surcharge({"columns": columns, **others})
        return (self.START + rows * row) * (2 if self.dtype is DType.F32 else 1)

    def surcharge(self, sizes: Sizes) -> Ints:
        """The further cycles of a row whose statistics cannot use wide loads."""
        columns = sizes["columns"]
        return np.where((columns >= 96) & (columns % 8 == 0), 0, 48 * ceil_div(columns, 12))


class Norm(RowKernel):
    """Normalises whole rows."""

    NAME, START, ROW = "{}_norm", 132, (1419, 12, 102)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _normalise(memory, calls, self.centred, int(self.dtype), 1)


class AddNorm(RowKernel):
    """Normalises the sum of two operands, which is not kept."""

    NAME, START, ROW = "add_{}_norm", 132, (1476, 30, 126)

    def after_source(self, usual: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return (Operand("addend", self.dtype, ("rows", "columns")), *usual)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _normalise(memory, calls, self.centred, int(self.dtype), 2)


class Moments(RowKernel):
    """Takes the moments of one part of each row."""

    NAME, START, ROW = "{}_norm_moments", 126, (1122, 12, 30)

    def after_source(self, usual: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return (Operand("moments", DType.F32, ("rows", MOMENTS), writes=True),)

    def run(self, memory: Bytes, calls: Calls) -> int:
        _take_moments(memory, calls, self.centred)
        return 0


class Apply(RowKernel):
    """Normalises one part of each row, given the moments of all its parts."""

    NAME, START, ROW = "{}_norm_apply", 732, (456, 0, 72)
    parameters = named("rows", "columns", "partials")

    def after_source(self, usual: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return (Operand("moments", DType.F32, ("partials", "rows", MOMENTS)), *usual)

    def calls(self, *operands: Pieces) -> Calls:
        source = operands[0]
        return self.table(source.tile, rows=source.rows, columns=source.columns, partials=source.column_parts)

    def surcharge(self, sizes: Sizes) -> Ints:
        """The further cycles of a row for combining its parts' moments."""
        return 54 * np.maximum(sizes["partials"] - 1, 0)

    def run(self, memory: Bytes, calls: Calls) -> int:
        return _apply_moments(memory, calls)


@jit
def _mean(values: Floats) -> np.float32:
    total = np.float32(0)
    for value in values:
        total += value
    return total / np.float32(len(values))


@jit
def _moments(row: Floats, centred: bool) -> tuple[np.float32, np.float32]:
    mean = np.float32(0)
    if centred:
        # The second step removes the first one's rounding, which a constant row would take for its spread.
        mean = _mean(row)
        error = np.float32(0)
        for value in row:
            error += value - mean
        mean += error / np.float32(len(row))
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
                for c in range(len(row)):
                    row[c] += term[c]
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
        moments = np.empty(call.partials * call.rows * MOMENTS, np.float32)
        means, variances = np.empty(call.partials, np.float32), np.empty(call.partials, np.float32)
        load(moments, tile, call.address[1], F32)
        parameters = _parameters(tile, call.address[2:], call.columns, F16)
        for r in range(call.rows):
            offset = r * call.columns * width(F16)
            load(row, tile, call.address[0] + offset, F16)
            for part in range(call.partials):
                at = (part * call.rows + r) * MOMENTS
                means[part], variances[part] = moments[at], moments[at + 1]
            mean, between = _moments(means, True)
            within = _mean(variances)
            _scale(row, mean, within + between + call.scalar, parameters)
            clipped += store(row, tile, call.address[4] + offset, F16)
    return clipped


_BOTH = (True, False)
NORM = {(centred, dtype): Norm(centred, dtype) for centred in _BOTH for dtype in (DType.F16, DType.F32)}
ADD_NORM = {centred: AddNorm(centred) for centred in _BOTH}
NORM_MOMENTS = {centred: Moments(centred) for centred in _BOTH}
NORM_APPLY = {centred: Apply(centred) for centred in _BOTH}
KERNELS = [*NORM.values(), *ADD_NORM.values(), *NORM_MOMENTS.values(), *NORM_APPLY.values()]
