"""Floating-point functions in assembly. One template, `elementwise.s`, makes each one and each chain.

A chain is a list of stages, as in `fused.py`, and a function by itself is a chain of one. A chain that is
all in F16 takes 4 elements at a time. Any other takes 2, so that a value always fits a pair of registers.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.arrays import Ints
from tilewright.kernels.assembled import WORKERS
from tilewright.kernels.bundling import bundled
from tilewright.kernels.dealing import rest_slots
from tilewright.kernels.elementwise import Add, Elementwise, Stage, conversion, immediates
from tilewright.kernels.elementwise_template import Body, Templated
from tilewright.numerics import DType

F16, F32 = DType.F16, DType.F32

FIRST, OTHER, RESULT, CONSTANT = 0, 2, 4, 6
"""The pairs of a registers, each by its lower number. `elementwise.s` says what they hold."""

_BINARY = ("add", "sub", "mul", "max", "min")
_WITH_ZERO = {"relu": "max", "abs": "absadd"}
_ROUNDINGS = {"round": 0, "ceil": 1, "floor": 2, "round_away": 4}
_ON_F16_PAIRS = {"exp": "exp", "log": "ln", "log2": "log2", "tanh": "tanh", "sigmoid": "sigm"}
_ON_ONE_F32 = {
    **{name: f"f32{mnemonic} {{0}}, {{1}}" for name, mnemonic in _ON_F16_PAIRS.items()},
    **{name: f"f32int {{0}}, {{1}}, {mode}" for name, mode in _ROUNDINGS.items()},
    "sqrt": "f32sqrt {0}, {1}",
    "rsqrt": "f32oorx {0}, {1}",
    "div": "f32div {0}, {1}, {2}",
}
FUNCTIONS = (*_BINARY, *_WITH_ZERO, *_ON_ONE_F32, "neg")
"""Those that have assembly, in F16 and in F32."""


def _pair(number: int) -> str:
    return f"$a{number}:{number + 1}"


class Group(NamedTuple):
    """How `lanes` elements of one type lie in a pair of registers: in both, or for two F16 in the lower."""

    dtype: DType
    lanes: int

    @property
    def registers(self) -> int:
        return self.lanes * self.dtype.bytes // 4

    @property
    def prefix(self) -> str:
        """Of the instructions that work on all of it."""
        return f"{self.dtype}v{self.lanes}"

    def at(self, pair: int) -> str:
        return _pair(pair) if self.registers == 2 else f"$a{pair}"

    def step(self, verb: str, pair: int, slot: int) -> str:
        """Load or store the worker's next group of the operand whose address is in m register `slot`."""
        first = "$m6" if self.registers == 2 else "$m7"
        return f"{verb}{32 * self.registers}step {self.at(pair)}, {first}, $m{slot}+=, {WORKERS}"


def _arithmetic(function: str, group: Group, operands: list[int]) -> list[str]:
    """Instructions that leave a function of these pairs in `RESULT`. They may overwrite `OTHER`."""
    result, x, halves = group.at(RESULT), operands[0], range(group.registers)
    if function in _BINARY:
        return [f"{group.prefix}{function} {result}, {group.at(x)}, {group.at(operands[1])}"]
    if function in _WITH_ZERO:
        zero = "$azeros" if group.registers == 2 else "$azero"
        return [f"{group.prefix}{_WITH_ZERO[function]} {result}, {group.at(x)}, {zero}"]
    if function == "neg":
        minus_one, lanes = ("0xbc000000", "BU") if group.dtype is F16 else ("0xbf800000", "B")
        return [
            f"or $a{OTHER}, $azero, {minus_one}",
            f"{group.prefix}mul {result}, $a{OTHER}:{lanes}, {group.at(x)}",
        ]
    if group.dtype is F32:
        return [
            _ON_ONE_F32[function].format(*(f"$a{pair + i}" for pair in (RESULT, *operands))) for i in halves
        ]
    if function in _ON_F16_PAIRS:
        return [f"f16v2{_ON_F16_PAIRS[function]} $a{RESULT + i}, $a{x + i}" for i in halves]
    lines = []
    for i in halves:
        lines.append(f"f16v2tof32 {_pair(OTHER)}, $a{x + i}")
        lines += [_ON_ONE_F32[function].format(f"$a{lane}", f"$a{lane}") for lane in (OTHER, OTHER + 1)]
        lines.append(f"f32v2tof16 $a{RESULT + i}, {_pair(OTHER)}")
    return lines


def _f16_division(group: Group, operands: list[int]) -> list[str]:
    """Multiplies by a reciprocal in F32. That takes every register, so it overwrites the scalar too."""
    moves = {FIRST: RESULT, CONSTANT: OTHER}
    lines = [f"or64 {_pair(moves[x])}, {_pair(x)}, $azeros" for x in operands if x in moves]
    dividend, divisor = (moves.get(x, x) for x in operands)
    for i in range(group.registers):
        lines += [
            f"f16v2tof32 {_pair(FIRST)}, $a{dividend + i}",
            f"f16v2tof32 {_pair(CONSTANT)}, $a{divisor + i}",
            f"f32oox $a{CONSTANT}, $a{CONSTANT}",
            f"f32oox $a{CONSTANT + 1}, $a{CONSTANT + 1}",
            f"f32v2mul {_pair(FIRST)}, {_pair(FIRST)}, {_pair(CONSTANT)}",
            f"f32v2tof16 $a{RESULT + i}, {_pair(FIRST)}",
        ]
    return lines


class Load(NamedTuple):
    """Of an operand after the first, into `OTHER`. The loop and the rest each do it in their own way."""

    slot: int
    group: Group


class Chain(Body):
    """The code of some stages."""

    def __init__(self, stages: Sequence[Stage], types: Sequence[DType]) -> None:
        all_types = {dtype for stage in stages for dtype in (*stage.kernel.types, stage.kernel.result)}
        self.lanes = 4 if all_types == {F16} else 2
        self.groups = [Group(dtype, self.lanes) for dtype in (stages[-1].kernel.result, *types)]
        self.has_scalar = any(getattr(stage.kernel, "immediate", None) is not None for stage in stages)
        self.addresses = len(self.groups)
        self.steps: list[str | Load] = []
        for stage in stages:
            self._add(stage)
        self.begin, self.one_group, self.the_rest = self._begin(), self._one_group(), self._the_rest()

    def _add(self, stage: Stage) -> None:
        kernel, group = stage.kernel, Group(stage.kernel.types[0], self.lanes)
        operands = []
        for position in range(len(kernel.types)):
            if position == (stage.takes or 0):
                operands.append(FIRST if stage.takes is None else RESULT)
            else:
                self.steps.append(Load(2 + sum(isinstance(step, Load) for step in self.steps), group))
                operands.append(OTHER)
        if not isinstance(kernel, Elementwise):
            mnemonic = f"{group.prefix}to{kernel.result}"
            self.steps.append(f"{mnemonic} {Group(kernel.result, 2).at(RESULT)}, {group.at(operands[0])}")
            return
        if kernel.immediate is not None and group.registers == 1:
            self.steps.append(f"f32tof16 $a{OTHER}, $a{CONSTANT}")
            operands.insert(kernel.immediate, OTHER)
        elif kernel.immediate is not None:
            operands.insert(kernel.immediate, CONSTANT)
        if kernel.function == "div" and group.dtype is F16:
            self.steps += _f16_division(group, operands) + self._load_scalar()
        else:
            self.steps += _arithmetic(kernel.function, group, operands)

    def _load_scalar(self) -> list[str]:
        if not self.has_scalar:
            return []
        load = f"ld32 $a{CONSTANT}, $mvertex_base, $mzero, {len(self.groups)}"
        rounding = [f"f32tof16 $a{CONSTANT}, $a{CONSTANT}"] if self.lanes == 4 else []
        return [load, *rounding, f"or $a{CONSTANT + 1}, $a{CONSTANT}, $azero"]

    def _load_arguments(self) -> list[str]:
        return [f"argument $m{slot}, {slot}" for slot in range(len(self.groups))] + self._load_scalar()

    def _begin(self) -> list[str]:
        halving = ["shr $m7, $m6, 1"] if any(group.registers == 1 for group in self.groups) else []
        return [*halving, *self._load_arguments(), self.groups[1].step("ld", FIRST, 1)]

    def _one_group(self) -> list[str]:
        lines = [x.group.step("ld", OTHER, x.slot) if isinstance(x, Load) else x for x in self.steps]
        return bundled([*lines, self.groups[1].step("ld", FIRST, 1), self.groups[0].step("st", RESULT, 0)])

    def _the_rest(self) -> list[str]:
        """m6 is the index of the last element, and m7 is the `pair` of `dealing.s`."""
        lines = self._load_arguments() + self._load_rest(FIRST, 1)
        for step in self.steps:
            lines += self._load_rest(OTHER, step.slot) if isinstance(step, Load) else [step]
        if self.lanes == 4:
            return [*lines, f"store_rest $a{RESULT}, $a{RESULT + 1}, $a{OTHER}, $m0, $m7, $m6"]
        if self.groups[0].dtype is F16:
            return [*lines, f"store_low_half $a{RESULT}, $a{OTHER}, $m0, $m6"]
        return [*lines, f"st32 $a{RESULT}, $m0, $mzero, $m6"]

    def _load_rest(self, pair: int, slot: int) -> list[str]:
        if self.lanes == 4:
            return [f"load_rest $a{pair}, $a{pair + 1}, $m{slot}, $m7, $m6"]
        if self.groups[slot].dtype is F16:
            return [f"ldb16 $a{pair}, $m{slot}, $mzero, $m6"]
        return [f"ld32 $a{pair + i}, $m{slot}, $mzero, $m6" for i in range(2)]

    def rest_slots(self, lines: int, count: Ints) -> Ints | int:
        if self.lanes == 4:
            return lines - self.addresses + rest_slots(count, self.addresses - 1)
        return lines + 3 if self.groups[0].dtype is F16 else lines


class Chained(Templated):
    """A kernel whose code is a `Chain`."""

    tolerance = 1e-3  # one rounding of F16: a scalar is rounded to it, and a quotient is rounded twice
    chained: Sequence[Stage]

    def use_template(self, stages: Sequence[Stage]) -> None:
        self.chained = stages
        self.replace_published()
        first, *others = self.operands
        self.operands = (replace(first, overread=8 * WORKERS), *others)

    def make_body(self) -> Body:
        return Chain(self.chained, self.types)


class AsmElementwise(Chained, Elementwise):
    def __init__(self, name: str, dtype: DType, immediate: int | None) -> None:
        super().__init__(name, dtype, immediate)
        self.use_template([Stage(self, None)])


class AsmAdd(Chained, Add):
    def __init__(self) -> None:
        super().__init__()
        self.use_template([Stage(self, None)])


class AsmConversion(Chained):
    def __init__(self, source: DType, result: DType) -> None:
        published = conversion(source, result)
        super().__init__(published.name, published.types, result, published.steps)
        self.use_template([Stage(self, None)])


KERNELS = [
    AsmAdd() if (name, dtype, immediate) == ("add", F16, None) else AsmElementwise(name, dtype, immediate)
    for name in FUNCTIONS
    for dtype in (F16, F32)
    for immediate in (None, *immediates(name))
] + [AsmConversion(F16, F32), AsmConversion(F32, F16)]
