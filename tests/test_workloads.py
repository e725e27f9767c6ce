"""The built-in models at full size. Cycle counts are exact, so these hold them to the published records."""

import numpy as np
import pytest
from support import normal

import tilewright as tw
from tilewright.reports.agreement import agreement
from tilewright.workloads import WORKLOADS
from tilewright.workloads.normals import fill_normal


def test_siglip_fits_and_is_right_for_two_inputs_on_one_loaded_chip():
    graph = WORKLOADS["siglip-so400m"].graph({})
    program = tw.compile(graph, precision="fp8")
    assert program.cycles <= 7_800_000
    assert program.report("summary")["evidence"]["measured"] >= 0.85
    for seed in (1, 2):
        patches = normal(1, 729, 588, seed=seed)
        assert agreement(program(patches), graph.evaluate(patches)[0]).cosine >= 0.99


def test_the_mlp_beats_its_record_without_a_replicated_input():
    assert tw.compile("siglip-mlp").cycles <= 150_000


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_small_batched_siglip_matches_its_reference_closely(precision):
    graph = WORKLOADS["siglip-so400m"].graph(
        {"batch": 3, "layers": 2, "tokens": 29, "width": 36, "heads": 3, "hidden": 53}
    )
    patches = normal(3, 29, 588)
    got = tw.compile(graph, precision=precision, tiles=23)(patches)
    assert agreement(got, graph.evaluate(patches)[0]).cosine > 0.99999


@pytest.mark.parametrize("size", [1, 2, 33, 2_000_001])
def test_weights_are_the_numbers_that_numpy_draws(size):
    drawn = np.empty(size, np.float32)
    fill_normal(drawn, [7, size], 0.3)
    wanted = np.random.default_rng([7, size]).standard_normal(size, np.float32) * np.float32(0.3)
    np.testing.assert_array_equal(drawn, wanted)
