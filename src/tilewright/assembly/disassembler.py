"""From words back to text, which assembles to the same words at the same origin."""

from collections.abc import Iterable

import numpy as np

from tilewright.assembly.code import FNOP, NOP, ORIGIN, Code
from tilewright.assembly.encoder import Instruction, Operand, check_bundle, instructions
from tilewright.assembly.forms import BUNDLE_BIT, REGISTER_KINDS, Field, Kind, Op
from tilewright.assembly.registers import Register
from tilewright.assembly.table import PHASES, form_of
from tilewright.errors import InputError


def disassemble(code: Code | Iterable[int], origin: int = ORIGIN, *, listing: bool = False) -> str:
    """A line for each instruction or bundle. What no instruction assembles to is given as `.word`.

    A `Code` has an origin and labels of its own. A `listing` adds each address and its words as a comment.
    """
    labels: dict[int, list[str]] = {}
    if isinstance(code, Code):
        for name, address in code.symbols.items():
            labels.setdefault(address, []).append(name)
        origin = code.origin
    words = _words(code.words if isinstance(code, Code) else code)
    names = {address: names[0] for address, names in labels.items() if address % 4 == 0}
    lines = []
    index = 0
    while index < len(words):
        address = origin + 4 * index
        text, length = describe(words[index : index + (1 if address + 4 in names else 2)], address, names)
        if listing:
            hexadecimal = " ".join(f"{word:08x}" for word in words[index : index + length])
            text = f"{text:<88} // {address:05x}: {hexadecimal}"
        lines += [f"{name}:" for name in labels.get(address, [])]
        lines.append(f"    {text}" if labels else text)
        index += length
    lines += [f"{name}:" for name in labels.get(origin + 4 * index, [])]
    return "".join(f"{line}\n" for line in lines)


def describe(words: list[int], address: int, names: dict[int, str]) -> tuple[str, int]:
    """The text of the instruction or bundle that `words` begin with, and how many words it takes."""
    first = _decode(words[0] & ~BUNDLE_BIT)
    if first and not words[0] & BUNDLE_BIT:
        return _text(first, names), 1
    second = _decode(words[1] & ~BUNDLE_BIT) if len(words) > 1 and words[1] & BUNDLE_BIT else None
    if first and second:
        loses_fnop = first.form.op is Op.REPEAT and words[1] == FNOP | BUNDLE_BIT and address % 8
        if not loses_fnop and _is_bundle(first, second):
            return f"{{ {_text(first, names)}; {_text(second, names)} }}", 2
    return f".word {words[0]:#010x}", 1


def _words(given: Iterable[int]) -> list[int]:
    words = np.ravel(given if isinstance(given, np.ndarray | int | np.integer) else list(given))
    if words.size and (words.dtype.kind not in "iu" or words.min() < 0 or words.max() >= 2**32):
        raise InputError("disassemble takes a Code, or words: integers from 0 to 0xffffffff")
    return [int(word) for word in words]


def _is_bundle(main: Instruction, aux: Instruction) -> bool:
    try:
        check_bundle([main, aux])
    except InputError:
        return False
    return True


def _decode(word: int) -> Instruction | None:
    """None unless the instruction assembles to this very word."""
    if not (form := form_of(word)):
        return None
    try:
        (instruction,) = instructions(form.mnemonic, [_operand(field, word) for field in form.fields])
        return instruction if instruction.encode({}) == word else None
    except InputError:
        return None


def _operand(field: Field, word: int) -> Operand:
    value = field.extract(word)
    if field.kind in REGISTER_KINDS:
        file, length = REGISTER_KINDS[field.kind]
        if value >= 32:
            return Register(file, value % 16, 1, field.broadcasts[-1 if value >= 48 else 0])
        return Register(file, value % 16 // length * length, length, steps=field.steps)
    if field.kind is Kind.SIGNED:
        return value - (value >> field.bits - 1 << field.bits)
    return value << {Kind.TOP: 20, Kind.ADDRESS: 2}.get(field.kind, 0)


def _text(instruction: Instruction, names: dict[int, str]) -> str:
    form = instruction.form
    if alias := {NOP: "nop", FNOP: "fnop"}.get(instruction.encode({})):
        return alias
    texts = []
    for field, operand in zip(form.fields, instruction.operands, strict=True):
        if not isinstance(operand, int):
            texts.append(str(operand))
        elif field.kind is Kind.ADDRESS:
            texts.append(names.get(operand, hex(operand)))
        elif field.kind is Kind.PHASE and operand < len(PHASES[form.op]):
            texts.append(PHASES[form.op][operand])
        else:
            texts.append(hex(operand) if operand > 0xFFFF else str(operand))
    return f"{form.mnemonic} {', '.join(texts)}".strip()
