"""From a mnemonic and its operands to a word: aliases, the choice of a form, and the rules for bundles."""

import difflib
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.assembly.expressions import Expression, combine, evaluate
from tilewright.assembly.forms import BROADCASTS, REGISTER_KINDS, Field, Form, Issue, Kind, Op
from tilewright.assembly.registers import AZERO, AZEROS, MZERO, Register
from tilewright.assembly.table import BY_MNEMONIC
from tilewright.errors import InputError

Operand = Register | Expression

_ALIASES = ("nop", "fnop", "mov", "zero", "ldconst", "swap16", "movnz")
_FORCED = {
    f"{mnemonic}{suffix}": (mnemonic, kind)
    for mnemonic in ("add", "sub", "cmpeq", "max", "min")
    for suffix, kind in (("s", Kind.SIGNED), ("z", Kind.UNSIGNED))
}
"""Aliases that choose how a constant is extended."""
_LOW_20_BITS = 0xFFFFF


class Instruction(NamedTuple):
    """An instruction whose registers are checked, but whose constants may still depend on labels."""

    forms: tuple[Form, ...]  # those that take such operands, which differ only in their constants' ranges
    operands: tuple[Operand, ...]

    @property
    def form(self) -> Form:
        return self.forms[0]

    @property
    def is_known(self) -> bool:
        return not any(callable(operand) for operand in self.operands)

    def written(self) -> set[str]:
        """The names of the registers that it writes."""
        pairs = zip(self.form.fields, self.operands, strict=True)
        return {name for field, x in pairs if field.written and isinstance(x, Register) for name in x.names}

    def encode(self, addresses: Mapping[str, int]) -> int:
        values = [x if isinstance(x, Register) else evaluate(x, addresses) for x in self.operands]
        for form in self.forms:
            held = [_held(field, value) for field, value in zip(form.fields, values, strict=True)]
            if None not in held:
                return form.base | sum(
                    field.place(x or 0) for field, x in zip(form.fields, held, strict=True)
                )
        position = held.index(None)
        ranges = " or ".join(_describe(form.fields[position]) for form in self.forms)
        raise InputError(
            f"operand {position + 1} of {form.mnemonic} must be {ranges}, not {values[position]}"
        )


def instructions(mnemonic: str, operands: Sequence[Operand]) -> list[Instruction]:
    """What a statement stands for. Only `ldconst` can be more than one instruction."""
    if mnemonic == "ldconst":
        return _load_constant(operands)
    if mnemonic in _FORCED:
        plain, kind = _FORCED[mnemonic]
        forms = _select(plain, operands).forms
        if forced := tuple(form for form in forms if any(field.kind is kind for field in form.fields)):
            return [Instruction(forced, tuple(operands))]
        raise InputError(f"{mnemonic} takes a constant")
    return [_select(*_without_alias(mnemonic, list(operands)))]


def check_bundle(halves: Sequence[Instruction]) -> None:
    if len(halves) != 2:
        raise InputError(f"a bundle holds two instructions, a main and then an aux one, not {len(halves)}")
    main, aux = halves
    for half in halves:
        if Issue.ALONE in half.form.issue:
            raise InputError(f"{half.form.mnemonic} cannot be in a bundle")
    if Issue.AUX in main.form.issue or Issue.AUX not in aux.form.issue:
        raise InputError("a bundle holds a main instruction and then an aux one")
    if shared := main.written() & aux.written():
        raise InputError(f"the two halves of a bundle may not both write {min(shared)}")


def _load_constant(operands: Sequence[Operand]) -> list[Instruction]:
    if len(operands) != 2 or isinstance(operands[1], Register):
        raise InputError("ldconst takes a register and a constant")
    register, value = operands
    if not isinstance(value, int):
        return [_select("setzi", operands)]  # every address fits
    if not -(2**31) <= value < 2**32:
        raise InputError(f"the constant of ldconst must fit in 32 bits, and {value} does not")
    loads = [_select("setzi", [register, value & _LOW_20_BITS])]
    if top := value % 2**32 & ~_LOW_20_BITS:
        loads.append(_select("or", [register, register, top]))
    return loads


def _without_alias(mnemonic: str, operands: list[Operand]) -> tuple[str, list[Operand]]:
    match mnemonic, operands:
        case "nop", []:
            return "setzi", [Register("m", 14), 0]
        case "fnop", []:
            return "setzi", [Register("a", 13), 0]
        case "mov", [Register(length=2), _]:
            return "or64", [*operands, AZEROS]
        case "mov", [Register(file="m"), Register(file="a")]:
            return "atom", operands
        case "movnz", _:
            return "movz", operands
        case "swap16", [target, source]:
            return "roll16", [target, source, source]
        case "mov", [_, Register()]:
            return "or", [*operands, 0]
        case "zero", [Register(length=2)]:
            return "or64", [*operands, AZEROS, AZEROS]
        case "zero", [Register(file=file)]:
            return "or", [*operands, *[MZERO if file == "m" else AZERO] * 2]
        case "sub", [target, Register() as source, constant] if not isinstance(constant, Register):
            return "add", [target, source, combine(operator.neg, constant)]
        case "put", [_, Register(file="a")]:
            return "uput", operands
        case "get", [Register(file="a"), _]:
            return "uget", operands
    if mnemonic in _ALIASES:
        takes = {"mov": "two registers", "swap16": "two registers", "zero": "one register"}.get(
            mnemonic, "no operands"
        )
        raise InputError(f"{mnemonic} takes {takes}")
    if mnemonic not in BY_MNEMONIC:
        close = difflib.get_close_matches(mnemonic, [*BY_MNEMONIC, *_ALIASES], 1)
        hint = f". Did you mean {close[0]}?" if close else ""
        raise InputError(f"there is no instruction or macro named {mnemonic!r}{hint}")
    form = BY_MNEMONIC[mnemonic][0]
    op = form.op if len(form.fields) == 4 else None  # a delta or a base may be left out of these
    if op in (Op.LOAD, Op.STORE) and len(operands) in (2, 3):
        return mnemonic, [*operands[:2], MZERO, *(operands[2:] or [0])]
    if op in (Op.LOAD_STEP, Op.STORE_STEP) and len(operands) == 3:
        return mnemonic, [operands[0], MZERO, *operands[1:]]
    return mnemonic, operands


def _select(mnemonic: str, operands: Sequence[Operand]) -> Instruction:
    forms = tuple(
        form
        for form in BY_MNEMONIC[mnemonic]
        if len(form.fields) == len(operands) and all(map(_accepts, form.fields, operands))
    )
    if not forms:
        given = ", ".join(str(x) if isinstance(x, Register) else "constant" for x in operands) or "nothing"
        choices = dict.fromkeys(", ".join(map(_sketch, form.fields)) for form in BY_MNEMONIC[mnemonic])
        raise InputError(f"{mnemonic} cannot take ({given}). It takes ({') or ('.join(choices)})")
    return Instruction(forms, tuple(operands))


def _accepts(field: Field, operand: Operand) -> bool:
    if not isinstance(operand, Register):
        return field.kind not in REGISTER_KINDS
    if operand.broadcast:
        return operand.broadcast in field.broadcasts and operand[:3] == ("a", operand.first, 1)
    return REGISTER_KINDS.get(field.kind) == (operand.file, operand.length) and field.steps == operand.steps


def _held(field: Field, value: Register | int) -> int | None:
    """What the field holds for `value`, or None if it cannot hold it."""
    if isinstance(value, Register):
        return value.first + BROADCASTS.get(value.broadcast, 0)
    limit = 1 << field.bits
    if field.kind is Kind.SIGNED:
        return value % limit if -limit <= 2 * value < limit else None
    if field.kind is Kind.TOP:
        return value % 2**32 >> 20 if -(2**31) <= value < 2**32 and not value & _LOW_20_BITS else None
    if field.kind is Kind.ADDRESS:
        return value // 4 if 0 <= value < 4 * limit and value % 4 == 0 else None
    return value if 0 <= value < limit else None


def _describe(field: Field) -> str:
    limit = 1 << field.bits
    if field.kind is Kind.SIGNED:
        return f"from {-limit // 2} to {limit // 2 - 1}"
    if field.kind is Kind.TOP:
        return "a 32-bit value whose low 20 bits are zero"
    if field.kind is Kind.ADDRESS:
        return f"an address below {4 * limit:#x} that is a multiple of 4"
    return f"from 0 to {limit - 1}"


def _sketch(field: Field) -> str:
    if field.kind not in REGISTER_KINDS:
        return "constant"
    file, length = REGISTER_KINDS[field.kind]
    text = {1: f"${file}", 2: f"${file} pair", 4: f"${file} quad"}[length]
    if field.steps:
        text += "+="
    return " or ".join([text, *(f"$a:{suffix}" for suffix in field.broadcasts)])
