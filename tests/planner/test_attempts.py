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


@pytest.mark.parametrize("missing", [10_000, 60_000])
def test_the_next_search_gives_up_what_the_placer_found_missing(monkeypatch, missing):
    plans, build = [], pipeline.build

    def short_at_first(module, options, passes, plan):
        plans.append(plan)
        if len(plans) == 1:
            raise tw.DoesNotFitError("", {"cause": "size", "needed": 500_000 + missing, "available": 500_000})
        return build(module, options, passes, plan)

    monkeypatch.setattr(pipeline, "build", short_at_first)
    tw.compile("gemm", dims={"m": 1024, "k": 512, "n": 512}, tiles=8, effort=0)
    first, second = (plan.outcome.memory for plan in plans)
    assert second <= first - missing


def test_more_products_than_a_tile_has_code_for_are_refused_without_a_search(monkeypatch):
    monkeypatch.delattr(pipeline, "make_plan")
    g, rng = tw.Graph(), np.random.default_rng(0)
    x, widths = g.input("x", (2, 4)), [4, *rng.integers(2, 40, 1100).tolist()]
    for shape in pairwise(widths):
        x = g.matmul(x, g.constant(rng.standard_normal(shape)))
    g.output(x)
    with pytest.raises(tw.DoesNotFitError, match="The cause is code") as caught:
        tw.compile(g, tiles=4)
    assert caught.value.report["needed"] > caught.value.report["available"]
