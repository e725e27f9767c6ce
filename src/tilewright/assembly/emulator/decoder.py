"""Decoding a word by the instruction table.

A decoded instruction is kept with the word that it came from, and each fetch compares that word with
memory. So what runs is always what memory holds, and a word is decoded once.
"""

import numpy as np

from tilewright.arrays import Array
from tilewright.assembly.emulator.compiling import inline, wide
from tilewright.assembly.emulator.state import A0, MZERO, Record, signed
from tilewright.assembly.forms import BROADCASTS, REGISTER_KINDS, Field, Kind, Op
from tilewright.assembly.table import FORMS
from tilewright.jit import leaf

READABLE = 0b1100_0000_1111_1111_1011_1111_1111_1111
"""m0 to m13 and m15; a0 to a7, a14 and a15."""
WRITABLE = 0b1111_0000_1111_1111_1100_1111_1111_1111
"""m0 to m11 and a0 to a7. Writes to m14, m15 and a12 to a15 are dropped, which `nop` and `fnop` rely on."""

_ZERO_QUAD = A0 + 12

_FORM_COLUMNS = ("mask", "base", "op", "function", "size", "picks", "slots", "issue", "operands")
_FIELD_COLUMNS = ("file", "length", "read", "written", "signed", "scale", "broadcasts")
_FORM = np.dtype([(name, np.int64) for name in _FORM_COLUMNS])
_FIELD = np.dtype(
    [*((name, np.int64) for name in _FIELD_COLUMNS), ("lowest", np.int64, 3), ("widths", np.int64, 3)]
)


def _field_row(field: Field) -> tuple[object, ...]:
    file, length = REGISTER_KINDS.get(field.kind, ("", 0))
    first = A0 if file == "a" else 0
    scale = {Kind.TOP: 1 << 20, Kind.ADDRESS: 4}.get(field.kind, 1)
    broadcasts = 1 + sum(1 << BROADCASTS[suffix] for suffix in field.broadcasts)  # a bit for each, and none
    lowest, widths = zip(*field.pieces, *[(0, 0)] * (3 - len(field.pieces)), strict=True)
    is_signed = field.kind is Kind.SIGNED
    return first, length, field.read, field.written, is_signed, scale, broadcasts, lowest, widths


_FORMS = np.array(
    [(*(getattr(form, name) for name in _FORM_COLUMNS[:-1]), len(form.fields)) for form in FORMS], _FORM
)
_FIELDS = np.array([_field_row(field) for form in FORMS for field in form.fields], _FIELD)


@inline
def fetch(words: Array, cache: Array, index: int) -> Record:
    """The instruction in a word of memory. Its `issue` is 0 if nobody may run it."""
    instruction = cache[np.uint64(index)]
    word = wide(words[np.uint64(index)])
    if instruction.tag != word + 1:
        _decode(instruction, word)
    return instruction


@leaf
def _decode(instruction: Record, word: int) -> None:
    instruction.tag = word + 1
    instruction.op = 0
    instruction.issue = 0
    instruction.reads = 0
    instruction.writes = 0
    instruction.results = 0
    first_field = 0
    for row in range(len(_FORMS)):
        form = _FORMS[row]
        if word & form.mask != form.base:
            first_field += form.operands
            continue
        for position in range(5):
            instruction.registers[position] = MZERO
            instruction.constants[position] = 0
        aligned = True
        for position in range(form.operands):
            aligned &= _decode_operand(instruction, position, _FIELDS[first_field + position], word)
        if not aligned:
            return
        if Op.LOAD <= form.op <= Op.STORE_STEP and form.operands == 3:
            # stm32 has no delta and stm32step no base. Their operands move to where the others have them.
            registers = instruction.registers
            registers[3] = registers[2]
            registers[2] = MZERO
            if form.op == Op.STORE_STEP:
                registers[2] = registers[1]
                registers[1] = MZERO
        instruction.op = form.op
        instruction.picks = form.picks
        instruction.function = form.function
        instruction.size = form.size
        instruction.slots = form.slots
        if not instruction.reads & ~READABLE and not instruction.writes & ~WRITABLE:
            instruction.issue = form.issue
        return


@inline
def _decode_operand(instruction: Record, position: int, field: Record, word: int) -> bool:
    """False if the field's value means nothing."""
    value, bits = 0, 0
    for piece in range(3):
        width = field.widths[piece]
        value = value << width | word >> field.lowest[piece] & (1 << width) - 1
        bits += width
    if field.length == 0:
        instruction.constants[position] = (signed(value, bits) if field.signed else value) * field.scale
        return True
    broadcast = value & ~15
    length = 1 if broadcast else field.length
    first = field.file + (value & 15)
    instruction.registers[position] = first
    instruction.constants[position] = broadcast
    used = (1 << length) - 1 << first
    if field.read and (first != _ZERO_QUAD or length != 4):
        instruction.reads |= used
    if field.written:
        instruction.writes |= used
        if position == 0:
            instruction.results = length
    return bool(first % length == 0 and field.broadcasts >> broadcast & 1)
