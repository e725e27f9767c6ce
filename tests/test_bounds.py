"""What is far too large is refused before anything large is allocated."""

import tracemalloc

import numpy as np
import pytest
import torch

import tilewright as tw


def nested(depth, count):
    g = tw.Graph()

    def body(level):
        return lambda _, x: g.repeat(count, body(level - 1), [x]) if level else g.map("tanh", x)

    g.output(body(depth)(None, g.input("x", [4]))[0])
    return tw.compile(g)


def outer_product_of_constants():
    g = tw.Graph()
    g.matmul(g.constant(np.ones((40_000, 1))), g.constant(np.ones((1, 40_000))))


class Huge(torch.nn.Module):
    def forward(self, x):
        return x + torch.ones(2**17, 2**17).sum()


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: nested(1, 10**9), "runs more than 65,536 times"),
        (lambda: nested(41, 1), "nested more than 40 deep"),
        (lambda: nested(4, 1000), "more than 16,777,216 times in all"),
        (lambda: tw.Graph().input("x", [2] * 25), "25 axes"),
        (lambda: tw.Graph().input("x", [2**16, 2**16]), "at most 2,147,483,647 elements"),
        (outer_product_of_constants, "at most 536,870,912 elements"),
        (lambda: tw.compile("gemm", dims={"k": 40_000, "n": 40_000}), "its weights take 3,200,000,000 bytes"),
        (lambda: tw.compile("siglip-so400m", dims={"layers": 100}), "its weights take"),
        (lambda: tw.compile("siglip-so400m", dims={"layers": 100}, chips=8), "the layers' weights"),
        (lambda: tw.compile("siglip-so400m", dims={"batch": 10**6}), "the input patches"),
    ],
)
def test_a_bound_is_named(attempt, cause):
    tracemalloc.start()
    try:
        with pytest.raises((tw.UnsupportedError, tw.DoesNotFitError), match=cause):
            attempt()
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def test_pytorch_is_not_asked_to_compute_a_huge_constant():
    with pytest.raises(tw.DoesNotFitError, match=r"the constant at test_bounds\.py"):
        tw.compile(Huge(), (torch.ones(1),))


def test_a_graph_of_too_many_operations_is_refused_as_it_grows(monkeypatch):
    monkeypatch.setattr("tilewright.bounds.MOST_OPERATIONS", 2)
    g = tw.Graph()
    x = g.map("tanh", g.map("tanh", g.input("x", [4])))
    with pytest.raises(tw.UnsupportedError, match="over 2 operations"):
        g.map("tanh", x)
