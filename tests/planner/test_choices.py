"""Plans as TOML: saving one, fixing part of one, and being told why a choice cannot apply."""

import tomllib

import pytest
from command_line import figures, tilewright
from support import kernels_of, normal, run_and_compare

import tilewright as tw
from tilewright.workloads import WORKLOADS

DIMS = {"layers": 2, "tokens": 40, "width": 64, "heads": 2, "hidden": 192}
GRAPH, PATCHES = WORKLOADS["siglip-so400m"].graph(DIMS), [normal(1, 40, 588)]
UP = '[matmul."layers.*.up"]\n'


def planned(tmp_path, text, encoding="utf-8"):
    (tmp_path / "plan.toml").write_bytes(text.encode(encoding))
    program = run_and_compare(GRAPH, PATCHES, "fp8", tiles=24, effort=0, plan=tmp_path / "plan.toml")
    program.save_plan(tmp_path / "saved.toml")
    return program, tomllib.loads((tmp_path / "saved.toml").read_text())


def test_a_saved_plan_gives_the_same_program_even_at_the_lowest_effort(tmp_path):
    model = ["gemm", "--dim=m=96", "--dim=k=256", "--dim=n=128", "--tiles=24"]
    first = figures("compile", *model, "--effort=2", "--save-plan", tmp_path / "plan.toml")
    assert (
        figures("compile", *model, "--effort=0", "--plan", tmp_path / "plan.toml")["cycles"]
        == first["cycles"]
    )
    searched, choices = planned(tmp_path, "")
    again, same = planned(tmp_path, (tmp_path / "saved.toml").read_text())
    assert (again.cycles, same) == (searched.cycles, choices)


@pytest.mark.parametrize(
    "choice",
    [
        {"block": [20, 32, 48], "transposed": False},
        {"transposed": True},
        {"weights": "compact"},
        {"weights": "replicated"},
        {"precision": "f16"},
        {"rounds": 3},
    ],
)
def test_a_choice_is_kept_and_the_rest_is_searched(tmp_path, choice):
    text = UP + "\n".join(
        f"{name} = {str(x).lower() if x in (True, False) else repr(x)}" for name, x in choice.items()
    )
    assert choice.items() <= planned(tmp_path, text)[1]["matmul"]["layers.*.up"].items()


@pytest.mark.parametrize(
    ("text", "kernel"),
    [
        ('[bias_gelu."layers.*.gelu"]\nfused = true\nprecision = "fp8"', "bias_gelu_fp8"),
        ('[bias_gelu."layers.*.gelu"]\nprecision = "f16"', "bias_gelu"),
        ('[bias_gelu."layers.*.gelu"]\nfused = false', "gelu"),
        ('[layer_norm."layers.*.norm1"]\nparts = 1', "layer_norm"),
        ('[softmax_terms."layers.*.softmax"]\nprecision = "fp8"', "softmax_fp8"),
    ],
)
def test_a_choice_reaches_the_kernels(tmp_path, text, kernel):
    assert kernel in kernels_of(planned(tmp_path, text)[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[matmul."layers.*.upp"]\nitems = 1', r'no such operation. Did you mean \[matmul."layers.\*.up"\]'),
        ('[matmull."layers.*.up"]\nitems = 1', "no such operation"),
        ('[matmul."layers.*.norm1"]\nitems = 1', "no such operation"),
        (UP + "block = [1, 32, 16]", "tiles, and there are 24"),
        (UP + "block = [40, 20, 192]\ntransposed = false", "inner must be a multiple of 32 in fp8, not 20"),
        (UP + 'precision = "f32"', "only in fp8 or f16"),
        (UP + "padded_rows = 48", "only a product that goes straight to attention's softmax"),
        ('[matmul."layers.*.qk"]\npadded_rows = 39', "40 rows, which cannot be padded to 39"),
        (UP + "parts = 2", "no choice of parts"),
        (UP + "rounds = 41", "40 rows, which do not make 41 rounds"),
        (UP + "blok = [1, 2, 3]", "unknown field `blok`. The choices are"),
        (UP + "block = [1, 2]", "length 3"),
        ('[matmul."layers.*.qk"]\nweights = "compact"', "neither of this product's operands is weights"),
        ("[matmul.layers.0.up]\nitems = 1", "name in quotes"),
        ("version = 2", "has version 2, and this Tilewright reads 1: upgrade it"),
        ("block: 3", "is not TOML"),
    ],
)
def test_a_choice_that_cannot_apply_says_why(tmp_path, text, cause):
    with pytest.raises(tw.InputError, match=cause):
        planned(tmp_path, text)


def test_a_choice_for_an_operation_that_passes_removed_is_skipped_with_a_note(tmp_path):
    g = tw.Graph()
    with g.named("product"):
        y = g.matmul(g.input("x", (8, 32)), g.constant(normal(32, 16)))
    with g.named("halve"):
        g.output(g.map("mul", y, 0.5))  # folded into the weights
    (tmp_path / "plan.toml").write_text("[mul.halve]\ntiles = 2\n[matmul.product]\ntransposed = true")
    program = run_and_compare(g, [normal(8, 32)], plan=tmp_path / "plan.toml")
    assert any("[mul.halve] is skipped" in note for note in program.report("summary")["notes"])
    assert "transposed = true" in program._provenance.plan


def test_a_saved_plan_says_why_the_search_stopped(tmp_path):
    planned(tmp_path, "")
    assert "stopped at its budget" in (tmp_path / "saved.toml").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding):
    text = 'Version = 1\r\n\r\n[MatMul."layers.*.up"]  \r\nWeights = " Compact"\r\nrounds = "2"\r\n'
    assert (
        planned(tmp_path, text, encoding)[1] == planned(tmp_path, UP + 'weights = "compact"\nrounds = 2')[1]
    )


def test_the_cost_report_compares_plans(tmp_path):
    for name in ("true", "false"):
        (tmp_path / f"{name}.toml").write_text(f"[matmul.product]\ntransposed = {name}")
    command = ["report", "costs", "gemm", "--dim=m=8", "--dim=k=64", "--tiles=8"]
    command += ["--plan", tmp_path / "true.toml", "--plan", tmp_path / "false.toml"]
    report = figures(*command)
    assert list(report["mid"]) == list(report["phases"]) == ["true", "false"]
    for name, total in report["totals"].items():
        assert sum(cycles for cycles, _ in report["simulated"]["mid"][name].values()) == total["cycles"]
        assert f"{name}: {total['cycles']:,} simulated cycles" in tilewright(*command).stdout


def test_two_fusions_that_end_in_one_name_have_keys_of_their_own(tmp_path):
    g = tw.Graph()
    with g.named("block"):
        x, y = g.input("x", (64, 64), "f16"), g.input("y", (8,), "f16")
        g.output(g.map("sub", g.map("mul", x, x), x))
        g.output(g.map("max", g.map("add", y, y), y))
    first = tw.compile(g, tiles=8)
    first.save_plan(plan := tmp_path / "plan.toml")
    assert '[elementwise."block:sub"]' in plan.read_text()
    assert "[elementwise.block]" in plan.read_text()
    assert tw.compile(g, tiles=8, plan=plan).cycles == first.cycles
