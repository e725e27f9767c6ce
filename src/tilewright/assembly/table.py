"""The instruction table, which drives the assembler, the disassembler and the emulator's decoder.

The encodings are facts from Graphcore's LLVM back end (graphcore/llvm-project-fork, Apache-2.0 with LLVM
exceptions), except those of `sync` and `sans`, which are from osmarks/ipu-stack.

Instructions are grouped by the layout of their operands. A layout has a term for each operand, in order:

    m@20           a register that is read, in the 4 bits from bit 20 up; `Kind` lists the other names
    >a2@4          a register that is written; `<>` is one that is read and written
    +m@12          a pointer that steps, written with `+=`
    u@8,16,0       a value in several pieces, from its top down; `u@0:12` is one piece of 12 bits
    a/BL/BU@18:2,20  a register that may be broadcast, with the suffixes that it takes

A row gives a mnemonic, its base word, and then any of: the function that it applies, its size (bytes or
lanes), its slots if it takes more than one, the bytes that it picks from its operands (lowest first), and `?`
if its meaning is only inferred. A mnemonic without `?` has given the right answers when kernels that ran on
chips were emulated, though perhaps not in each of its forms.
Where a mnemonic has several forms, the assembler takes the first that fits.

Only the slots of `f16v2exp` were fitted to timings. The others are PopLibs' cycles for an element of the
whole elementwise kernel, so they err on the slow side.
"""

import re
from collections.abc import Iterator

from tilewright.assembly.forms import Field, Fn, Form, Issue, Kind, Op

SUPERVISOR, WORKER, CONTROL, ALONE = Issue.SUPERVISOR, Issue.WORKER, Issue.CONTROL, Issue.ALONE
BOTH = SUPERVISOR | WORKER
AUX = WORKER | Issue.AUX

_TERM = re.compile(r"(<>|>|\+)?(\w+)((?:/\w+)*)@([\d:,]+)")


def _field(term: str) -> Field:
    match = _TERM.fullmatch(term)
    assert match, term
    use, kind, broadcasts, places = match.groups()
    pieces = [place.partition(":") for place in places.split(",")]
    return Field(
        Kind(kind),
        tuple((int(lowest), int(width or 4)) for lowest, _, width in pieces),
        read=use != ">",
        written=use is not None,
        steps=use == "+",
        broadcasts=tuple(broadcasts.split("/")[1:]),
    )


def _group(issue: Issue, op: Op, layout: str, *rows: str) -> Iterator[Form]:
    fields = tuple(_field(term) for term in layout.split())
    for row in rows:
        mnemonic, base, *notes = row.split()
        function = next((Fn[note] for note in notes if note.isupper()), Fn.IDENTITY)
        size = next((int(note) for note in notes if note.isdigit()), 1)
        named = dict(note.split("=") for note in notes if "=" in note)
        picks, slots = int(named.get("picks", "0")[::-1], 16), int(named.get("slots", 1))
        yield Form(mnemonic, int(base, 16), fields, issue, op, function, size, picks, slots, "?" in notes)


# fmt: off
_INTEGERS = (
    *_group(BOTH, Op.INTEGER, ">m@4 m@20 m@12",
            "add 44000001 ADD", "mul 44000300 MUL", "min 44000203 MIN", "max 44000202 MAX ?",
            "and 44000003 AND", "andc 44000100 AND_NOT", "or 44000301 OR", "xor 44000701 XOR ?",
            "xnor 44000700 XNOR ?", "shl 44000401 SHIFT_LEFT", "shr 44000402 SHIFT_RIGHT",
            "shrs 44000403 SHIFT_RIGHT_SIGNED ?", "cmpeq 44000102 EQUAL", "cmpne 44000103 NOT_EQUAL ?",
            "cmpslt 44000200 LESS", "cmpult 44000201 LESS_UNSIGNED"),
    *_group(BOTH, Op.INTEGER, ">m@4 m@12 m@20", "sub 44000602 SUB"),
    *_group(BOTH, Op.INTEGER, ">m@16 u@0:16 m@20", "sub 37000000 SUB"),
    *_group(BOTH, Op.INTEGER, ">m@16 s@0:16 m@20", "sub 39000000 SUB"),
    *_group(BOTH, Op.INTEGER, ">m@16 m@20 u@0:16",
            "add 20000000 ADD", "min 31000000 MIN", "max 2e000000 MAX ?",
            "cmpeq 26000000 EQUAL", "cmpult 2a000000 LESS_UNSIGNED"),
    *_group(BOTH, Op.INTEGER, ">m@16 m@20 s@0:16",
            "add 22000000 ADD", "mul 36000000 MUL", "min 33000000 MIN", "max 30000000 MAX ?",
            "cmpeq 28000000 EQUAL", "cmpslt 29000000 LESS"),
    *_group(BOTH, Op.INTEGER, ">m@16 m@20 u@0:12",
            "and 42008000 AND", "andc 4200b000 AND_NOT", "or 42009000 OR",
            "shl 4200a000 SHIFT_LEFT", "shr 4200d000 SHIFT_RIGHT", "shrs 4200e000 SHIFT_RIGHT_SIGNED ?"),
    *_group(BOTH, Op.INTEGER, ">m@16 m@20 top@0:12", "or 4200c000 OR"),
    *_group(BOTH, Op.INTEGER, ">m@20 u@0:20", "setzi 19000000"),
    *_group(BOTH, Op.INTEGER, ">m@4 m@20",
            "abs 42007000 ABS ?", "clz 42002000 LEADING_ZEROS ?", "popc 42003000 POPULATION ?"),
    *_group(BOTH, Op.MOVE_IF, "<>m@12 m@20 m@16", "movz 47000a00"),
    *_group(WORKER, Op.INTEGER, ">m@16 a@4", "atom 5d000000"),
)

_PERMUTATIONS = (
    *_group(BOTH, Op.PERMUTE, ">m@4 m@20 m@12",
            "sort4x16lo 44000503 4 picks=0145 ?", "sort4x16hi 44000502 4 picks=2367 ?",
            "roll16 44000302 4 picks=2345 ?",
            "roll8l 44000303 4 picks=3456 ?", "roll8r 44000400 4 picks=1234 ?",
            "sort8x8lo 44000601 4 picks=0246 ?", "sort8x8hi 44000600 4 picks=1357 ?",
            "shuf8x8lo 44000501 4 picks=0415 ?", "shuf8x8hi 44000500 4 picks=2637 ?"),
    *_group(BOTH, Op.PERMUTE, ">m@4 m@20", "sort8 42004000 4 picks=0213 ?", "swap8 42005000 4 picks=1032 ?"),
    *_group(AUX, Op.AUX_PERMUTE, ">a@4 a/BU@18:2,20 a@12", "sort4x16lo 5800060c 4 picks=0145"),
    *_group(AUX, Op.AUX_PERMUTE, ">a@4 a/BL@18:2,20 a@12", "sort4x16hi 58000608 4 picks=2367"),
    *_group(AUX, Op.AUX_PERMUTE, ">a@4 a@20 a@12",
            "roll16 58000604 4 picks=2345",
            "roll8l 58000605 4 picks=3456 ?", "roll8r 58000606 4 picks=1234 ?",
            "sort8x8lo 58000803 4 picks=0246 ?", "sort8x8hi 58000802 4 picks=1357 ?",
            "shuf8x8lo 58000801 4 picks=0415 ?", "shuf8x8hi 58000800 4 picks=2637 ?"),
    *_group(AUX, Op.AUX_PERMUTE, ">a@4 a@20",
            "sort8 52007b00 4 picks=0213 ?", "swap8 52007c00 4 picks=1032 ?"),
    *_group(AUX, Op.AUX_PERMUTE, ">a2@4 a2@20 a2@12",
            "sort4x32lo 5800060f 8 picks=012389ab ?", "sort4x32hi 5800060b 8 picks=4567cdef ?",
            "roll32 58000607 8 picks=456789ab ?"),
)

_CONTROL = (
    *_group(BOTH | CONTROL, Op.JUMP, "m@20", "br 43000000"),
    *_group(BOTH | CONTROL, Op.JUMP, "address@0:19", "bri 40800000"),
    *_group(BOTH | CONTROL, Op.BRANCH, "m@20 address@0:19",
            "brz 13000000 EQUAL", "brnz 11000000 NOT_EQUAL",
            "brneg 10000000 LESS", "brpos 12000000 GREATER_EQUAL"),
    *_group(BOTH | CONTROL, Op.COUNT_DOWN, "<>m@20 address@0:19", "brnzdec 13080000"),
    *_group(BOTH | CONTROL, Op.CALL, ">m@20 address@0:19", "call 18000000"),
    *_group(BOTH | CONTROL, Op.GET, ">m@16 u@0:8", "get 41000000"),
    *_group(BOTH | CONTROL, Op.PUT, "u@0:8 m@20", "put 43008000"),
    *_group(BOTH | CONTROL, Op.TRAP, "u@0", "trap 41801000 ?"),
    *_group(WORKER | CONTROL, Op.REPEAT, "m@20 u@0:8", "rpt 4300a000"),
    *_group(WORKER | CONTROL, Op.REPEAT, "u@8:12 u@0:8", "rpt 40000000"),
    *_group(WORKER | CONTROL | ALONE, Op.EXIT, "m@20",
            "exitz 43004000", "exitnz 43002000 ?", "exitneg 43001000 ?", "exitpos 43003000 ?"),
    *_group(SUPERVISOR | ALONE, Op.RUN_ALL, "m@20 m@12 u@16,0:12", "runall 15000000"),
    *_group(SUPERVISOR | ALONE, Op.SYNC, "u@0", "sync 41800000"),
    *_group(SUPERVISOR | ALONE, Op.ABSTAIN, "", "sans 40c00000 ?"),
)

_LOADS = (
    *_group(BOTH, Op.LOAD, ">m@16 m@20 m@12 u@0:12",
            "ld32 01000000 4", "ldz16 06000000 2", "lds16 04000000 2 SIGNED",
            "ldz8 07000000 ?", "lds8 05000000 SIGNED ?"),
    *_group(BOTH, Op.LOAD, ">m@4 m@20 m@12 m@16",
            "ld32 4d000000 4", "ldz16 4d000104 2", "lds16 4d000100 2 SIGNED",
            "ldz8 4d000105 ?", "lds8 4d000101 SIGNED ?"),
    *_group(BOTH, Op.LOAD_STEP, ">m@16 m@20 +m@12 s@0:8",
            "ld32step 1c000100 4", "ldz16step 1c000600 2", "lds16step 1c000400 2 SIGNED",
            "ldz8step 1c000700 ?", "lds8step 1c000500 SIGNED ?"),
    *_group(BOTH, Op.LOAD_STEP, ">m@4 m@20 +m@12 m@16",
            "ld32step 47000100 4", "ldz16step 47000600 2", "lds16step 47000400 2 SIGNED",
            "ldz8step 47000700 ?", "lds8step 47000500 SIGNED ?"),
    *_group(WORKER, Op.LOAD, ">a@16 m@20 m@12 u@0:12",
            "ld32 08000000 4", "ldb16 0e000000 2 BROADCAST", "ldb8 02000000 BROADCAST ?"),
    *_group(WORKER, Op.LOAD, ">a@4 m@20 m@12 m@16",
            "ld32 4d000800 4", "ldb16 4d000904 2 BROADCAST", "ldb8 4d00000c BROADCAST ?"),
    *_group(WORKER, Op.LOAD_STEP, ">a@16 m@20 +m@12 s@0:8",
            "ld32step 1e000100 4", "ldb16step 1e000600 2 BROADCAST", "ldb8step 1e000700 BROADCAST ?"),
    *_group(WORKER, Op.LOAD_STEP, ">a@4 m@20 +m@12 m@16",
            "ld32step 47000101 4", "ldb16step 47000601 2 BROADCAST", "ldb8step 47000701 BROADCAST ?"),
    *_group(WORKER, Op.LOAD, ">a2@16 m@20 m@12 u@0:12", "ld64 09000000 8"),
    *_group(WORKER, Op.LOAD, ">a2@4 m@20 m@12 m@16", "ld64 4d000801 8"),
    *_group(WORKER, Op.LOAD_STEP, ">a2@16 m@20 +m@12 s@0:8", "ld64step 1e000200 8"),
    *_group(WORKER, Op.LOAD_STEP, ">a2@4 m@20 +m@12 m@16", "ld64step 47000201 8"),
    *_group(WORKER, Op.LOAD, ">a4@16 m@20 m@12 u@0:12", "ld128 0b000000 16"),
    *_group(WORKER, Op.LOAD, ">a4@4 m@20 m@12 m@16", "ld128 4d000805 16"),
    *_group(WORKER, Op.LOAD_STEP, ">a4@16 m@20 +m@12 s@0:8", "ld128step 1e000a00 16"),
    *_group(WORKER, Op.LOAD_STEP, ">a4@4 m@20 +m@12 m@16", "ld128step 47000203 16"),
    *_group(SUPERVISOR | ALONE, Op.LOAD_WEIGHTS, "u@0:8", "ld64putcs 4100c000 8", "ld128putcs 4100d000 16"),
)

_STORES = (
    *_group(BOTH, Op.STORE, "m@16 m@20 m@12 u@0:12", "st32 4f000000 4"),
    *_group(BOTH, Op.STORE_STEP, "m@16 m@20 +m@12 s@0:8", "st32step 4e000000 4"),
    *_group(BOTH, Op.STORE, "m@16 m@20 m@12", "stm32 4c000000 4"),
    *_group(BOTH, Op.STORE_STEP, "m@16 +m@12 m@20", "stm32step 47000900 4 ?"),
    *_group(WORKER, Op.STORE, "a@4 m@20 m@12 u@8,16,0", "st32 5e000000 4"),
    *_group(WORKER, Op.STORE, "a@4 m@20 m@12 m@16", "st32 54000000 4"),
    *_group(WORKER, Op.STORE_STEP, "a@4 m@20 +m@12 s@0,16", "st32step 5c000000 4"),
    *_group(WORKER, Op.STORE_STEP, "a@4 m@20 +m@12 m@16", "st32step 55000000 4"),
    *_group(WORKER, Op.STORE, "a2@4 m@20 m@12 u@8,16,0", "st64 5f000000 8"),
    *_group(WORKER, Op.STORE, "a2@4 m@20 m@12 m@16", "st64 54000100 8"),
    *_group(WORKER, Op.STORE_STEP, "a2@4 m@20 +m@12 s@0,16", "st64step 5c000100 8"),
    *_group(WORKER, Op.STORE_STEP, "a2@4 m@20 +m@12 m@16", "st64step 55000100 8"),
)

_PACED = (
    *_group(WORKER, Op.PACK_ADDRESSES, ">m2@4 m@20 m@12 m@16", "tapack 4d000001"),
    *_group(WORKER, Op.PACED_LOADS, ">a2@16 >a2@4 +m2@12 m@20 u@0", "ld2x64pace 46000000"),
    *_group(WORKER, Op.PACED_LOAD_STORE, ">a2@16 a2@4 +m2@12 m@20 u@0", "ldst64pace 56000100"),
    *_group(WORKER, Op.PACED_LOADS_STORE, ">a4@16 a2@4 +m2@12 m@20 u@8:2,0", "ld2xst64pace 56000800"),
    *_group(WORKER, Op.PACED_STORE, "a2@4 +m2@12 m@20 u@16:2", "st64pace 5c000200"),
)

_AUX_BITS = (
    *_group(AUX, Op.BITS, ">a@20 u@0:20", "setzi 1a000000"),
    *_group(AUX, Op.BITS, ">a@16 a@20 u@0:12",
            "or 52009000 OR", "and 52008000 AND ?", "andc 5200b000 AND_NOT ?"),
    *_group(AUX, Op.BITS, ">a@16 a@20 top@0:12",
            "or 5200d000 OR", "and 5200c000 AND ?", "andc 5200f000 AND_NOT ?"),
    *_group(AUX, Op.BITS, ">a@4 a@20 a@12",
            "or 58000e00 OR", "and 58000600 AND ?", "andc 58000601 AND_NOT ?"),
    *_group(AUX, Op.BITS, ">a2@4 a2@20 a2@12",
            "or64 58000e01 OR 2", "and64 58000602 AND 2 ?", "andc64 58000603 AND_NOT 2 ?"),
    *_group(AUX, Op.BITS, ">a@4 a@20", "not 52007800 NOT ?"),
    *_group(AUX, Op.BITS, ">a2@4 a2@20", "not64 52007900 NOT 2 ?"),
    *_group(AUX | CONTROL, Op.AUX_GET, ">a@16 u@0:8", "uget 51000800"),
    *_group(AUX | CONTROL, Op.AUX_PUT, "u@0:8 a@20", "uput 51008000"),
)

_F16 = (
    *_group(AUX, Op.F16_BINARY, ">a@4 a/BL/BU@18:2,20 a@12",
            "f16v2add 58000001 ADD 2", "f16v2sub 58000305 SUB 2 ?", "f16v2mul 58000301 MUL 2",
            "f16v2cmpeq 5800000d EQUAL 2 ?", "f16v2cmpne 58000201 NOT_EQUAL 2 ?",
            "f16v2cmplt 5800010d LESS 2 ?", "f16v2cmple 58000109 LESS_EQUAL 2 ?",
            "f16v2cmpgt 58000105 GREATER 2 ?", "f16v2cmpge 58000101 GREATER_EQUAL 2 ?"),
    *_group(AUX, Op.F16_BINARY, ">a@4 a@20 a@12",
            "f16v2max 58000205 MAX 2", "f16v2min 5800020d MIN 2",
            "f16v2absadd 5800030d ABS_ADD 2 ?", "f16v2clamp 5800040d CLAMP 2"),
    *_group(AUX, Op.F16_BINARY, ">a@4 a@12 a@20", "f16v2absmax 58000209 ABS_MAX 2 ?"),
    *_group(AUX, Op.F16_BINARY, ">a2@4 a2/BL/BU@18:2,20 a2@12",
            "f16v4add 58000002 ADD 4", "f16v4sub 58000306 SUB 4 ?", "f16v4mul 58000302 MUL 4",
            "f16v4cmpeq 5800000e EQUAL 4 ?", "f16v4cmpne 58000202 NOT_EQUAL 4 ?",
            "f16v4cmplt 5800010e LESS 4 ?", "f16v4cmple 5800010a LESS_EQUAL 4 ?",
            "f16v4cmpgt 58000106 GREATER 4 ?", "f16v4cmpge 58000102 GREATER_EQUAL 4 ?"),
    *_group(AUX, Op.F16_BINARY, ">a2@4 a2@20 a2@12",
            "f16v4max 58000206 MAX 4", "f16v4min 5800020e MIN 4", "f16v4absadd 5800030e ABS_ADD 4 ?"),
    *_group(AUX, Op.F16_BINARY, ">a2@4 a2@12 a2@20", "f16v4absmax 5800020a ABS_MAX 4 ?"),
    *_group(AUX, Op.F16_BINARY, ">a2@4 a2@20 a@12", "f16v4clamp 5800040e CLAMP 4"),
    *_group(AUX, Op.F16_UNARY, ">a@4 a@20",
            "f16v2tanh 52005200 TANH 2", "f16v2sigm 52005a00 SIGMOID 2 slots=3",
            "f16v2exp 52003200 EXP 2 slots=2", "f16v2exp2 52002200 EXP2 2 slots=2 ?",
            "f16v2ln 52001200 LOG 2 slots=2 ?", "f16v2log2 52000200 LOG2 2 slots=2 ?"),
    *_group(AUX, Op.F16_SUM, ">a@4 a@20", "f16v2sum 52004200 ?"),
    *_group(AUX, Op.F16_SUM, ">a2@4 a2@20", "f16v4sum 52004600 2 ?"),
)

_F32 = (
    *_group(AUX, Op.F32_BINARY, ">a@4 a@20 a@12",
            "f32add 58000000 ADD", "f32sub 58000304 SUB", "f32mul 58000300 MUL",
            "f32div 58000500 DIV slots=5 ?",
            "f32max 58000204 MAX", "f32min 5800020c MIN",
            "f32absadd 58000008 ABS_ADD ?", "f32absmax 58000208 ABS_MAX ?",
            "f32cmpeq 5800000c EQUAL ?", "f32cmpne 58000200 NOT_EQUAL ?",
            "f32cmplt 5800010c LESS ?", "f32cmple 58000108 LESS_EQUAL ?",
            "f32cmpgt 58000104 GREATER ?", "f32cmpge 58000100 GREATER_EQUAL ?"),
    *_group(AUX, Op.F32_BINARY, ">a@4 a@20 a2@12", "f32clamp 5800040c CLAMP"),
    *_group(AUX, Op.F32_BINARY, ">a2@4 a2/B@18:2,20 a2@12",
            "f32v2add 58000003 ADD 2", "f32v2sub 58000307 SUB 2 ?", "f32v2mul 58000303 MUL 2",
            "f32v2cmpeq 5800000f EQUAL 2 ?", "f32v2cmpne 58000203 NOT_EQUAL 2 ?",
            "f32v2cmplt 5800010f LESS 2 ?", "f32v2cmple 5800010b LESS_EQUAL 2 ?",
            "f32v2cmpgt 58000107 GREATER 2 ?", "f32v2cmpge 58000103 GREATER_EQUAL 2 ?"),
    *_group(AUX, Op.F32_BINARY, ">a2@4 a2@20 a2@12",
            "f32v2max 58000207 MAX 2 ?", "f32v2min 5800020f MIN 2 ?",
            "f32v2absadd 5800030f ABS_ADD 2 ?", "f32v2clamp 5800040f CLAMP 2"),
    *_group(AUX, Op.F32_BINARY, ">a2@4 a2@12 a2@20", "f32v2absmax 5800020b ABS_MAX 2 ?"),
    *_group(AUX, Op.F32_UNARY, ">a@4 a@20",
            "f32oox 52000b00 RECIPROCAL slots=3 ?", "f32oorx 52000a00 RSQRT slots=4",
            "f32sqrt 52006100 SQRT slots=5 ?", "f32tanh 52005100 TANH slots=6",
            "f32sigm 52005900 SIGMOID slots=6",
            "f32exp 52003100 EXP slots=3 ?", "f32exp2 52002100 EXP2 slots=3 ?",
            "f32ln 52001100 LOG slots=6 ?", "f32log2 52000100 LOG2 slots=6 ?"),
    *_group(AUX, Op.F32_ROUND, ">a@16 a@20 u@0", "f32int 51000000 ?"),
)

_CONVERSIONS = (
    *_group(AUX, Op.F32_TO_INTEGER, ">a@4 a@20", "f32toi32 52004000 SIGNED ?", "f32toui32 52005000 ?"),
    *_group(AUX, Op.INTEGER_TO_F32, ">a@4 a@20", "f32fromi32 52007000 SIGNED ?", "f32fromui32 52000000 ?"),
    *_group(AUX, Op.F16_TO_F32, ">a@4 a@20", "f16tof32 52000400 ?"),
    *_group(AUX, Op.F16_TO_F32, ">a2@4 a@20", "f16v2tof32 52001400 2"),
    *_group(AUX, Op.F32_TO_F16, ">a@4 a@20", "f32tof16 52003500"),
    *_group(AUX, Op.F32_TO_F16, ">a@4 a2@20", "f32v2tof16 52006700 2"),
    *_group(AUX, Op.F32_TO_F16, ">a2@4 a4@20", "f32v4tof16 52006500 4"),
    *_group(AUX, Op.F16_TO_FP8, ">a@4 a@20", "f16v2tof8 52006d00 2"),
    *_group(AUX, Op.F16_TO_FP8, ">a2@4 a4@20", "f16v8tof8 52006600 8"),
    *_group(AUX, Op.FP8_TO_F16, ">a@4 a@20", "f8v2tof16 52006c00 2 ?"),
    *_group(AUX, Op.FP8_TO_F16, ">a2@4 a@20", "f8v4tof16 52006800 4"),
)

_ACCUMULATORS = (
    *_group(AUX, Op.F16_ACCUMULATE, "a2@20", "f16v4acc 59008000 4", "f16v4absacc 59008400 ABS 4 ?"),
    *_group(AUX, Op.F16_ACCUMULATE, "a4@20",
            "f16v8acc 59008100 8", "f16v8sqacc 59008900 SQUARE 8", "f16v8absacc 59008500 ABS 8 ?"),
    *_group(AUX, Op.F32_ACCUMULATE, "a4@20",
            "f32v4acc 59008200 4", "f32v4sqacc 59008a00 SQUARE 4", "f32v4absacc 59008600 ABS 4 ?"),
    *_group(AUX, Op.F16_MULTIPLY_ACCUMULATE, "a@20 a@12", "f16v2cmac 5a000300 ?"),
    *_group(AUX, Op.F16_MULTIPLY_ACCUMULATE, "a2@20 a2@12", "f16v4cmac 5a000200 2 ?"),
    *_group(AUX, Op.F32_MULTIPLY_ACCUMULATE, "a@20 a@12", "f32mac 5a000180 ?"),
    *_group(AUX, Op.F32_MULTIPLY_ACCUMULATE, "a2@20 a2@12", "f32v2mac 5a000080 2 ?"),
    *_group(AUX, Op.F16_SHIFT_OUT, ">a@16 a@20 u@0:12", "f16v2gina 59005000 2"),
    *_group(AUX, Op.F32_SHIFT_OUT, ">a2@16 a2@20 u@0:12", "f32v2gina 59004000 2"),
    *_group(AUX, Op.READ_SUMS, ">a2@4", "f16v4gacc 50000400 4"),
    *_group(AUX, Op.MIX, ">a2@4 a2@20 a2@12", "f16v4mix 5800000a 4"),
    *_group(AUX, Op.TRANSPOSE_OUT, ">a2@16 phase@0:8", "f16v4stacc 51000900"),
    *_group(AUX, Op.TRANSPOSE_IN, ">a2@16 a2@12 a2@20 phase@0:6", "f16v4istacc 5b000800"),
    *_group(AUX, Op.F16_PRODUCT, ">a2@16 a2@12 a2@20 phase@0:6", "f16v4hihov4amp 5b000740 4"),
    *_group(AUX, Op.FP8_PRODUCT, ">a2@16 a2@12 a2@20 phase@0:6", "f8v8hihov4amp 5b000940 8"),
)

FORMS = (
    *_INTEGERS, *_PERMUTATIONS, *_CONTROL, *_LOADS, *_STORES, *_PACED,
    *_AUX_BITS, *_F16, *_F32, *_CONVERSIONS, *_ACCUMULATORS,
)
# fmt: on

BY_MNEMONIC: dict[str, list[Form]] = {}
for _form in FORMS:
    BY_MNEMONIC.setdefault(_form.mnemonic, []).append(_form)

_PRODUCT_PHASES = tuple(f"TAMP_F16V4_E4_P{phase}" for phase in range(4))
PHASES = {
    Op.F16_PRODUCT: _PRODUCT_PHASES,
    Op.FP8_PRODUCT: _PRODUCT_PHASES,
    Op.TRANSPOSE_IN: ("TISTACC_P0", "TISTACC_P1"),
    Op.TRANSPOSE_OUT: ("TSTACC_P0", "TSTACC_P1"),
}
"""The names of the phase flags in the SDK's `gc_tile_defines.h`. Each one's position is its stand-in."""


def form_of(word: int) -> Form | None:
    return next((form for form in FORMS if word & form.mask == form.base), None)
