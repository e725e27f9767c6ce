import numpy as np
import pytest
from random_graphs import RandomGraph
from support import assert_close

import tilewright as tw


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_matches_its_reference(seed, precision):
    check_random_graph(seed, precision, "published")


@pytest.mark.parametrize("seed", range(60, 80))
def test_so_it_does_with_the_kernels_in_assembly(seed):
    check_random_graph(seed, ("f16", "fp8")[seed % 2], "assembly")


def check_random_graph(seed, precision, kernels):
    model = RandomGraph(seed)
    tiles = int(
        np.random.default_rng([seed, len(precision), ord(precision[1])]).choice(
            [1, 2, 3, 5, 7, 16, 23, 47, 64]
        )
    )
    program = tw.compile(model.g, precision=precision, tiles=tiles, effort=seed % 2, kernels=kernels)
    for got, wanted in zip(program.run(*model.inputs).outputs, model.g.evaluate(*model.inputs), strict=True):
        if wanted.dtype.kind == "f":
            assert_close(got, wanted, precision)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
