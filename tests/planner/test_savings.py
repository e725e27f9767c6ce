"""Barriers, copies and fix-ups that a plan does without. Each program is also checked against NumPy."""

import numpy as np
import pytest
from support import normal, run_and_compare

import tilewright as tw
from tilewright.exchange.schedule import forwards
from tilewright.planner.supersteps import Join, SuperstepBuilder, Work
from tilewright.workloads import WORKLOADS


def phases(program):
    return [step.exchange for _, step in program._executable.supersteps() if step.exchange]


def test_which_exchange_a_move_joins():
    def numbers(join):
        builder = SuperstepBuilder()
        builder.add(Work.EXCHANGE, ["a"], ["b"])
        relay = builder.add(Work.EXCHANGE, ["b"], ["c"], join=join)
        kernel = builder.add(Work.COMPUTE, ["c"], ["d"])
        weights = builder.add(Work.EXCHANGE, ["w"], ["e"], join=join)
        return relay, kernel, weights, builder.add(Work.EXCHANGE, ["d"], ["f"], join=join)

    assert numbers(Join.USUAL) == (1, 2, 2, 2)
    assert numbers(Join.EARLY) == (1, 2, 1, 2)
    assert numbers(Join.FORWARDING) == (0, 1, 1, 1)


def test_a_relay_forwards_within_one_exchange_unless_the_scheduler_is_the_users(tmp_path):
    g, plan = tw.Graph(), tmp_path / "plan.toml"
    with g.named("product"):
        g.output(g.matmul(g.norm(g.input("x", (128, 1024))), g.constant(normal(1024, 1024, scale=1 / 32))))
    plan.write_text("[matmul.product]\nblock = [128, 1024, 16]\ntransposed = false")

    def one_by_one(arrays):
        return 200 + np.cumsum(arrays["words"] + 200) - arrays["words"]

    ours, users = (
        run_and_compare(g, [normal(128, 1024)], "f16", 64, plan=plan, exchange_scheduler=x)
        for x in (None, one_by_one)
    )
    target = ours._executable.target
    assert any(len(forwards(phase, target)[0]) for phase in phases(ours))
    assert not any(len(forwards(phase, target)[0]) for phase in phases(users))
    assert len(phases(ours)) < len(phases(users))


def test_the_few_words_that_stay_on_a_tile_are_echoed_and_not_copied():
    g = tw.Graph()
    x = g.softmax(g.input("x", (16, 16, 8)))
    g.output(g.norm(g.reshape(g.transpose(g.norm(g.reshape(x, (16, 128))), (0, 1)), (8, 256))))
    program = run_and_compare(g, [normal(16, 16, 8)], tiles=16)
    assert any((phase.dst_tile == phase.src_tile[phase.transfer]).any() for phase in phases(program))


def test_a_loop_computes_its_carried_value_straight_into_its_home():
    g = tw.Graph()
    g.output(g.repeat(5, lambda _, x: g.map("tanh", x), [g.input("x", (8, 64))])[0])
    program = run_and_compare(g, [normal(8, 64)])
    in_loop = [step for site, step in program._executable.supersteps() if site.counts]
    assert [batch.kernel.name for step in in_loop for batch in step.batches] == ["elementwise_tanh_f32"]


def test_a_home_that_is_still_needed_is_not_written_early():
    g = tw.Graph()
    x, y = g.input("x", (8, 64)), g.input("y", (8, 64))
    for result in g.repeat(4, lambda _, x, y: (g.map("tanh", y), g.map("sub", x, y)), [x, y]):
        g.output(result)
    run_and_compare(g, [normal(8, 64), normal(8, 64, seed=1)])


@pytest.mark.parametrize(
    ("text", "padded"),
    [("", 208), ("padded_rows = 224", 224), ("padded_rows = 207", 207), ("block = [52, 16, 207]", 0)],
)
def test_queries_are_padded_unless_a_choice_is_for_the_sizes_as_they_are(tmp_path, text, padded):
    (tmp_path / "plan.toml").write_text(f'[matmul."layers.*.qk"]\n{text}')
    graph = WORKLOADS["siglip-so400m"].graph(
        {"layers": 1, "tokens": 207, "width": 32, "heads": 2, "hidden": 8}
    )
    program = run_and_compare(graph, [normal(1, 207, 588)], "f16", 16, plan=tmp_path / "plan.toml", effort=0)
    assert (f"padded_rows = {padded}" in program._provenance.plan) == bool(padded)
    assert ("padded_rows" in program._provenance.plan) == bool(padded)
