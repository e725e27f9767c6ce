"""What the search finds by itself: fusions, shared copies and rounds; and how well it estimates."""

import itertools

import numpy as np
import pytest
from support import kernels_of, loop_counts, normal, run_and_compare

import tilewright as tw
from tilewright.workloads import WORKLOADS


def gated():
    g = tw.Graph()
    x, y = g.input("x", (40, 24)), g.input("y", (40, 24))
    with g.named("gate"):
        g.output(g.map("sub", g.map("mul", g.map("mul", x, g.map("sigmoid", x)), y), 0.5))
    return g, [normal(40, 24), normal(40, 24, seed=1)]


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_chain_of_elementwise_kernels_saves_200_cycles_a_call_and_changes_no_bit(tmp_path, precision):
    (g, inputs), plan = gated(), tmp_path / "plan.toml"
    plan.write_text("[elementwise.gate]\nfused = false")
    together, apart = (run_and_compare(g, inputs, precision, plan=x) for x in (None, plan))
    assert (len(kernels_of(together)), len(kernels_of(apart))) == (1, 4)
    assert apart.cycles - together.cycles == 600
    together.save(tmp_path / "fused.twp")
    np.testing.assert_array_equal(tw.load(tmp_path / "fused.twp")(*inputs), apart(*inputs))


def test_an_addition_runs_inside_the_norm_that_follows_it(tmp_path):
    g = tw.Graph()
    with g.named("both"):
        g.output(g.norm(g.map("add", g.input("x", (8, 96)), g.input("y", (8, 96)))))
    assert kernels_of(run_and_compare(g, [normal(8, 96), normal(8, 96, seed=1)], "f16")) == ["add_layer_norm"]


def test_two_products_share_one_converted_copy():
    g = tw.Graph()
    x = g.norm(g.input("x", (64, 128)))
    for name in "ab":
        g.output(g.matmul(x, g.input(name, (128, 128))))
    inputs = [normal(64, 128), normal(128, 128), normal(128, 128, seed=1)]
    kernels = kernels_of(run_and_compare(g, inputs, "fp8", tiles=16))
    assert (kernels.count("matmul_fp8"), sum(name.startswith("cast_fp8") for name in kernels)) == (2, 3)


@pytest.mark.parametrize("rounds", [2, 4, 6])
def test_attention_in_rounds_of_heads_or_of_padded_rows(tmp_path, rounds):
    (tmp_path / "plan.toml").write_text(f'[matmul."layers.*.qk"]\nrounds = {rounds}')
    graph = WORKLOADS["siglip-so400m"].graph(
        {"layers": 1, "tokens": 31, "width": 32, "heads": 2, "hidden": 8}
    )
    program = run_and_compare(graph, [normal(1, 31, 588)], "f16", plan=tmp_path / "plan.toml")
    assert rounds in loop_counts(program)


def test_many_rounds_within_a_loop_are_a_loop_in_a_loop(tmp_path):
    (tmp_path / "plan.toml").write_text('[matmul."layers.*.qk"]\nrounds = 10')
    graph = WORKLOADS["siglip-so400m"].graph(
        {"layers": 3, "tokens": 30, "width": 32, "heads": 2, "hidden": 8}
    )
    program = run_and_compare(graph, [normal(1, 30, 588)], "f16", plan=tmp_path / "plan.toml", effort=0)
    assert (3, 10) in [site.counts for site, _ in program._executable.supersteps()]


def test_scores_that_cannot_exist_whole_are_made_in_rounds():
    graph = WORKLOADS["siglip-so400m"].graph(
        {"layers": 1, "tokens": 800, "width": 64, "heads": 4, "hidden": 64}
    )
    program = run_and_compare(graph, [normal(1, 800, 588)], "f16", tiles=8)
    assert 8 * 624 * 1024 < 4 * 800 * 800 * 2
    assert "rounds" in program._provenance.plan


def test_more_effort_finds_no_worse_an_estimate_and_the_least_is_still_right():
    graph = WORKLOADS["siglip-so400m"].graph(
        {"layers": 2, "tokens": 50, "width": 96, "heads": 3, "hidden": 200}
    )
    hasty, careful = (run_and_compare(graph, [normal(1, 50, 588)], "fp8", 32, effort=x) for x in (0, 1))
    assert careful.report("summary")["estimated_cycles"] <= hasty.report("summary")["estimated_cycles"]


def test_estimates_follow_the_simulated_cycles_over_varied_plans(tmp_path):
    dims = {"layers": 4, "tokens": 150, "width": 192, "heads": 3, "hidden": 768}
    apart = '[bias_gelu."layers.*.gelu"]\nfused = false\n[gelu_tanh."layers.*.gelu"]\n'
    plans = [apart + 'owners = "operand"', apart + 'owners = "spread"', '[matmul."layers.*.qk"]\nrounds = 3']
    plans += [
        f'[matmul."layers.*.up"]\nblock = {x}' for x in ([150, 32, 96], [10, 192, 192], [150, 192, 768])
    ]
    found = []
    for text, (precision, tiles) in itertools.product(plans, [("f16", 64), ("fp8", 96)]):
        (tmp_path / "plan.toml").write_text(text)
        program = tw.compile(
            "siglip-so400m", None, precision, tiles=tiles, plan=tmp_path / "plan.toml", dims=dims, effort=0
        )
        found.append((program.report("summary")["estimated_cycles"], program.cycles))
    errors = [abs(estimated / cycles - 1) for estimated, cycles in found]
    assert np.median(errors) <= 0.05
    assert max(errors) <= 0.10
    for (estimated, cycles), (other_estimated, other) in itertools.permutations(found, 2):
        assert cycles <= 1.05 * other or estimated > other_estimated
