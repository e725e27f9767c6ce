import json

import pytest
from support import shared

import tilewright as tw
from tilewright.kernels import KERNELS
from tilewright.validation import validate

CLEAN = """kernel,rows,inner,columns,size,partials,cycles,source
matmul_fp8,100,64,32,,,2700,my card
matmul_f16_region0_weights,100,16,16,,,1050.5,my card
sum_partials,,,,1472,2,2700,again
"""


def kernels_of(text, tmp_path, encoding="utf-8"):
    (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
    return validate(tmp_path / "mine.csv")["kernels"]


def test_prices_follow_the_published_timings():
    result = validate()
    assert result["compute"]["count"] == 61
    assert result["compute"]["median_error"] < 0.01
    assert result["compute"]["lowest_error"] > -0.03


def test_the_shipped_figures_are_the_published_ones():
    ours, theirs = validate(), validate(shared("data/kernels.csv"))
    assert sorted(map(repr, ours["kernels"])) == sorted(map(repr, theirs["kernels"]))
    records = json.loads(shared("data/samples/barriers.json").read_text())
    waits = [x["exchange"]["afterLastArrivalCycles"] for x in records if x["exchange"]]
    assert sorted(x["scheduled"] + x["measured"] for x in ours["barriers"]) == sorted(waits)


def test_independent_checks_and_exchange_stand_apart():
    result = validate()
    kinds = [(check["part"], check["fitted"]) for check in result["checks"]]
    assert kinds[:6] == [("compute", True), *[("compute", False)] * 3, *[("exchange", True)] * 2]
    assert kinds[6:] == [("host", True), ("link", False)]
    assert abs(result["product_row"]["error"]) < 0.001
    assert min(row["error"] for row in result["rearrangements"]) > 0
    assert sorted(row["measured"] for row in result["barriers"])[13] == result["barriers"][0]["predicted"]
    assert result["exchange"]["count"] == 27


def test_the_rules_of_the_host_and_of_links_follow_the_published_timings():
    result = validate()
    assert len(result["host_reads"]) == 24
    assert all(abs(row["error"]) < 0.02 for row in result["host_reads"])
    assert result["all_reduce"]["predicted"] == pytest.approx(443_000, rel=0.001)
    assert result["all_reduce"]["measured"] == 498_363


def test_the_shipped_host_reads_are_the_published_ones():
    assert validate(shared("data/host_reads.csv")) == validate()


def test_a_users_reads_from_the_host_are_judged_as_independent(tmp_path):
    (tmp_path / "reads.csv").write_text("Transfers;Bytes_each;Microseconds\n10;7000000;5050,0\n")
    (row,) = validate(tmp_path / "reads.csv")["host_reads"]
    assert (row["predicted"], row["error"], row["fitted"]) == (10_100, 1, False)
    (tmp_path / "reads.csv").write_text("transfers,bytes_each,microseconds\n10,,5\n")
    with pytest.raises(tw.InputError, match="line 2 has no bytes_each"):
        validate(tmp_path / "reads.csv")


def test_a_users_rows_are_priced_and_only_the_published_ones_count_as_fitted(tmp_path):
    rows = kernels_of(CLEAN, tmp_path)
    assert [row["predicted"] for row in rows] == [464 + 4 * 555.5, 464 + 556 + 32, 288 + 6 * 31 * 13]
    assert [row["fitted"] for row in rows] == [False, False, True]


def test_a_cast_is_from_left_order_unless_inner_says_row_major(tmp_path):
    text = "kernel,rows,inner,columns,cycles\ncast_fp8_panels,96,,384,9\ncast_fp8_panels,96,0,384,9"
    prices = [330 + 12 * (640 + 48 * 16), 330 + 12 * (382 + 72 * 16)]
    assert [row["predicted"] for row in kernels_of(text, tmp_path)] == prices


def test_a_price_comes_from_the_kernel_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(KERNELS["fill"], "cycles", lambda calls: 2 * calls["size"])
    assert kernels_of("kernel,size,cycles\nfill,21,40", tmp_path)[0]["predicted"] == 42


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("2700", '"2,700"'), "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(".5", ",5"), "utf-8"),
        ("Mesuré en décembre,,,\n\n" + CLEAN.replace("card\n", "card\n\n,,,,,,,\n"), "utf-8"),
        (
            CLEAN.replace("kernel,rows", " Kernel , ROWS").replace("2700", "2 700").replace("100", "100.0"),
            "utf-8",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, encoding, tmp_path):
    assert kernels_of(text, tmp_path, encoding) == kernels_of(CLEAN, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,time\nadd,5", "no header with the columns"),
        ("kernel,size,cycles\n", "no measurements"),
        ("kernel,size,cycles\nadd,8,soon", "line 2: cycles is 'soon'"),
        ("kernel,size,cycles\nadd,-8,500", "line 2: size is '-8'"),
        ("kernel,size,cycles\nadd,8.5,500", "not a whole number"),
        ("kernel;size;cycles\nadd;8;1.368", "may group thousands"),
        ("kernel,size,cycles\nadd,8,1,368", "line 2 has 4 cells"),
        ("kernel,size,cycles\nadd,8,0", "line 2 has no cycles"),
        ("kernel,rows,columns,cycles\nmatmul_fp8,8,8,900", "needs its inner"),
        ("kernel,size,cycles\nsum_partials,8,900", "needs its partials"),
        ("kernel,size,cycles\ngleu,8,900", "did you mean gelu"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, cause, tmp_path):
    with pytest.raises(tw.InputError, match=cause):
        kernels_of(text, tmp_path)


def test_an_unknown_kernel_among_known_ones_is_kept_without_a_price(tmp_path):
    with pytest.warns(UserWarning, match="line 5: no kernel is named 'fft'"):
        rows = kernels_of(CLEAN + "fft,,,,64,,900,", tmp_path)
    assert (rows[-1]["measured"], rows[-1]["predicted"]) == (900, None)
