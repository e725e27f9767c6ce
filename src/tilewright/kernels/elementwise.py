"""Functions of `size` elements, in any order that all the operands share.

A function of several operands may take one of them as the call's `scalar`.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tilewright.arrays import Array, Bytes, Ints, ceil_div
from tilewright.kernels.batched import overflows, read, write
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.declaration import Evidence, Kernel, Operand, named
from tilewright.kernels.functions import FUNCTIONS, UNLISTED
from tilewright.numerics import F16_MAX, VALUE_TYPES, DType, decode, encode

RATES = {
    "add": (0.75, 1.5),  # also sub, mul and relu
    "scalar": (0.5, 1),  # those with a scalar
    "max": (1, 1.5),
    "div": (5.25, 5),
    "compare": (2.25, 3.5),
    "select": (5, 5),
    "exp": (1, 3),
    "log": (1, 6),  # also tanh
    "sigmoid": (1.5, 6),
    "sqrt": (5.75, 5),
    "rsqrt": (4.75, 4),
    "erf": (13, 41),
    "gelu": (16, 22),
    "cast": (0.5, 0.5),
    "from fp8": (0.25, 0.25),  # to F16
    UNLISTED: (41, 41),
}
"""Cycles an element in F16 and F32, from PopLibs. Integers and booleans cost as F32."""

START, SAVED_BY_FUSING = 360, 200
"""Cycles for each step, and what a step saves by sharing a call."""

NO_MASKS = "spare0"
"""The column that is 1 in a call whose sums hold no masks, so that the least F16 warns like any number."""

_LOGIC = {"and": ("max",), "or": ("max",), "xor": ("compare",)}
"""What these are on booleans."""


class Stepwise(Kernel):
    """A kernel whose price is the sum of its steps'."""

    parameters = named("size")

    def __init__(self, name: str, types: list[DType], result: DType, steps: tuple[str, ...]) -> None:
        """`types` are those of the operands that are in memory."""
        self.name = name
        self.types = types
        self.result = result
        self.steps = steps
        listed = len(steps) == 1 and UNLISTED not in steps and any(x.is_float for x in types)
        self.evidence = Evidence.VENDOR if listed else Evidence.DERIVED
        sources = [Operand(f"x{i}", dtype, ("size",)) for i, dtype in enumerate(types)]
        alike = tuple(source.name for source in sources if source.dtype is result)
        self.operands = (*sources, Operand("result", result, ("size",), writes=True, may_share=alike))

    def price(self, size: Ints) -> Ints:
        rate = sum(RATES[step][0 if DType.F16 in self.types else 1] for step in self.steps)
        start = SAVED_BY_FUSING + (START - SAVED_BY_FUSING) * len(self.steps)
        return start + np.ceil(size * rate).astype(np.int64)

    def run(self, memory: Bytes, calls: Calls) -> int:
        sizes = column(calls, "size")
        stored = [read(memory, calls, slot, sizes, dtype) for slot, dtype in enumerate(self.types)]
        codes, clipped = self.compute(stored, calls)
        write(memory, calls, len(stored), sizes, codes)
        return clipped

    def compute(self, stored: list[Array], calls: Calls) -> tuple[Array, int]:
        """The results as they are to be stored, and how many were too large. This one only converts."""
        return encode(decode(stored[0], self.types[0]), self.result)


class Stage(NamedTuple):
    """One kernel of a chain that runs in one call."""

    kernel: Stepwise
    takes: int | None  # which of its operands in memory is the result so far

    def __str__(self) -> str:
        return self.kernel.name if self.takes is None else f"{self.kernel.name}@{self.takes}"


class Elementwise(Stepwise):
    """`immediate` is the position of the operand that is the call's scalar, if one is."""

    def __init__(self, name: str, dtype: DType, immediate: int | None = None) -> None:
        self.function, self.dtype, self.immediate = name, dtype, immediate
        function = FUNCTIONS[name]
        types = [DType.BOOL, dtype, dtype] if name == "select" else [dtype] * function.arity
        steps = _LOGIC.get(name, function.steps) if dtype is DType.BOOL else function.steps
        super().__init__(
            f"elementwise_{name}_{dtype}" + ("" if immediate is None else f"_scalar{immediate}"),
            [x for position, x in enumerate(types) if position != immediate],
            DType.BOOL if function.tests else dtype,
            ("scalar",) if steps == ("add",) and immediate is not None else steps,
        )

    def compute(self, stored: list[Array], calls: Calls) -> tuple[Array, int]:
        function = FUNCTIONS[self.function]
        if function.arity == 1 and self.dtype is DType.F16:
            return encode(self._at_every_f16.take(stored[0].view(np.uint16)), self.result)
        operands = [decode(codes, dtype) for codes, dtype in zip(stored, self.types, strict=True)]
        if self.immediate is not None:
            operands.insert(self.immediate, calls["scalar"].astype(self.dtype.wide).repeat(calls["size"]))
        results = function(*operands)
        codes, clipped = encode(results, self.result)
        if self.dtype is DType.I32 and function.grows:
            clipped = overflows(function(*(x.astype(np.float64) for x in operands)))
        if clipped and self.dtype is DType.F16 and self.function in ("add", "sub"):
            # The least F16 is how a mask says "never", and it loses nothing by staying there.
            masks = (operands[0] == -F16_MAX) | (
                operands[1] == F16_MAX * (-1 if self.function == "add" else 1)
            )
            masks &= (calls[NO_MASKS] == 0).repeat(calls["size"])
            clipped -= encode(results[masks], self.result)[1]
        return codes, clipped

    @cached_property
    def _at_every_f16(self) -> Array:
        """Looking a function up is several times as fast as computing it."""
        function, largest = FUNCTIONS[self.function], np.finfo(np.float32).max
        with np.errstate(all="ignore"):
            arguments = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)
            table = function(arguments)
            if function.grows:  # what overflows even F32 must still saturate
                table = np.where(np.isfinite(arguments), table.clip(-largest, largest), table)
            return table.astype(np.float32)


class Add(Elementwise):
    def __init__(self) -> None:
        super().__init__("add", DType.F16)
        self.name, self.evidence = "add", Evidence.MEASURED

    def price(self, size: Ints) -> Ints:
        return np.where(size % 4 == 0, 504 + 18 * ceil_div(size, 24), 450 + 54 * ceil_div(size, 12))


class Gelu(Elementwise):
    def __init__(self) -> None:
        super().__init__("gelu_tanh", DType.F16)
        self.name, self.evidence = "gelu", Evidence.MEASURED

    def price(self, size: Ints) -> Ints:
        return 330 + 462 * ceil_div(size, 96) + np.where(size % 16 == 0, 0, 432)


@cache
def _elementwise(function: str, dtype: DType, immediate: int | None) -> Elementwise:
    measured = {"add": Add, "gelu_tanh": Gelu}.get(function)
    if measured and dtype is DType.F16 and immediate is None:
        return measured()
    return Elementwise(function, dtype, immediate)


def elementwise(function: str, dtype: DType, immediate: int | None = None) -> Elementwise:
    """The kernel for a function: the measured one where there is one."""
    return _elementwise(function, dtype, immediate)


def immediates(function: str) -> range:
    """The positions of the operands that may be a call's scalar."""
    arity = FUNCTIONS[function].arity
    return range(max(arity - 2, 0), arity if arity > 1 else 0)


@cache
def conversion(source: DType, result: DType) -> Stepwise:
    if DType.BOOL in (source, result):
        step = "select" if source is DType.BOOL else "compare"
    elif (source, result) == (DType.FP8, DType.F16):
        step = "from fp8"
    else:
        step = "cast" if source.is_float and result.is_float else UNLISTED
    return Stepwise(f"elementwise_cast_{source}_to_{result}", [source], result, (step,))


KERNELS: list[Kernel] = [
    elementwise(name, dtype, immediate)
    for name, function in FUNCTIONS.items()
    for dtype in VALUE_TYPES
    if dtype.kind in function.kinds
    for immediate in (None, *immediates(name))
]
KERNELS += [
    conversion(source, result) for source in VALUE_TYPES for result in VALUE_TYPES if source != result
]
KERNELS += [conversion(DType.FP8, DType.F16)]
