"""A loop within a loop is stored once, and its addresses advance with each level."""

import copy

import numpy as np
import pytest
from support import assert_close, kernels_of, loop_counts, normal, run_and_compare

import tilewright as tw
from tilewright.program import Loop, Superstep
from tilewright.program.checker import check
from tilewright.program.regions import Numbering
from tilewright.reports.barriers import simulated_barriers


def scan_over_layers(steps, layers, width=32):
    g = tw.Graph()
    growth = 4.0 ** np.arange(layers, dtype=np.float32).reshape(-1, 1, 1) ** 0.5
    weights = g.constant(normal(layers, width, width, scale=0.1) / growth, "w")

    def step(_, hidden, x):
        def layer(_, hidden, w):
            return g.map("tanh", g.map("add", g.matmul(hidden, w), x))

        (hidden,) = g.repeat(layers, layer, [hidden], [weights])
        return hidden, hidden

    g.output(g.repeat(steps, step, [g.input("h", (4, width))], [g.input("xs", (steps, 4, width))])[1])
    return g, [normal(4, width), normal(steps, 4, width)]


def blocks_of_layers(blocks=3, layers=4, width=24):
    """Weights that both loops slice, and a result that both stack."""
    g = tw.Graph()

    def layer(_, x, w):
        x = g.map("tanh", g.matmul(x, w))
        return x, x

    weights = g.constant(normal(blocks, layers, width, width, scale=0.3), "w")
    _, stacked = g.repeat(
        blocks, lambda _, x, w: g.repeat(layers, layer, [x], [w]), [g.input("x", (5, width))], [weights]
    )
    g.output(stacked)
    return g, [normal(5, width)]


def test_points_number_events_and_the_ends_of_loops():
    two, one = Superstep((None, None)), Superstep((None,))
    numbering = Numbering((two, Loop(50, (Loop(8, (one,)),)), one))
    assert [(x.points, x.counts) for x in numbering.sites] == [
        (range(1, 3), ()),
        (range(5, 6), (50, 8)),
        (range(8, 9), ()),
    ]
    assert [(x.opening, x.closing) for x in numbering.loops_around(5)] == [(3, 7), (4, 6)]
    assert [iteration for site, iteration in numbering.runs() if site.number == 1] == list(np.ndindex(50, 8))


def test_a_scan_of_50_steps_over_8_layers_stores_one_layer(tmp_path):
    graph, inputs = scan_over_layers(50, 8)
    program = run_and_compare(graph, inputs, tiles=4)
    assert loop_counts(program) == [50, 8]
    assert kernels_of(program).count("matmul_f32") == 1
    program.save(tmp_path / "scan.twp")
    loaded = tw.load(tmp_path / "scan.twp")
    np.testing.assert_array_equal(loaded(*inputs), program(*inputs))
    assert sum(record.total.cycles for record in simulated_barriers(loaded._executable)) == program.cycles


@pytest.mark.parametrize("make", [lambda: scan_over_layers(3, 9), blocks_of_layers])
@pytest.mark.parametrize("calibrated", [False, True])
def test_fp8_scales_follow_the_innermost_loop(make, calibrated):
    graph, inputs = make()
    program = run_and_compare(
        graph, inputs, "fp8", tiles=4, calibration=[tuple(inputs)] if calibrated else None
    )
    errors = [row["own_error"] for row in program.report("accuracy", *inputs)["values"]]
    assert len(errors) > 12
    assert max(errors) < 0.1


def test_weights_that_two_loops_slice_are_stored_once():
    graph, inputs = blocks_of_layers()
    program = tw.compile(graph, tiles=3)
    assert_close(program(*inputs), graph.evaluate(*inputs)[0])
    assert loop_counts(program) == [3, 4]
    assert len(program._executable.image) < 2 * 3 * 4 * 24 * 24 * 4


@pytest.mark.parametrize("level", [0, 1])
def test_the_checker_follows_each_level_to_its_last_iteration(level):
    program = copy.deepcopy(tw.compile(blocks_of_layers(4, 4)[0], tiles=1)._executable)
    check(program)
    batch = next(x for _, step in program.supersteps() for x in step.batches if x.kernel.name == "matmul_f32")
    batch.strides[..., level] += 32 * (batch.strides[..., level] > 0)
    batch.calls["stride_bits"][:, :3] = np.bitwise_or.reduce(batch.strides, axis=2)
    with pytest.raises(tw.CheckError, match=r"no live buffer|one buffer into another"):
        check(program)


def test_loops_that_would_run_for_ever_are_refused_at_once():
    g = tw.Graph()
    with pytest.raises(tw.UnsupportedError, match="times in all"):
        g.repeat(2**16, lambda _, x: g.repeat(2**16, lambda _, y: g.map("exp", y), [x]), [g.input("x", (4,))])
