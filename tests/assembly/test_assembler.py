"""The language: each source is shown beside what it stands for, or beside its error."""

import re

import pytest

import tilewright as tw
from tilewright.assembly import assemble, disassemble


def words(text, **options):
    return assemble(text, **options).words.tolist()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3", 9),
        ("1 + 1 << 2", 5),  # a shift binds as tightly as a product, unlike in C
        ("4 + 3 & 1", 5),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("~0 ^ 5 | 1", -5),
        ("0x10 + 0b11 + 010 + 7UL", 34),
        ("2 < 3", -1),
        ("2 == 3 || !0 && 4", 1),
        ("'a' + '\\n' + ';' + '#'", 97 + 10 + 59 + 35),
        ("0 ? 1 : 2", 2),
    ],
)
def test_expressions(expression, value):
    assert words(f".word {expression}") == [value % 2**32]


SAME = {
    "comments": (
        "# a line\n nop // a tail; nop\n /* two\n lines */ fnop # a tail, isn't it; nop\n",
        "nop; fnop",
    ),
    "as Windows saves it": ("\ufeffNOP\r\n\tfnop\t\r\n.WORD 1\r\n", "nop; fnop; .word 1"),
    "a bundle over lines": ("{\n nop\n fnop\n}\n{nop\nfnop}", "{ nop; fnop }; { nop; fnop }"),
    "local labels": ("1: bri 1f; 1: bri 1b; bri 1f; 1:", "bri 0x5c004; bri 0x5c004; bri 0x5c00c"),
    "the current address": (
        "nop; .word ., . - 4 + 0 * 1f; bri .; 1:",
        "nop; .word 0x5c004, 0x5c004; bri 0x5c00c",
    ),
    "a field's suffix": ("f: setzi $m0, f@abs@20", "setzi $m0, 0x5c000"),
    "constants": (".set n, 1; .word n; .equ n, n + 1; .word n; n = n * 3; .word n", ".word 1, 2, 6"),
    "a constant before it is set": ("add $m0, $m0, n; .set n, a - b; a: nop; b:", "add $m0, $m0, -4; nop"),
    "ldconst of a label": ("ldconst $m0, end; end:", "setzi $m0, 0x5c004"),
    "named registers": (
        ".set p, $m1\npair .req $a2:3\ns = $a4\nld64step pair, $mzero, $p+=, 1\nf16v4mul $pair, s:BL, pair",
        "ld64step $a2:3, $mzero, $m1+=, 1; f16v4mul $a2:3, $a4:BL, $a2:3",
    ),
    "defined registers": (
        "#define p m1\n#define V $a2:3\n#define STEP (2 - 1) // words\nld64step V, $mzero, $p +=, STEP",
        "ld64step $a2:3, $mzero, $m1+=, 1",
    ),
    "definitions with arguments": (
        "#define CAT(a, b) a ## b\n#define SET(n, x) \\\n setzi CAT($m, n), (x)\n"
        "#define x 9\nSET(3, (1 + x))",
        "setzi $m3, 10",
    ),
    "#if": (
        "#define A 2\n#if A > 2\nnop\n#elif defined(A) && !defined B && 1 + 1 << 2 == 8\nfnop\n"
        "#else\nnop\n#endif\n"
        "#undef A\n#ifdef A\n#if nonsense here\n#error no\n#endif\n#else\n.word 1\n#endif",
        "fnop; .word 1",
    ),
    "macros": (
        ".macro set r, value=7\n setzi $m\\r, \\value\n.endm\n"
        "set 1\nset 2, 3 + 4\nset 3 (1 + 4)\nset value=6, r=4",
        "setzi $m1, 7; setzi $m2, 7; setzi $m3, 5; setzi $m4, 6",
    ),
    "\\@ and \\()": (
        ".macro loop op\n.Lloop\\@: \\op\\()z $m0, .Lloop\\@\n.endm\nloop br\nloop brn",
        "a: brz $m0, a; b: brnz $m0, b",
    ),
    "nested macros": (
        ".macro down n\n.if \\n == 0\n.exitm\n.endif\n.word \\n\ndown (\\n - 1)\n.endm\ndown 3",
        ".word 3, 2, 1",
    ),
    "a macro for half of a bundle": (
        ".macro both main, aux:vararg\n{ \\main; \\aux }\n.endm\n.macro half\nfnop\n.endm\n"
        'both "add $m0, $m0, 1", half',
        "{ add $m0, $m0, 1; fnop }",
    ),
    ".rept": (".set i, 0\n.rept 2\n.rept 2\n.word i\n.set i, i + 1\n.endr\n.endr", ".word 0, 1, 2, 3"),
    ".irp": (
        ".irp r, $m1, $a2\n.irpc n, 34\nsetzi \\r, \\n\n.endr\n.endr",
        "setzi $m1, 3; setzi $m1, 4; setzi $a2, 3; setzi $a2, 4",
    ),
    ".if": (
        "a: .ifdef a; .word 1; .endif; .ifndef a; .word 2; .elseif 0; .word 3; .else; .word 4; .endif\n"
        ".ifc x, x; .word 5; .endif; .ifnb; .word 6; .endif; .if 0; .if ?; .else; .word 7; .endif; .endif",
        ".word 1, 4, 5",
    ),
    "alignment": ("fnop; .align 8; fnop; .p2align 4; fnop; .balign 4", "fnop; nop; fnop; nop; fnop"),
    "data": (
        ".byte 1, -1; .short 0x302; .float 1.0; .quad 1 << 32; .space 4, 1; .fill 2, 2, 7; .byte 9",
        ".word 0x0302ff01, 0x3f800000, 0, 1, 0x01010101, 0x70007, 9",
    ),
    "directives for a linker": (
        '.section .text.f, "ax", @progbits\n.globl f\n.type f, @function\n.supervisor\nf: br $lr\n'
        ".size f, . - f\n"
        ".worker\nfnop",
        "br $m10; fnop",
    ),
    "comments that look like directives": ("# if it is zero\nnop\n# else, error", "nop"),
    "indented directives": ("# if 0\nnop\n# else\nfnop\n# endif", "fnop"),
    "F16 constants": ("setzi $a0, -1.0h; .half 0.5h, infh", "setzi $a0, 0xbc00; .word 0x7c003800"),
    "strings": ('.ascii "a;"; .asciz "\\n"', ".word 0x000a3b61"),
    ".allow_optimizations": (
        ".allow_optimizations; rpt 2, 0; { fnop; nop }",
        "{ rpt 2, 0; fnop }; { nop; fnop }",
    ),
    "an fnop that aligns a body": (
        "{ rpt 2, 0; fnop }; { nop; fnop }",
        ".word 0xc0000200, 0x9ad00000; { nop; fnop }",
    ),
    "an fnop that would not": (
        "nop; { rpt 2, (2f - 1f) / 8 - 1; fnop }; 1: { nop; fnop }; 2:",
        "nop; rpt 2, 0; { nop; fnop }",
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_what_a_source_stands_for(name):
    source, plain = SAME[name]
    assert disassemble(words(source)) == disassemble(words(plain))


def test_definitions_and_includes_from_the_caller():
    text = '#include "sizes.h"\n.word WIDTH'
    assert words(text, defines={"N": 3}, includes={"sizes.h": "#define WIDTH (2 * N)"}) == [6]
    with pytest.raises(tw.InputError, match=r"line 2 of sizes\.h"):
        words(text, includes={"sizes.h": "\nnonsense"})


def test_code_moves_to_another_origin():
    text = "entry: setzi $m0, loop; .align 8; { rpt 3, 0; fnop }; loop: { nop; fnop }; bri entry; .word loop"
    code = assemble(text)
    assert code.symbols == {"entry": 0x5C000, "loop": 0x5C010}
    moved = code.at(0x60004)
    assert moved.symbols == {"entry": 0x60004, "loop": 0x60010}
    assert moved.words.tolist() == words(text + "\n", origin=0x60004)
    assert moved.words[-1] == 0x60010


def test_writable_data_follows_in_the_next_element():
    code = assemble(".data; x: .word 5; .text; setzi $m0, x; .section .rodata; y: .word 6")
    assert code.symbols == {"x": 0x60000, "y": 0x5C004}
    assert code.words[[0, 1, -1]].tolist() == [0x19060000, 6, 5]


def test_phases_are_relocations():
    code = assemble("""
        { nop; f8v8hihov4amp $a0:1, $a2:3, $a4:5, TAMP_F16V4_E4_P3 }
        f16v4stacc $a0:1, TSTACC_P1
        f16v4istacc $a0:1, $a2:3, $a4:5, 0
    """)
    assert code.relocations == (
        (0x5C004, "TAMP_F16V4_E4_P3", 6),
        (0x5C008, "TSTACC_P1", 8),
        (0x5C00C, "TISTACC_P0", 6),
    )


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ("f16v4ad $a0:1, $a0:1, $a0:1", "Did you mean f16v4add"),
        ("add $m0, $m1", "add cannot take ($m0, $m1). It takes ($m, $m, $m) or ($m, $m, constant)"),
        ("ld64step $a0:1, $m0, $m1, 1", "$m+="),
        ("f16v4max $a0:1, $a2:BL, $a0:1", "cannot take"),
        (
            "add $m0, $m1, 65536",
            "operand 3 of add must be from 0 to 65535 or from -32768 to 32767, not 65536",
        ),
        ("or $m0, $m0, 0x101000", "low 20 bits are zero"),
        ("setzi $m0, -1", "from 0 to 1048575"),
        ("bri 0x5c002", "multiple of 4"),
        ("ldconst $m0, 1 << 32", "fit in 32 bits"),
        ("mov $m0, 1", "mov takes two registers"),
        ("zero $m16", "no register $m16"),
        ("zero $a1:2", "multiple of its length"),
        ("put $CR, $m0", "$CR is not a register or a CSR"),
        ("bri nowhere", "nowhere is not defined"),
        ("bri 1b", "1b is not defined"),
        (".word a; .set a, b; .set b, a", "is not defined"),
        ("a: a:", "a is already defined"),
        (".word 1 +", "ends too soon"),
        (".word 1 2", "'2' is out of place"),
        (".word 1 / 0", "divides by zero"),
        (".word 1 << 99", "0 to 63 bits"),
        (".word 09", "octal"),
        (".byte 256", "does not fit in 8 bits"),
        (".float x", "not a number"),
        (".byte 1; nop", "4-byte boundary"),
        (".align 12", "power of two"),
        (".space 1 << 30", "larger than a tile's memory"),
        (".frobnicate", "no directive .frobnicate"),
        ("{ nop }", "two instructions"),
        ("{ ldconst $m0, -1; fnop }", "two instructions"),
        ("{ fnop; nop }", "a main instruction and then an aux one"),
        ("{ exitz $mzero; fnop }", "exitz cannot be in a bundle"),
        ("{ ld64 $a0:1, $m0, 0; zero $a1 }", "both write $a1"),
        ("{ ld64 $azeros, $m0, 0; zero $azeros }", "both write $a14"),
        ("{ nop; a: fnop }", "between the halves"),
        ("{ nop; .word 1 }", "inside a bundle"),
        ("{ nop; fnop", "no closing brace"),
        ("{ { nop", "opens inside"),
        ("}", "closes no bundle"),
        (".supervisor; { nop; fnop }", "only workers run bundles"),
        (".supervisor; exitz $mzero", "is a worker's"),
        (".worker; sync 2", "is the supervisor's"),
        ("nop; rpt 2, 0; { nop; fnop }", "8-byte boundary"),
        ("rpt 2, 1; { nop; fnop }; nop; nop", "next 2 bundles"),
        ("rpt 2, 0; { bri 0; fnop }", "bri cannot be in the body"),
        ("rpt 2, 0; { nop; uput $TAS, $a0 }", "uput cannot be in the body"),
        ("rpt 4096, 0", "from 0 to 4095"),
        ("f16v4stacc $a0:1, TISTACC_P0", "TSTACC_P0, TSTACC_P1"),
        (".macro m", "has no .endm"),
        (".macro m a:req; .endm; m", "needs a value for a"),
        (".macro m a; .endm; m 1, 2", "takes 1 arguments, not 2"),
        (".macro m; .endm; .macro m; .endm", "already defined"),
        (".macro m; m; .endm; m", "nested 100 deep"),
        (".rept 1 << 40; nop; .endr", "more than 1,000,000 statements"),
        (".rept later; .endr", "known at this line"),
        (".endr", "outside any block"),
        (".if 1", "has no .endif"),
        (".else", "has no .if"),
        ('.error "stop"', "stop"),
        ("#if 1", "has no #endif"),
        ("#error stop", "stop"),
        ("#include <x.h>", "x.h is not among"),
        ("/* nop", "comment has no end"),
        (".word " + "(" * 2000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_an_error_gives_the_line_and_the_rule(source, rule):
    with pytest.raises(tw.InputError, match=f"^line 3: .*{re.escape(rule)}"):
        assemble(f"nop\n/* */\n{source}")


def test_an_error_in_a_macro_gives_both_lines():
    with pytest.raises(tw.InputError, match="line 2, in a macro used at line 4: operand 2 of setzi"):
        assemble(".macro m x\nsetzi $m0, \\x\n.endm\nm -1")


@pytest.mark.parametrize(
    "call", [lambda: assemble(b"nop"), lambda: assemble("nop", 2), lambda: disassemble([-1])]
)
def test_bad_arguments(call):
    with pytest.raises(tw.InputError):
        call()
