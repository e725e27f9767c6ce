"""GELU in assembly, alone and with a bias. See `gelu.s`.

The code rounds each step to F16. Its worst error is 0.002, as on a card with the published kernel.
`run` takes the same steps, and so gives the same bits.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tilewright.arrays import Array, Bytes, Floats, Ints, ceil_div
from tilewright.kernels.assembled import (
    LONG_ARGUMENT_CYCLES,
    SCALAR,
    WORKERS,
    Argument,
    Assembled,
    assembly_text,
    call_cycles,
    long_repeat_slots,
)
from tilewright.kernels.bias_gelu import GROUP, BiasGelu, bias_gelu
from tilewright.kernels.calls import Calls, column
from tilewright.kernels.dealing import deal, dealt_cycles, rest_slots
from tilewright.kernels.elementwise import Gelu
from tilewright.numerics import F16_MAX, DType

_CUBIC, _LINEAR = np.array([0x2891, 0x3A62], np.uint16).view(np.float16).astype(np.float32)


def _source(bias: bool, fp8: bool) -> str:
    return f"#define BIAS {bias:d}\n#define FP8 {fp8:d}\n" + assembly_text("dealing.s", "gelu.s")


def _last_group(size: Ints) -> Ints:
    return 8 * np.maximum(size // GROUP - 1, 0)


@cache
def _gelu_of_every_f16(halves_last: bool) -> Floats:
    """What the code gives, by the argument's bits. Before an FP8 cast, it `halves_last`."""
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        clamped = x.clip(-8, 8)
        cubic = _CUBIC * (clamped * clamped * clamped).astype(np.float32) + _LINEAR * clamped.astype(
            np.float32
        )
        gate = 1 + np.tanh(cubic.astype(np.float16).astype(np.float64)).astype(np.float16)
        if not halves_last:
            return np.asarray(x * np.float16(0.5) * gate, np.float32)
        doubled = np.where(np.isfinite(x), (x * gate).clip(max=F16_MAX), x * gate)
        return np.asarray(doubled, np.float32) / np.float32(2)


class AsmGelu(Assembled, Gelu):
    def __init__(self) -> None:
        super().__init__()
        self.replace_published()

    def source(self) -> str:
        return _source(bias=False, fp8=False)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size = column(calls, "size")
        return ["result", "x0", _last_group(size), deal(size, GROUP)]

    def price(self, size: Ints) -> Ints:
        rest = 21 + rest_slots(size % GROUP, 1)
        return dealt_cycles(4, size, GROUP, 14, 9, rest, idle=1)

    def compute(self, stored: list[Array], calls: Calls) -> tuple[Array, int]:
        return _gelu_of_every_f16(False).take(stored[0].view(np.uint16)).astype(np.float16), 0


class AsmBiasGelu(Assembled, BiasGelu):
    def __init__(self, result: DType) -> None:
        super().__init__(result)
        self.replace_published()

    def source(self) -> str:
        return _source(bias=True, fp8=self.needs_fp8)

    def arguments(self, calls: Calls) -> Sequence[Argument]:
        size, groups = column(calls, "rows") * column(calls, "columns"), column(calls, "columns") // GROUP
        remainders = sum(number % np.maximum(groups, 1) << 4 * number for number in range(WORKERS + 1))
        scale = [SCALAR] if self.needs_fp8 else []
        bias: list[Argument] = ["bias", groups, np.asarray(remainders)]
        return ["result", "source", _last_group(size), *bias, *scale, deal(size, GROUP)]

    def price(self, rows: Ints, columns: Ints) -> Ints:
        slots = 33 + long_repeat_slots(ceil_div(rows * columns, GROUP * WORKERS), 10)
        if self.needs_fp8:
            return call_cycles(8, slots + 1) + 3 + 2 * LONG_ARGUMENT_CYCLES
        return call_cycles(7, slots) + 2 + LONG_ARGUMENT_CYCLES

    def run(self, memory: Bytes, calls: Calls) -> int:
        largest = F16_MAX / 2 if self.needs_fp8 else np.inf
        return bias_gelu(memory, calls, _gelu_of_every_f16(self.needs_fp8), largest, int(self.result))


KERNELS = [AsmGelu(), AsmBiasGelu(DType.F16), AsmBiasGelu(DType.FP8)]
