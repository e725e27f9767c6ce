import json

import pytest
from command_line import figures, profiles_of, tilewright
from profiled import MARKUP, marked_up_network, measured_barriers
from support import shared

import tilewright as tw

GEMM = ["gemm", "--dim", "m=33", "--dim", "k=70", "--dim", "n=50", "--tiles", "7"]


@pytest.fixture
def measured(tmp_path):
    (tmp_path / "measured.json").write_text(json.dumps(measured_barriers()))
    return tmp_path / "measured.json"


def test_the_barrier_table_adds_up_and_ends_with_the_losses_with_names_as_text(tmp_path):
    program = tw.compile(marked_up_network(f"{MARKUP}[bold]\x1b[2J"), precision="f16", tiles=12)
    program.save(tmp_path / "p.twp")
    shown = tilewright("report", "barriers", tmp_path / "p.twp", "-o", tmp_path / "b.json").stdout
    table, losses = shown.split("The largest losses")
    assert f"{program.cycles:,} simulated cycles = " in table
    assert f"layer_norm ({MARKUP}[bold]\\x1b[2J)" in table
    assert f"layer_norm ({MARKUP}[bold]\\x1b[2J, profiled.py:" in losses
    assert json.loads((tmp_path / "b.json").read_text()) == program.report("barriers")
    assert tilewright("report", "barriers", tmp_path / "b.json").stdout == shown


def test_a_measured_file_is_printed_as_measured(measured):
    shown = tilewright("report", "barriers", measured).stdout
    assert "2,050 measured cycles = 1,300 exposed compute + 500 scheduled exchange + 250 barrier" in shown
    assert (
        "a report of barriers, not of staging" in tilewright("report", "staging", measured, status=2).stderr
    )


def test_view_compiles_models_beside_files_and_keeps_their_order(measured, tmp_path):
    tilewright("view", *GEMM, measured, "-o", tmp_path / "page.html")
    model, file = profiles_of(tmp_path / "page.html")
    assert (model["file"], model["summary"]["tiles"], file["file"]) == ("gemm", 7, "measured.json")
    assert {"staging", "costs", "opportunities", "plan"} < set(model)
    tilewright("view", *GEMM, "--quick", "-o", tmp_path / "page.html")
    assert "staging" not in profiles_of(tmp_path / "page.html")[0]


def test_run_writes_the_page_with_its_agreement(tmp_path):
    result = figures("run", *GEMM, "--report", tmp_path / "page.html")
    assert profiles_of(tmp_path / "page.html")[0]["summary"]["cosine"] == result["cosine"]


def test_export_writes_a_trace_and_needs_something_to_write(tmp_path):
    tilewright("export", *GEMM, "--perfetto", tmp_path / "trace.pftrace")
    assert b"matmul_f16" in (tmp_path / "trace.pftrace").read_bytes()
    assert "--perfetto" in tilewright("export", *GEMM, status=2).stderr


def test_no_command_writes_over_what_it_reads(measured):
    for command in (["view"], ["report", "barriers"]):
        assert "this command reads it" in tilewright(*command, measured, "-o", measured, status=2).stderr
    assert json.loads(measured.read_text()) == measured_barriers()


def test_options_that_would_do_nothing_are_refused(measured, tmp_path):
    result = tilewright("view", measured, "--tiles", 4, "-o", tmp_path / "page.html", status=2)
    assert "cannot be set" in result.stderr


def test_validate_says_what_was_fitted_and_keeps_compute_and_exchange_apart(tmp_path):
    shown = tilewright("validate").stdout
    assert all(words in shown for words in ("Compute error", "Exchange error", "fitted", "independent"))
    (tmp_path / "mine.csv").write_text("kernel,size,cycles\ncopy,400,360\n")
    (row,) = figures("validate", "--measurements", tmp_path / "mine.csv")["kernels"]
    assert (row["kernel"], row["measured"], row["predicted"]) == ("copy", 360, 358)


@pytest.mark.parametrize("name", ["barriers.json", "costs.json", "staging.json", "opportunities.dot"])
def test_each_of_ipu_stacks_reports_can_be_printed(name):
    assert tilewright("report", name.partition(".")[0], shared(f"data/samples/{name}")).stdout.strip()


def test_the_page_shows_the_entry_point_that_is_asked_for(tmp_path):
    graphs = {name: tw.Graph() for name in ("neg", "tanh")}
    for name, g in graphs.items():
        g.output(g.map(name, g.input("x", (8,))))
    tw.compile(graphs, tiles=1).save(tmp_path / "a.twp")
    tilewright("view", tmp_path / "a.twp", "--entry=tanh", "--quick", "-o", tmp_path / "a.html")
    assert "tanh1" in str(profiles_of(tmp_path / "a.html"))
    assert "neg1" not in str(profiles_of(tmp_path / "a.html"))

    tilewright("view", tmp_path / "a.twp", "--chip=0", "--quick", "-o", tmp_path / "a.html")
    assert [profile["entry"] for profile in profiles_of(tmp_path / "a.html")] == ["neg", "tanh"]
    for command in (["report", "memory"], ["export", "--perfetto", tmp_path / "trace"]):
        note = "This is the entry point neg. --entry chooses one of the others: tanh."
        assert note in tilewright(*command, tmp_path / "a.twp").stderr
        assert "entry point" not in tilewright(*command, tmp_path / "a.twp", "--entry=tanh").stderr
