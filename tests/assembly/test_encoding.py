"""The table, against words that others published and against its own inverse."""

import csv
import itertools
import random

import numpy as np
import pytest
from support import shared

from tilewright.assembly import assemble, disassemble
from tilewright.assembly.forms import BROADCASTS, REGISTER_KINDS, Issue, Kind
from tilewright.assembly.registers import Register
from tilewright.assembly.table import FORMS


def rows(name):
    with shared(f"data/isa/{name}.csv").open() as file:
        return list(csv.DictReader(file))


def test_every_known_word():
    for row in rows("known_words"):
        text = row["assembly"] if row["in_bundle"] == "no" else f"{{ {row['assembly']}; fnop }}"
        assert assemble(text).words[0] == int(row["word"], 16), text


def test_the_table_has_every_specified_form():
    """The specification lists each field's bits from the top down, as `name:kind:19..18+23..20`."""
    for row in rows("instructions"):
        (form,) = [form for form in FORMS if form.base == int(row["base_word"], 16)]
        assert form.mnemonic == row["mnemonic"]
        assert (Issue.AUX in form.issue) == (row["pipeline"] == "aux")
        assert (Issue.ALONE in form.issue) == (row["may_bundle"] == "no")
        assert (Issue.WORKER in form.issue) == (row["context"] != "supervisor")
        assert (Issue.SUPERVISOR in form.issue) == (row["context"] != "worker")
        operands = row["syntax"].partition(" ")[2].split(", ")
        for field, specified, operand in zip(form.fields, row["fields"].split(), operands, strict=True):
            _, kind, bits = specified.split(":")
            ranges = [[int(bit) for bit in piece.split("..")] for piece in bits.split("+")]
            pieces = tuple((low, high - low + 1) for high, low in ranges)
            kind, _, broadcast = kind.partition("|")
            assert field.kind.value == {"addr": "address", "flag": "phase"}.get(kind, kind)
            assert field.pieces[-len(pieces) :] == pieces  # LLVM has broadcasts for two more
            assert set(field.broadcasts) >= {"half": {"BL", "BU"}, "word": {"B"}, "": set()}[broadcast]
            assert field.steps == operand.endswith("+=")


def test_no_word_has_two_forms():
    for one, other in itertools.combinations(FORMS, 2):
        assert (one.base ^ other.base) & one.mask & other.mask, (one.mnemonic, other.mnemonic)
    for form in FORMS:
        assert form.base & form.mask == form.base, form.mnemonic
        assert all(not x.mask & y.mask for x, y in itertools.combinations(form.fields, 2)), form.mnemonic


def random_operand(field, rng):
    """Its text, and what the field holds for it."""
    if field.kind in REGISTER_KINDS:
        file, length = REGISTER_KINDS[field.kind]
        if suffix := rng.choice(("", *field.broadcasts)):
            number = rng.randrange(16)
            return f"$a{number}:{suffix}", number + BROADCASTS[suffix]
        first = rng.randrange(0, 16, length)
        return str(Register(file, first, length, steps=field.steps)), first
    held = rng.randrange(1, 1 << field.bits)
    if field.kind is Kind.SIGNED:
        held |= 1 << field.bits - 1  # a value that is not negative would take an unsigned form
        return str(held - (1 << field.bits)), held
    return hex(held << {Kind.TOP: 20, Kind.ADDRESS: 2}.get(field.kind, 0)), held


def test_random_instructions_survive_the_round_trip():
    rng = random.Random(1)
    lines, expected = [], []
    for form in [form for form in FORMS if form.fields] * 8:
        texts, held = zip(*(random_operand(field, rng) for field in form.fields), strict=True)
        lines.append(f"{form.mnemonic} {', '.join(texts)}")
        expected.append(form.base + sum(x.place(value) for x, value in zip(form.fields, held, strict=True)))
    words = assemble("\n".join(lines)).words
    assert words.dtype == np.uint32
    assert words.tolist() == expected
    text = disassemble(words)
    assert [line.split()[0] for line in text.splitlines()] == [line.split()[0] for line in lines]
    assert assemble(text).words.tolist() == expected


def test_any_words_survive_the_round_trip():
    rng = random.Random(2)
    words = [rng.getrandbits(32) for _ in range(500)]
    for form in rng.choices([form for form in FORMS if form.mnemonic != "rpt"], k=3000):
        words.append(form.base | rng.getrandbits(32) & ~form.mask)
    text = disassemble(words)
    assert "{" in text
    assert assemble(text).words.tolist() == words


def test_disassembly_names_labels_and_phases():
    source = """\
entry:
    setzi $m0, 0x80000
again:
    { ld64step $a0:1, $m15, $m0+=, -1; f16v4hihov4amp $a2:3, $a0:1, $a14:15, TAMP_F16V4_E4_P2 }
    f16v4mul $a0:1, $a6:BU, $a0:1
    nop
    brnzdec $m1, again
    .word 0x7fffffff
"""
    code = assemble(source)
    assert disassemble(code) == source
    assert disassemble(code, listing=True).splitlines()[1].endswith("// 5c000: 19080000")


@pytest.mark.parametrize(
    ("alias", "meaning"),
    [
        ("sans", ".word 0x40c00000"),
        ("nop", "setzi $m14, 0"),
        ("fnop", "setzi $a13, 0"),
        ("mov $m1, $m2", "or $m1, $m2, 0"),
        ("mov $a1, $a2", "or $a1, $a2, 0"),
        ("mov $m1, $a2", "atom $m1, $a2"),
        ("mov $a0:1, $a2:3", "or64 $a0:1, $a2:3, $a14:15"),
        ("movnz $m0, $m1, $m2", "movz $m0, $m1, $m2"),
        ("zero $m1", "or $m1, $m15, $m15"),
        ("zero $a1", "or $a1, $a15, $a15"),
        ("zero $a2:3", "or64 $a2:3, $azeros, $azeros"),
        ("swap16 $a0, $a1", "roll16 $a0, $a1, $a1"),
        ("ldconst $m1, 0xfffff", "setzi $m1, 0xfffff"),
        ("ldconst $a1, 0x3a622891", "setzi $a1, 0x22891; or $a1, $a1, 0x3a600000"),
        ("ldconst $m1, -1", "setzi $m1, 0xfffff; or $m1, $m1, 0xfff00000"),
        ("sub $sp, $sp, 32", "add $m11, $m11, -32"),
        ("adds $m0, $m0, 1", ".word 0x22000001"),
        ("ld32 $m0, $mvertex_base, 3", "ld32 $m0, $m13, $m15, 3"),
        ("ld64 $a0:1, $m1, $m2", "ld64 $a0:1, $m1, $mzero, $m2"),
        ("st32 $lr, $fp", "st32 $m10, $m9, $m15, 0"),
        ("ld32step $m0, $m1+=, 1", "ld32step $m0, $m15, $m1+=, 1"),
        ("put $FP_CLR, $a0", "uput 1, $a0"),
        ("get $a0, $FP_CTL", "uget $a0, 2"),
        ("put $CCCSLOAD, $m1", "put 80, $m1"),
        ("get $m0, WSR", "get $m0, 1"),
    ],
)
def test_aliases(alias, meaning):
    assert assemble(alias).words.tolist() == assemble(meaning).words.tolist()
