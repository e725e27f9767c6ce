"""Functions of `size` elements, in any order that all the operands share.

A function of two operands may take either of them as the call's `scalar`.
Addresses: each operand in memory, then the result.
"""

import math
from functools import cache

import numpy as np

from tilewright.kernels.contract import Access, Calls, Evidence, Kernel, Reader, column, contiguous
from tilewright.native import Bytes, Floats, Ints, ceil_div, native
from tilewright.numerics import DType, decode
from tilewright.numerics.formats import load, store

# Cycles an element in F16 and F32, from PopLibs, which has no tanh GELU: in F32 that costs as erf.
BINARY = {
    "add": (0.75, 1.5),
    "sub": (0.75, 1.5),
    "mul": (0.75, 1.5),
    "div": (5.25, 5),
    "max": (1, 1.5),
    "min": (1, 1.5),
}
UNARY = {
    "cast": (0.5, 0.5),
    "relu": (0.75, 1.5),
    "exp": (1, 3),
    "log": (1, 6),
    "tanh": (1, 6),
    "sigmoid": (1.5, 6),
    "sqrt": (5.75, 5),
    "rsqrt": (4.75, 4),
    "erf": (13, 41),
    "gelu": (16, 22),
    "gelu_tanh": (math.nan, 41),
}
WITH_A_SCALAR = {"add": (0.5, 1), "sub": (0.5, 1), "mul": (0.5, 1)}

ADD, SUB, MUL, DIV, MAX, MIN = range(len(BINARY))
CAST, RELU, EXP, LOG, TANH, SIGMOID, SQRT, RSQRT, ERF, GELU, GELU_TANH = range(len(UNARY))


class Elementwise(Kernel):
    """`immediate` is the position of the operand that is the call's scalar, if one is."""

    evidence = Evidence.VENDOR

    def __init__(self, function: str, dtype: DType, immediate: int | None = None) -> None:
        self.function, self.dtype, self.immediate = function, dtype, immediate
        self.name = (
            f"elementwise_{function}_{dtype}" + {None: "", 0: "_scalar_first", 1: "_scalar"}[immediate]
        )
        self.result = dtype
        if function == "cast":
            self.result = DType.F16 if dtype is DType.F32 else DType.F32
            self.name += f"_to_{self.result}"
        if function == "gelu_tanh":
            self.evidence = Evidence.DERIVED

    def accesses(self, calls: Calls, image: Reader) -> list[Access]:
        size = column(calls, "size")
        operands = 2 if self.function in BINARY and self.immediate is None else 1
        return contiguous([size * self.dtype.bytes] * operands, [size * self.result.bytes])

    def cycles(self, calls: Calls) -> Ints:
        rates = BINARY | UNARY | ({} if self.immediate is None else WITH_A_SCALAR)
        return 360 + np.ceil(column(calls, "size") * rates[self.function][self.dtype is DType.F32]).astype(
            np.int64
        )

    def run(self, memory: Bytes, calls: Calls) -> int:
        if self.function in BINARY:
            immediate = -1 if self.immediate is None else self.immediate
            return _binary(memory, calls, list(BINARY).index(self.function), int(self.dtype), immediate)
        code = list(UNARY).index(self.function)
        table = _every_f16(code) if self.dtype is DType.F16 else np.empty(0, np.float32)
        return _unary(memory, calls, code, int(self.dtype), int(self.result), table)


class Add(Elementwise):
    def __init__(self) -> None:
        super().__init__("add", DType.F16)
        self.name, self.evidence = "add", Evidence.MEASURED

    def cycles(self, calls: Calls) -> Ints:
        size = column(calls, "size")
        return np.where(size % 4 == 0, 504 + 18 * ceil_div(size, 24), 450 + 54 * ceil_div(size, 12))


class Gelu(Elementwise):
    def __init__(self) -> None:
        super().__init__("gelu_tanh", DType.F16)
        self.name, self.evidence = "gelu", Evidence.MEASURED

    def cycles(self, calls: Calls) -> Ints:
        size = column(calls, "size")
        return 330 + 462 * ceil_div(size, 96) + np.where(size % 16 == 0, 0, 432)


@cache
def elementwise(function: str, dtype: DType, immediate: int | None = None) -> Elementwise:
    """The kernel for a function: the measured one where there is one."""
    measured = {"add": Add, "gelu_tanh": Gelu}.get(function)
    if measured and dtype is DType.F16 and immediate is None:
        return measured()
    return Elementwise(function, dtype, immediate)


@cache
def _every_f16(function: int) -> Floats:
    """The function at every F16 code: looking it up is twenty times as fast as computing it."""
    arguments = decode(np.arange(2**16, dtype=np.uint16), DType.F16)
    table = arguments.copy()
    _apply(table, function)
    if function == EXP:  # what overflows even F32 must still saturate
        table[np.isinf(table) & np.isfinite(arguments)] = np.finfo(np.float32).max
    return table


@native
def _apply(values: Floats, function: int) -> None:
    for i in range(len(values)):
        x = y = np.float64(values[i])
        if function == RELU:
            y = np.maximum(x, 0.0)
        elif function == EXP:
            y = np.exp(x)
        elif function == LOG:
            y = np.log(x)
        elif function == TANH:
            y = np.tanh(x)
        elif function == SIGMOID:
            y = 1 / (1 + np.exp(-x))
        elif function == SQRT:
            y = np.sqrt(x)
        elif function == RSQRT:
            y = 1 / np.sqrt(x)
        elif function == ERF:
            y = np.float64(math.erf(x))
        elif function == GELU:
            y = x * math.erfc(-x / math.sqrt(2)) / 2
        elif function == GELU_TANH:
            inner = np.minimum(np.maximum(x, -8.0), 8.0)
            y = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (inner + 0.044715 * inner**3))) / 2
        values[i] = y


@native
def _unary(memory: Bytes, calls: Calls, function: int, dtype: int, result: int, table: Floats) -> int:
    clipped = 0
    for call in calls:
        tile, values = memory[call.tile], np.empty(call.size, np.float32)
        if len(table):
            codes = tile[call.address[0] : call.address[0] + 2 * call.size].view(np.uint16)
            for i in range(call.size):
                values[i] = table[codes[i]]
        else:
            load(values, tile, call.address[0], dtype)
            _apply(values, function)
        clipped += store(values, tile, call.address[1], result)
    return clipped


@native
def _binary(memory: Bytes, calls: Calls, function: int, dtype: int, immediate: int) -> int:
    clipped = 0
    for call in calls:
        tile, operands, slot = memory[call.tile], np.empty((2, call.size), np.float32), 0
        for position in range(2):
            if position == immediate:
                operands[position].fill(call.scalar)
            else:
                load(operands[position], tile, call.address[slot], dtype)
                slot += 1
        x, y = operands[0], operands[1]
        for i in range(call.size):
            if function == ADD:
                x[i] += y[i]
            elif function == SUB:
                x[i] -= y[i]
            elif function == MUL:
                x[i] *= y[i]
            elif function == DIV:
                x[i] /= y[i]
            else:
                x[i] = np.maximum(x[i], y[i]) if function == MAX else np.minimum(x[i], y[i])
        clipped += store(x, tile, call.address[slot], dtype)
    return clipped


KERNELS = [
    elementwise(function, dtype, immediate)
    for function in BINARY | UNARY
    for dtype in (DType.F16, DType.F32)
    for immediate in ((None, 0, 1) if function in BINARY else (None,))
]
