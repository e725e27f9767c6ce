import numpy as np
import pytest
from command_line import figures, tilewright
from support import make_phase, normal, random_phase, run_and_compare, small_network

import tilewright as tw
from tilewright.exchange import schedule
from tilewright.program import rows
from tilewright.program.checker import check_phase
from tilewright.program.rows.size import sized
from tilewright.target import load_target
from tilewright.target.changes import changed

GEMM = ["gemm", "--dim=m=96", "--dim=k=128", "--dim=n=64", "--tiles=8"]


@pytest.fixture
def chip(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        return tmp_path / "mine.toml"

    return write


def c600_with(**fields):
    return changed(load_target(), fields, "a test")


def test_the_built_in_chips_differ_in_their_clocks():
    found = [figures("compile", *GEMM, "--target", name) for name in ("c600", "bow", "gc200")]
    assert len({x["cycles"] for x in found}) == 1
    assert [x["cycles"] / x["milliseconds"] / 1e6 for x in found] == pytest.approx([1.5, 1.85, 1.33])
    assert [(x["extrapolated"], "assumption" in str(x["notes"])) for x in found[:2]] == [(0, 0), (0, 1)]


def test_fp8_needs_a_chip_that_has_it(chip):
    assert "bow has no FP8" in tilewright("run", *GEMM, "--target=bow", "--precision=fp8", status=1).stderr
    with pytest.raises(tw.UnsupportedError, match="mine has no FP8"):
        tw.compile(small_network(), precision="fp8", target=chip("fp8 = false"))


@pytest.mark.parametrize(
    "text",
    [
        "tiles = 16384",
        "memory_kib = 250",
        "memory_kib = 4096",
        "exchange_width = 1",
        "exchange_width = 16\nbarrier = 0",
        '[prices]\n"*" = 0.37',
    ],
)
def test_a_changed_chip_computes_the_same_says_so_and_is_saved(text, chip, tmp_path):
    x = normal(37, 48)
    program = run_and_compare(small_network(), [x], "fp8", target=chip(text))
    program.save(tmp_path / "saved.twp")
    loaded = tw.load(tmp_path / "saved.twp")
    summary = loaded.report("summary")
    assert summary["extrapolated"]
    assert summary["notes"][0].startswith("Extrapolated")
    assert summary["row_bytes"] > 0
    assert loaded.cycles == program.cycles
    np.testing.assert_array_equal(loaded(x), program(x))
    assert all(loaded.report(name) for name in ("barriers", "costs", "memory", "staging"))


def test_tiles_beyond_an_ipu21s_are_used(chip, tmp_path):
    model = ["gemm", "--dim=m=3000", "--dim=k=32", "--dim=n=256", "--effort=0"]
    tilewright(
        "compile", *model, "--target", chip("tiles = 2000\nmemory_kib = 256"), "-o", tmp_path / "x.twp"
    )
    program = tw.load(tmp_path / "x.twp")
    assert max(record["activeTiles"] for record in program.report("barriers")) > 1472
    assert "R1 to R4 and R7" in tilewright("check", tmp_path / "x.twp").stdout


def test_more_memory_holds_what_a_c600_tile_cannot(chip):
    model = ["gemm", "--dim=m=16", "--dim=k=1024", "--dim=n=1280", "--tiles=1"]
    tilewright("compile", *model, status=1)
    assert figures("run", *model, "--target", chip("memory_kib = 8192"))["cosine"] > 0.9999


def test_prices_reach_the_estimate_and_the_program(chip):
    model = [*GEMM[:-1], "--tiles=1"]
    before = figures("compile", *model)
    after = figures("compile", *model, "--target", chip('[prices]\n"*" = 3'))
    assert after["cycles"] == 3 * before["cycles"]
    assert after["estimated_cycles"] == 3 * before["estimated_cycles"]
    assert after["evidence"]["derived"] == 1


def test_a_kernels_own_name_comes_before_a_longer_pattern_and_that_before_a_shorter():
    target = c600_with(prices={"add": 2, "add*": 3, "*": 4})
    assert [target.factor(name) for name in ("add", "add_layer_norm", "copy")] == [2, 3, 4]


@pytest.mark.parametrize(
    ("fields", "cycles"),
    [
        ({"tiles": 1473}, 80),
        ({"memory_kib": 721}, 80),
        ({"exchange_width": 8}, 40),
        ({"exchange_width": 3}, 107),
    ],
)
def test_on_a_uniform_chip_every_route_takes_165_cycles(fields, cycles):
    target = c600_with(**fields)
    for source, receiver in [(0, 1), (0, 1471), (736, 100)]:
        phase = schedule(make_phase((source, 0x60000, 80, 0, [(receiver, 0x90000)])), target)
        assert phase.row_ends(target).max() == 165 + cycles + 5
        assert not len(rows.encode(phase, target).words)


def test_a_chip_that_the_instructions_still_describe_keeps_its_routes():
    assert not c600_with(tiles=1000, memory_kib=720, barrier=1, clock_ghz=2).uniform


def test_only_r5_and_r6_are_off_on_a_uniform_chip():
    target = c600_with(tiles=2000)
    check_phase(make_phase((0, 0x60000, 52, 0, [(1, 0x90000)]), (1, 0x60000, 8, 165, [(2, 0x90000)])), target)
    with pytest.raises(tw.CheckError, match="R3"):
        check_phase(
            make_phase((0, 0x60000, 8, 0, [(1, 0x90000)]), (2, 0x60000, 8, 7, [(1, 0x98000)])), target
        )


@pytest.mark.parametrize("width", [1, 6, 32])
def test_any_phase_is_scheduled_at_any_width(width):
    target = c600_with(tiles=3000, exchange_width=width)
    for seed in range(20):
        check_phase(schedule(random_phase(seed, 3000), target), target)


def test_sized_rows_are_about_as_long_as_encoded_ones():
    target = load_target()
    for seed in range(20):
        phase = schedule(random_phase(seed), target)
        assert sized(phase, target).length.sum() == pytest.approx(
            rows.encode(phase, target).length.sum(), 0.15
        )


def test_a_file_that_changes_nothing_is_no_extrapolation(chip):
    assert load_target(chip("tiles = 1472\nmemory_kib = 624\nclock_ghz = 1.5\nprices.add = 1")).notes == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(encoding, chip):
    clean = load_target(chip('version = 1\nbase = "bow"\ntiles = 2000\n[prices]\nadd = 2.0\n'))
    typed = '# Mine\r\nBase = " Bow"\r\n\r\nTiles = "2000"  \r\n[Prices]\r\nAdd = 2'
    assert load_target(chip(typed, encoding)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2", "upgrade"),
        ("tiles = 16385", "<= 16384 - at `tiles`"),
        ("memory_kib = 100", "memory_kib"),
        ("clock_ghz = nan", "clock_ghz"),
        ("memory = 900", "Did you mean memory_kib"),
        ('base = "tpu"', "base must be one of"),
        ("tiles = ", "not TOML"),
        ("[prices]\nadd = 0", "prices"),
        ("[prices]\ntiles = 64", "tiles must stand above"),
        ("[prices]\nmatmul = 2", "Did you mean 'matmul_*'"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(text, cause, chip):
    assert cause in tilewright("compile", *GEMM, "--target", chip(text), status=2).stderr
