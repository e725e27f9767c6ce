import numpy as np
import pytest
from random_graphs import RandomGraph
from support import run_and_compare


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_matches_its_reference(seed, precision):
    model = RandomGraph(seed)
    tiles = int(
        np.random.default_rng([seed, len(precision), ord(precision[1])]).choice(
            [1, 2, 3, 5, 7, 16, 23, 47, 64]
        )
    )
    run_and_compare(model.g, model.inputs, precision, tiles, effort=seed % 2)
