import csv
import subprocess
import sys

import numpy as np
import pytest
from command_line import figures, tilewright
from support import assert_close, normal

from tilewright.reports.agreement import agreement
from tilewright.workloads import WORKLOADS

GEMM = ["gemm", "--dim", "m=33", "--dim", "k=70", "--dim", "n=50", "--tiles", "7"]


def test_run_reports_time_memory_and_agreement():
    result = figures("run", *GEMM, "--precision", "fp8")
    assert result["cycles"] == result["compute_cycles"] + result["exchange_cycles"] + result["sync_cycles"]
    assert result["milliseconds"] == pytest.approx(result["cycles"] / 1.5e6)
    assert sum(result["evidence"].values()) == pytest.approx(1)
    assert 25_528 + 48 * 1024 < result["peak_tile_bytes"] < 624 * 1024
    assert 0.99 < result["cosine"] == result["output_cosines"]["y"] < 1
    assert (result["reference"], result["fp8_share"], result["saturated"]) == ("the Graph in F32", 1, 0)
    assert {
        "estimated_cycles",
        "row_bytes",
        "import_seconds",
        "compile_seconds",
        "simulate_seconds",
        "max_abs_error",
    } < set(result)


def test_the_summary_says_simulated_and_progress_stays_off_standard_output():
    result = tilewright("run", *GEMM)
    assert "simulated cycles" in result.stdout
    assert "the Graph in F32, on seeded random inputs" in result.stdout
    assert "Planning" in result.stderr
    assert "Planning" not in result.stdout


def test_a_saved_program_runs_on_a_users_input_and_has_no_reference(tmp_path):
    compiled, x = figures("compile", *GEMM, "-o", tmp_path / "gemm.twp"), normal(33, 70)
    np.save(tmp_path / "x.npy", np.asfortranarray(x, ">f8"))
    result = figures(
        "run", tmp_path / "gemm.twp", "--input", f"x={tmp_path}/x.npy", "--output", tmp_path / "y.npz"
    )
    assert (result["cycles"], result["cosine"], result["random_inputs"]) == (compiled["cycles"], None, False)
    wanted = WORKLOADS["gemm"].graph({"m": 33, "k": 70, "n": 50}).evaluate(x)[0]
    assert_close(np.load(tmp_path / "y.npz")["y"], wanted, "f16")
    assert "no reference" in tilewright("run", tmp_path / "gemm.twp").stdout


def test_exported_tables_replace_an_earlier_export_and_nothing_else(tmp_path):
    for name in ("exchange-99.npz", "notes.txt"):
        (tmp_path / name).write_text("old")
    tilewright("export", *GEMM, "--tables", tmp_path)
    with (tmp_path / "calls.csv").open() as file:
        products = [call for call in csv.DictReader(file) if call["kernel"].startswith("matmul_f16")]
    assert (
        sum(int(call["rows"]) * int(call["inner"]) * int(call["columns"]) for call in products)
        == 33 * 70 * 50
    )
    assert {call["superstep"] for call in products} <= set((tmp_path / "order.txt").read_text().split())
    assert not (tmp_path / "exchange-99.npz").exists()
    assert (tmp_path / "notes.txt").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "gemm", "--tiles=1"], 1, "does not fit"),
        (["run", __file__], 1, "no front end"),
        (["run", "nothing"], 2, "no model or file"),
        (["run", "gemm", "--dim", "m"], 2, "NAME=N"),
        (["run", "gemm", "--dim", "m=1.5"], 2, "whole number"),
        (["run", "gemm", "--image", "cat.png"], 2, "hf: model"),
        (["run", *GEMM, "--input", "y=a.npy"], 2, "none is named 'y'"),
        (["run", *GEMM, "--input", "x=missing.npy"], 2, "cannot read missing.npy"),
        (["run", *GEMM, "--input", f"x={__file__}"], 2, "not a whole .npy file"),
        (["compile", "gemm", "-o", "/no/such/folder/a.twp"], 2, "folder does not exist"),
        (["export", "gemm"], 2, "--tables"),
    ],
)
def test_failures_have_a_cause_and_an_exit_status(arguments, status, cause):
    result = tilewright(*arguments, status=status)
    assert cause in result.stderr
    assert result.stdout == ""


def test_help_does_not_import_the_compiler():
    script = "import sys, tilewright.cli; print(sorted({'numpy', 'numba', 'torch'} & set(sys.modules)))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )


def test_agreement_is_that_of_the_worst_item_and_nan_does_not_pass():
    wanted = np.array([[100.0, 0], [0, 1]])
    assert agreement(np.array([[100.0, 0], [1, 1]]), wanted) == pytest.approx((0.5**0.5, 1))
    assert agreement(np.array([[np.nan, 0], [0, 1]]), wanted).cosine == 0
    assert agreement(np.zeros(3), np.zeros(3)).cosine == 1


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        (["run", "hf:a/b"], "torch"),
        (["run", "a.onnx"], "onnx"),
        (["sweep", "gemm", "--cluster=localhost:1"], "dask"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(command, extra, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tilewright.extras.find_spec", lambda _: None)
    assert f"pip install '.[{extra}]'" in tilewright(*command, status=2).stderr
