"""Models that do not fit: what is refused without a search, and what the search learns from the placer."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

import tilewright as tw
from tilewright import pipeline


def test_weights_that_cannot_fit_are_refused_before_they_are_drawn():
    tracemalloc.start()
    with pytest.raises(tw.DoesNotFitError, match="its weights take 1,073,741,824 bytes"):
        tw.compile("gemm", dims={"m": 1, "k": 2**15, "n": 2**14})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**24


def test_more_products_than_a_tile_has_code_for_are_refused_without_a_search(monkeypatch):
    monkeypatch.delattr(pipeline, "make_plan")
    g, rng = tw.Graph(), np.random.default_rng(0)
    x, widths = g.input("x", (2, 4)), [4, *rng.integers(2, 40, 1200).tolist()]
    for shape in pairwise(widths):
        x = g.matmul(x, g.constant(rng.standard_normal(shape)))
    g.output(x)
    with pytest.raises(tw.DoesNotFitError, match="The cause is code") as caught:
        tw.compile(g, tiles=4)
    assert caught.value.report["needed"] > caught.value.report["available"]
