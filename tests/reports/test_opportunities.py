from dataclasses import replace

import pytest
from command_line import tilewright

import tilewright as tw
from tilewright.graph.module import MAIN, Module
from tilewright.planner import make_plan
from tilewright.planner.choices import Choices
from tilewright.planner.imagined import imagined_library, with_assumptions


@pytest.fixture(scope="module")
def program():
    """The example that osmarks/ipu-stack draws: a norm that feeds two FP8 products, on 64 tiles."""
    g = tw.Graph()
    x = g.norm(g.input("x", (1, 8, 128), "f16"))
    for name in ("a", "b"):
        g.output(g.matmul(x, g.input(name, (128, 128), "f16")))
    return tw.compile(g, precision="fp8", tiles=64)


def test_the_best_real_plan_stands_beside_the_best_imagined_one(program):
    report = program.report("opportunities")
    assert report["real_cycles"] == program.report("summary")["estimated_cycles"]
    assert report["optimistic_cycles"] < min(report["real_cycles"], report["conservative_cycles"])
    savings = [row["saves_optimistic"] for row in report["kernels"]]
    assert savings == sorted(savings, reverse=True)
    marked = [line for line in report["dot"].splitlines() if "MissingKernel" in line]
    assert marked
    assert all("red" in line for line in marked)
    assert "MissingKernel" not in report["real_dot"]


@pytest.mark.parametrize("model", ["program", "small_program"])
def test_a_kernel_saves_no_more_at_worst_than_at_best(model, request):
    report = request.getfixturevalue(model).report("opportunities")
    assert report["kernels"]
    for row in report["kernels"]:
        assert 0 <= row["saves_conservative"] <= row["saves_optimistic"]
        assert row["saves_optimistic"] <= report["real_cycles"] - report["optimistic_cycles"]


def test_an_imagined_plan_cannot_become_a_program(program):
    compiled = program._compiled
    real = compiled.limits
    imagined = replace(real, library=imagined_library(real.library, {"pack", "cast_and_pack"}))
    plan = with_assumptions(
        make_plan(Module.of({MAIN: (compiled.graph, ())}), imagined, Choices()),
        real.costs,
        imagined.costs,
        None,
    )
    with pytest.raises(tw.CheckError, match="a kernel that does not exist"):
        plan.verify(64)


def test_the_command_saves_a_drawing_and_needs_a_graph(program, tmp_path):
    tilewright(
        "report",
        "opportunities",
        "gemm",
        "--dim=m=16",
        "--precision=fp8",
        "--tiles=8",
        "-o",
        tmp_path / "a.dot",
    )
    assert (tmp_path / "a.dot").read_text().startswith("digraph")
    program.save(tmp_path / "a.twp")
    assert (
        "needs the model's Graph"
        in tilewright("report", "opportunities", tmp_path / "a.twp", status=2).stderr
    )
