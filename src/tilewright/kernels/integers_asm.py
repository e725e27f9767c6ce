"""Elementwise kernels in assembly that take or give integers or booleans: comparisons, `select`, and casts.

The chip has no vector instructions for these types. So each element goes through the main pipeline alone,
and a group is the elements of one 32-bit word of the result. Only logic takes four booleans at once. They
fill in `elementwise.s`, with these registers:

    m4, m5, m10   an element of each operand. Its result is left in m4
    m6            a temporary
    m7            the scalar
    m11           the word that is being put together
    a0, a1        the elements of operands that are compared or converted as floats
    a6            the scalar, for those
"""

import numpy as np

from tilewright.arrays import Ints
from tilewright.kernels.assembled import WORKERS, Argument
from tilewright.kernels.bundling import slots_of
from tilewright.kernels.calls import Calls
from tilewright.kernels.elementwise import Elementwise, conversion, immediates
from tilewright.kernels.elementwise_template import Body, Templated
from tilewright.kernels.functions import FUNCTIONS
from tilewright.numerics import VALUE_TYPES, DType, encode

F16, F32, I32, BOOL = DType.F16, DType.F32, DType.I32, DType.BOOL

_NOT = "cmpeq $m4, $m4, 0"
_GUARD_SHIFT = "cmpult $m6, {1}, 32"
_ON_INTEGERS = {
    **{name: [name + " $m4, {0}, {1}"] for name in ("add", "sub", "mul", "max", "min", "and", "or", "xor")},
    "neg": ["sub $m4, $mzero, {0}"],
    "abs": ["abs $m4, {0}"],
    "relu": ["max $m4, {0}, 0"],
    "sign": ["max $m4, {0}, -1", "min $m4, $m4, 1"],
    "not": ["xnor $m4, {0}, $mzero"],
    "eq": ["cmpeq $m4, {0}, {1}"],
    "ne": ["cmpeq $m4, {0}, {1}", _NOT],
    "lt": ["cmpslt $m4, {0}, {1}"],
    "gt": ["cmpslt $m4, {1}, {0}"],
    "ge": ["cmpslt $m4, {0}, {1}", _NOT],
    "le": ["cmpslt $m4, {1}, {0}", _NOT],
    "shift_left": [_GUARD_SHIFT, "shl $m4, {0}, {1}", "mul $m4, $m4, $m6"],
    "shift_right_logical": [_GUARD_SHIFT, "shr $m4, {0}, {1}", "mul $m4, $m4, $m6"],
    "shift_right": [_GUARD_SHIFT, "setzi $m10, 31", "movz $m10, $m6, {1}", "shrs $m4, {0}, $m10"],
}
"""The instructions of each function, with its operands' registers to fill in. A boolean is 0 or 1."""

_ON_BOOLEANS = _ON_INTEGERS | {"not": [_NOT], "max": _ON_INTEGERS["or"], "min": _ON_INTEGERS["and"]}

_AS_BOOLEAN = ["atom $m4, $a0", "and $m4, $m4, 1"]
"""A comparison of floats gives all ones, or all zeros."""
_TO_INTEGER = ["f32int $a0, $a0, 3", "f32toi32 $a0, $a0", "atom $m4, $a0"]
_CASTS = {
    (BOOL, I32): [],
    (BOOL, F16): ["mul $m4, $m4, 0x3c00"],
    (BOOL, F32): ["mul $m4, $m4, 0x3f8", "shl $m4, $m4, 20"],
    (I32, BOOL): ["cmpult $m4, $mzero, $m4"],
    (F16, BOOL): ["f16v2cmpne $a0, $a0, $azero", *_AS_BOOLEAN],
    (F32, BOOL): ["f32cmpne $a0, $a0, $azero", *_AS_BOOLEAN],
    (I32, F32): ["f32fromi32 $a0, $a0", "atom $m4, $a0"],
    (I32, F16): ["f32fromi32 $a0, $a0", "f32tof16 $a0, $a0", "atom $m4, $a0", "shr $m4, $m4, 16"],
    (F32, I32): _TO_INTEGER,
    (F16, I32): ["f16v2tof32 $a0:1, $a0", *_TO_INTEGER],
}

_INTEGER_LOADS = {1: "ldz8", 2: "ldz16", 4: "ld32"}
_FLOAT_LOADS = {2: "ldb16", 4: "ld32"}


class Words(Body):
    """The code of a function whose `steps` take an element of each operand in memory in its `registers`."""

    def __init__(
        self, kernel: Templated, registers: list[str], steps: list[str], scalar: str | None = None
    ) -> None:
        """`scalar` is the instruction that loads it, if there is one."""
        self._types, self._registers, self._steps = [kernel.result, *kernel.types], registers, steps
        self.lanes, self._bits = 4 // kernel.result.bytes, 8 * kernel.result.bytes
        self.addresses, self.has_scalar = len(self._types), scalar is not None
        self._is_logic = self._types == [BOOL] * 3 and steps[0].split()[0] in ("and", "or", "xor")
        loading = [f"{scalar}, $mvertex_base, $mzero, {self._scalar_offset(scalar)}"] if scalar else []
        self.begin = ["shr $m6, $m6, 3", *self._point_at("$m6", self.lanes), *loading]
        self.one_group = [_bundle(line) for line in self._group()]
        self._in_turn = [
            *self._element(1),
            "shl $m4, $m4, $m9",
            "or $m11, $m11, $m4",
            f"add $m9, $m9, {self._bits}",
            "brnzdec $m8, 7b",
        ]
        self.the_rest = [
            f"and $m8, $m6, {self.lanes - 1}",
            "sub $m6, $m6, $m8",
            *self._point_at("$m6", 1),
            *loading,
            "zero $m9",
            "zero $m11",
            f"7: {self._in_turn[0]}",
            *self._in_turn[1:],
            # The rest of the word is stored back as it was.
            "ld32 $m4, $m0, $mzero, 0",
            "shr $m4, $m4, $m9",
            "shl $m4, $m4, $m9",
            "or $m4, $m4, $m11",
            "st32 $m4, $m0, $mzero, 0",
        ]

    def _scalar_offset(self, load: str) -> int:
        return self.addresses * (2 if load.startswith("ldb16") else 1)

    def _point_at(self, index: str, elements: int) -> list[str]:
        """Set each pointer to `index` times `elements` into its operand."""
        lines = []
        for slot, dtype in enumerate(self._types):
            lines.append(f"argument $m{slot}, {slot}")
            lines.append(f"mul $m4, {index}, {elements * dtype.bytes}")
            lines.append(f"add $m{slot}, $m{slot}, $m4")
        return lines

    def _element(self, step: int) -> list[str]:
        loads = []
        for slot, register in enumerate(self._registers, 1):
            mnemonic = (_FLOAT_LOADS if "$a" in register else _INTEGER_LOADS)[self._types[slot].bytes]
            loads.append(f"{mnemonic}step {register}, $mzero, $m{slot}+=, {step}")
        return loads + self._steps

    def _group(self) -> list[str]:
        """The last element's loads step over the other workers' groups."""
        if self._is_logic:
            loads = [
                f"ld32step {x}, $mzero, $m{slot}+=, {WORKERS}" for slot, x in enumerate(self._registers, 1)
            ]
            return [*loads, *self._steps, f"st32step $m4, $mzero, $m0+=, {WORKERS}"]
        lines = []
        for lane in range(self.lanes):
            lines += self._element(1 + (WORKERS - 1) * self.lanes if lane == self.lanes - 1 else 1)
            if lane:
                lines += [f"shl $m4, $m4, {lane * self._bits}", "or $m11, $m11, $m4"]
            elif self.lanes > 1:
                lines.append("mov $m11, $m4")
        return [*lines, f"st32step {'$m11' if self.lanes > 1 else '$m4'}, $mzero, $m0+=, {WORKERS}"]

    def rest_slots(self, lines: int, count: Ints) -> Ints:
        return lines + (count - 1) * slots_of(self._in_turn)


def _bundle(line: str) -> str:
    return f"{{ nop; {line} }}" if line.startswith("f") else f"{{ {line}; fnop }}"


class AsmOnIntegers(Templated, Elementwise):
    def __init__(self, name: str, dtype: DType, immediate: int | None) -> None:
        super().__init__(name, dtype, immediate)
        self.replace_published()

    def make_body(self) -> Body:
        function = FUNCTIONS[self.function]
        if self.dtype.is_float and function.tests:
            registers, scalar = ["$a0", "$a1"], f"{_FLOAT_LOADS[self.dtype.bytes]} $a6"
            prefix = "f16v2" if self.dtype is F16 else "f32"
            steps = [f"{prefix}cmp{self.function} $a0, {{0}}, {{1}}", *_AS_BOOLEAN]
        elif self.function == "select":
            registers, scalar = ["$m10", "$m5", "$m4"], "ld32 $m7"
            steps = ["movz $m4, {0}, {1}"]
            if self.immediate == 2:
                steps.insert(0, "mov $m4, {2}")
        else:
            registers, scalar = ["$m4", "$m5"][: function.arity], "ld32 $m7"
            steps = (_ON_BOOLEANS if self.dtype is BOOL else _ON_INTEGERS)[self.function]
        if self.immediate is None:
            return Words(self, registers, [step.format(*registers) for step in steps])
        registers[self.immediate] = scalar.split()[1]
        in_memory = [x for position, x in enumerate(registers) if position != self.immediate]
        return Words(self, in_memory, [step.format(*registers) for step in steps], scalar)

    def scalar_argument(self, calls: Calls) -> Argument:
        codes = encode(calls["scalar"].astype(self.dtype.wide), self.dtype)[0]
        return np.asarray(codes.view(f"u{self.dtype.bytes}"), np.int64)


class AsmIntegerCast(Templated):
    def __init__(self, source: DType, result: DType) -> None:
        published = conversion(source, result)
        super().__init__(published.name, published.types, result, published.steps)
        self.replace_published()

    def make_body(self) -> Body:
        steps = _CASTS[self.types[0], self.result]
        return Words(self, ["$a0" if steps and steps[0].startswith("f") else "$m4"], steps)


def _has_assembly(name: str, dtype: DType) -> bool:
    function = FUNCTIONS[name]
    if dtype.kind not in function.kinds:
        return False
    return function.tests or name == "select" or (name in _ON_INTEGERS and not dtype.is_float)


KERNELS = [
    AsmOnIntegers(name, dtype, immediate)
    for name in FUNCTIONS
    for dtype in VALUE_TYPES
    if _has_assembly(name, dtype)
    for immediate in (None, *immediates(name))
] + [AsmIntegerCast(*types) for types in _CASTS]
