"""A tile: its time, its faults, and what it tells about a call."""

import re

import numpy as np
import pytest
from one_worker import START, on_one_worker, on_workers

import tilewright as tw
from tilewright.assembly import Fault, Tile, assemble
from tilewright.assembly.emulator import SUPERVISOR, Stop, new_decode_cache, new_tiles, run
from tilewright.target import load_target

CALL_AND_RETURN = 22


def supervisor_cycles(text):
    """From its first instruction until the one after its last could issue."""
    return Tile(assemble(f"entry: {text}; br $m10")).call("entry") - CALL_AND_RETURN


def test_a_call_counts_its_arguments_and_both_jumps():
    tile = Tile(assemble("entry: br $m10"))
    assert tile.call("entry") == CALL_AND_RETURN
    assert tile.call("entry", 1, 2, 0xFFFFF) == CALL_AND_RETURN + 3
    assert tile.call("entry", -1) == CALL_AND_RETURN + 8  # a setzi, and an or that waits for it


def test_the_known_answer_for_starting_workers():
    assert on_workers("").call("entry") - CALL_AND_RETURN == 26


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        ("nop; nop; nop", 3),
        ("bri 1f; 1:", 11),
        ("brnz $mzero, 1f; 1:", 1),
        ("put $FP_ISCL, $mzero", 7),
        ("get $m0, $FP_ISCL; mov $m1, $m0", 8),
        ("sync 2", 7),
        ("zero $m0; mov $m1, $m0", 8),
        ("zero $m0; .rept 4; nop; .endr; mov $m1, $m0", 12),
        ("zero $m0; .rept 5; nop; .endr; mov $m1, $m0", 7),
        ("zero $m0; zero $m0", 2),
        ("zero $mzero; mov $m1, $mzero", 2),
        ("mov $m0, $sp; .rept 5; nop; .endr; ld32step $m1, $m0+=, -1; ld32step $m2, $m0+=, -1", 14),
    ],
)
def test_the_supervisors_time(text, cycles):
    assert supervisor_cycles(text) == cycles


def test_the_supervisor_issues_only_in_free_cycles():
    """Worker 0 runs for 100 slots, and the others exit at once. 40 nops fit beside it, and 600 do not."""

    def cycles(nops):
        workers = "get $m0, $WSR; brnz $m0, 1f; .rept 97; nop; .endr; 1: exitz $mzero"
        text = START.replace("sync 2", f".rept {nops}; nop; .endr; sync 2") + workers
        return Tile(assemble(text)).call("entry")

    assert cycles(40) == cycles(0)
    assert cycles(700) == CALL_AND_RETURN + 8 + 100 + 5 * 3 + 700 + 7


def cycles_beside_workers(text, busy, nops):
    """The supervisor runs `text` while the first `busy` workers run `nops` more slots than the others."""
    workers = f"get $m0, $WSR; cmpult $m0, $m0, {busy}; brz $m0, 1f; .rept {nops}; nop; .endr; 1: exitz $m15"
    return Tile(assemble(START.replace("sync 2", f"{text}; sync 2") + workers)).call("entry")


def test_the_wait_for_a_register_starts_in_a_free_cycle():
    """Cycles 46, 47, 52, 53 and those from 55 are free. The mov finds m0 too new at 52, and issues at 58."""
    text = "nop; zero $m0; mov $m1, $m0; .rept 20; nop; .endr"
    assert cycles_beside_workers(text, busy=4, nops=2) == 59 + 20 + 7 + 11


def test_five_busy_workers_hide_the_wait_for_a_register():
    def cycles(instruction):
        text = f".rept 20; {instruction}; .endr; .rept 100; nop; .endr"
        return cycles_beside_workers(text, busy=5, nops=50)

    assert cycles("add $m0, $m0, 1") == cycles("nop")


@pytest.mark.parametrize(
    ("body", "slots"),
    [
        ("nop; fnop; { nop; fnop }", 3),
        ("bri 1f; nop; 1: zero $m0; mov $m1, $m0", 3),
        (".align 8; { rpt 5, 1; fnop }; { nop; fnop }; { nop; fnop }", 11),
        ("f32oox $a0, $a0; f32oorx $a0, $a0", 7),
        ("setzi $a0, 0x3c00; f16v2exp $a0, $a0; { nop; fnop }", 4),
        ("setzi $a0, 0x3c00; nop; f16v2exp $a0, $a0; nop", 5),
        ("setzi $a0, 0x3c00; nop; f16v2exp $a0, $a0; { nop; fnop }", 6),
        ("setzi $a0, 0xfbff; nop; f16v2exp $a0, $a0; { nop; fnop }", 4),
    ],
)
def test_a_workers_slots(body, slots):
    assert on_workers(body).call("entry") - on_workers("").call("entry") == 6 * slots


def test_only_a_workers_m_registers_survive_to_its_next_start():
    tile = Tile(
        assemble("""
    entry:  runall $m2, $m3, 0; sync 2; br $m10
    first:  get $m0, $WSR; and $m0, $m0, 7; zero $a0; exitz $mzero
    second: shl $m1, $m0, 3; st32 $m0, $mvertex_base, $m1, 0; st32 $a0, $mvertex_base, $m1, 1; exitz $mzero
    """)
    )
    for start in ("first", "second"):
        tile.call("entry", tile.code.symbols[start], 0x80000)
    assert tile.read(0x80000, np.uint32, 12)[::2].tolist() == list(range(6))
    assert np.isnan(tile.read(0x80000, np.float32, 12)[1::2]).all()


def test_each_worker_takes_its_base_from_a_csr_of_the_supervisor():
    bases = [0x80000 + 64 * worker for worker in range(6)]
    setting = "".join(f"setzi $m0, {base}; put {33 + worker}, $m0\n" for worker, base in enumerate(bases))
    tile = Tile(
        assemble(f"""
    entry:  {setting} setzi $m0, worker; runall $m0, $mzero, 0; sync 2; br $m10
    worker: get $m0, $WSR; and $m0, $m0, 7; st32 $m0, $mworker_base, 0; exitz $mzero
    """)
    )
    tile.call("entry")
    assert [tile.read(base, np.uint32, 1)[0] for base in bases] == list(range(6))


def paced(instruction, p0, p1, p2):
    return f"setzi $m0, {p0}; setzi $m1, {p1}; setzi $m2, {p2}; tapack $m4:5, $m0, $m1, $m2; {instruction}"


LOADS = "ld2x64pace $a0:1, $a2:3, $m4:5+=, $mzero, 0"
LOADS_AND_STORE = "ld2xst64pace $a0:3, $a0:1, $m4:5+=, $mzero, 0"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("setzi $m0, 0x80004; ld64 $azeros, $m0, 0", "8 bytes at 0x80004 are not aligned"),
        ("setzi $m0, 0x80002; st32 $m0, $m0, 0", "not aligned"),
        ("setzi $m0, 0x80001; ldz16 $m0, $m0, 0", "not aligned"),
        ("setzi $m0, 0x80008; ld128 $a0:3, $m0, 0", "not aligned"),
        ("setzi $m0, 0x70000; ld128 $a0:3, $m0, 0", "needs region 1"),
        ("setzi $m0, 0xe8000; ld32 $m0, $m0, 0", "0xe8000 is outside"),
        ("ld32 $m0, $m7, 0", "outside"),
        ("setzi $m0, 0x5fffc; st32 $m0, $m0, 0", "holds code"),
        (paced(LOADS, 0x70000, 0x73FF8, 0), "bank clash"),
        (paced(LOADS, 0x80000, 0x87FF0, 0), "bank clash"),
        (paced(LOADS, 0x80004, 0x90000, 0), "not aligned"),
        (paced(LOADS_AND_STORE, 0x70000, 0x80008, 0x80018), "0x80008 and 0x80018"),
        (paced("ldst64pace $azeros, $a0:1, $m4:5+=, $mzero, 0", 0x80000, 0, 0x80000), "bank clash"),
        ("bri 0x80000", "region 0"),
        ("setzi $m0, 0x5c002; br $m0", "aligned words"),
        (".word 0x7fffffff", "not a known instruction"),
        (".word 0x09010000", "not a known instruction"),  # a load into the pair $a1:2
        ("zero $a8", "usable registers"),
        ("mov $m0, $m14", "usable registers"),
        ("zero $m12", "usable registers"),
        ("ld32 $m0, $mworker_base, 0", "outside"),  # the supervisor has not set it
        ("zero $m13", "usable registers"),
        ("sync 2", "this context cannot run it"),
        (".word 0x9ad00000, 0x99e00000", "main instruction and then an aux"),
        (".word 0x99e00000, 0x1ad00000", "both with bit 31"),
        (".word 0x88f0f000, 0x9a000000", "same register"),
        (".align 8; rpt 0, 0; nop", "8-byte boundary"),
        (".align 8; nop; rpt 1, 0; nop; nop", "only bundles"),
        (".align 8; nop; rpt 1, 0; .word 0xc1000001, 0x9ad00000", "CSR access"),
        (".align 8; setzi $m0, 4096; rpt $m0, 0; { nop; fnop }", "below 4,096"),
        ("f8v8hihov4amp $a0:1, $a0:1, $a0:1, 0", "needs FP_INFMT to be 3"),
        ("f16v4hihov4amp $a0:1, $a0:1, $a0:1, 4", "meaning of 4"),
        ("f32v2gina $a0:1, $a0:1, 1", "meaning of 1"),
        ("f16v8tof8 $a0:1, $a0:3", "FP_NFMT is 0"),
        ("get $m0, 9", "CSR 9"),
        ("uput 99, $a0", "CSR 99"),
        ("trap 3", "trap 3"),
        ("1: bri 1b", "has not returned after 10,000 cycles"),
    ],
)
def test_a_workers_fault_gives_the_line_and_the_rule(body, rule):
    with pytest.raises(Fault, match=f"^line 6: .*{re.escape(rule)}") as caught:
        on_one_worker(body).call("entry", max_cycles=10_000)
    assert "worker 0 at 0x5c0" in str(caught.value)


@pytest.mark.parametrize("addresses", [(0x70000, 0x74000, 0x78000), (0x80000, 0x80008, 0x88000)])
def test_different_banks_do_not_clash(addresses):
    tile = on_one_worker(paced(LOADS_AND_STORE, *addresses))
    tile.call("entry")
    assert tile.bytes_written().tolist() == list(range(addresses[2], addresses[2] + 8))


RUN = "setzi $m0, 1f; runall $m0, $mzero, 0"


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("{ nop; fnop }", "this context cannot run it"),
        ("fnop", "this context cannot run it"),
        ("mov $m0, $mvertex_base", "this context cannot run it"),
        ("mov $m0, $mworker_base", "this context cannot run it"),
        (RUN, "still running"),
        (f"{RUN}; runall $m0, $mzero, 0; sync 2", "still running"),
        (f"{RUN}; ld64putcs 0; sync 2", "still running"),
        ("put $CCCSLOAD, $m2; ld128putcs 63", "do not fit in the 64"),
        ("put $CCCSLOAD, $sp; ld128putcs 0", "needs region 1"),
        ("sync 3", "this tile is alone"),
        ("add $sp, $sp, -8", "must keep m11"),
        ("2: bri 2b", "may never end"),
    ],
)
def test_the_supervisors_fault_gives_the_line_and_the_rule(text, rule):
    workers = "1: get $m0, $WSR; brnz $m0, 3f; .rept 50; nop; .endr; 3: exitz $mzero"
    tile = Tile(assemble(f"ok: br $m10\nentry: {text}; br $m10\n{workers}"))
    with pytest.raises(Fault, match=f"^line 2: .*{re.escape(rule)}"):
        tile.call("entry", 0x80000, max_cycles=10_000)
    assert tile.call("ok") == CALL_AND_RETURN


def test_the_profile_gives_each_cycle_to_one_line():
    tile = on_workers(".rept 10; nop; .endr\nf32oorx $a0, $a0")
    cycles = tile.call("entry")
    profile = tile.profile()
    assert profile.cycles == cycles
    assert [line for line in profile.lines if line.line in (6, 7)] == [
        (6, ".rept 10; nop; .endr", 60, 60),
        (7, "f32oorx $a0, $a0", 6, 24),
    ]
    assert "f32oorx" in str(profile)


def test_a_call_tells_which_bytes_it_touched():
    body = "ldz8 $m0, $m2, 3; ldz16 $m1, $m2, 3; st32 $m0, $sp, $m3, 0; st32 $m1, $m2, 4"
    tile = Tile(assemble(f"entry: {body}; br $m10; nothing: br $m10"))
    tile.call("entry", 0x80000, -4)
    assert (tile.bytes_read() - 0x80000).tolist() == [3, 6, 7]
    assert (tile.bytes_written() - 0x80000).tolist() == [16, 17, 18, 19]
    tile.call("nothing")
    assert len(tile.bytes_read()) == 0


def test_what_runs_is_what_memory_holds():
    tile = Tile(assemble("entry: nop; br $m10"))
    before = tile.call("entry")
    tile.write("entry", assemble("sync 2").words)
    assert tile.call("entry") == before + 6


def test_memory_starts_as_nan_and_holds_arrays_in_row_major_order():
    tile = Tile(assemble(""))
    assert np.isnan(tile.read(0x80000, np.float16, 4)).all()
    tile.write(0x80001, np.arange(6, dtype=">i2").reshape(2, 3).T)
    assert tile.read(0x80001, np.int16, 6).tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda tile: tile.call("start"), "labels are: entry"),
        (lambda tile: tile.call("entry", 0.5), "integer of 32 bits"),
        (lambda tile: tile.call("entry", 2**32), "integer of 32 bits"),
        (lambda tile: tile.call("entry", *range(9)), "at most 8"),
        (lambda tile: tile.write(0xE7FFC, np.zeros(1)), "outside"),
        (lambda tile: tile.write(0x80000, ["a"]), "numbers"),
        (lambda tile: tile.read(0, np.uint8, 1), "outside"),
        (lambda tile: tile.read(0x80000, np.uint8, -1), "count"),
        (lambda tile: Tile(tile.code.at(0x80000)), "region 0"),
        (lambda tile: Tile("nop"), "Code"),
    ],
)
def test_bad_arguments(use, cause):
    with pytest.raises(tw.InputError, match=cause):
        use(Tile(assemble("entry: br $m10")))


def test_the_core_resumes_after_a_barrier_or_a_limit():
    """Run whole, and then stopped after every cycle."""
    memory = load_target().memory
    code = assemble(START.replace("br $m10", "sync 3; sync 1") + "f32oox $a0, $a0; exitz $mzero")
    words = np.zeros(memory.size // 4, np.uint32)
    words[(code.origin - memory.start) // 4 :][: len(code.words)] = code.words
    unwatched = np.zeros(0, np.uint8), np.zeros((0, 2), np.int64)
    tiles, cache, barriers = new_tiles(2, memory), new_decode_cache(memory), [[], []]
    tiles["contexts"]["pc"][:, SUPERVISOR] = code.origin
    for number, step in enumerate((1000, 1)):
        tile = tiles[number]
        while len(barriers[number]) < 2:
            run(tiles[number : number + 1], words[None], cache, int(tile["clock"]) + step, *unwatched)
            if tile["stop"] != Stop.TIME:
                barriers[number].append((tile["stop"], tile["details"][0], tile["clock"]))
    assert barriers[0] == barriers[1] == [(Stop.BARRIER, 3, 45), (Stop.BARRIER, 1, 52)]
