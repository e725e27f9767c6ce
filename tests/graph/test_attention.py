"""The rewrites of attention keep its meaning, and are made only where they are exact."""

import numpy as np
import pytest
from support import normal, prepared

import tilewright as tw
from tilewright.graph import composites, ops
from tilewright.graph.builder import finish
from tilewright.graph.passes.attention import scale_queries
from tilewright.workloads.models import siglip

X, MEMORY = normal(3, 8), normal(5, 8)


def linear(g, x, seed, bias=None):
    product = g.matmul(x, g.constant(normal(8, 8, seed=seed, scale=0.4)))
    return g.map("add", product, g.constant(normal(8, seed=seed) if bias is None else bias))


def cross_attention(mask=None, key_bias=None, value_bias=None, returns_keys=False):
    g = tw.Graph()
    x, memory = g.input("x", X.shape), g.input("memory", MEMORY.shape)
    parts = linear(g, x, 0), linear(g, memory, 1, key_bias), linear(g, memory, 2, value_bias)
    q, k, v = (g.transpose(g.reshape(part, (-1, 2, 4)), (1, 0, 2)) for part in parts)
    attended = composites.attention(g, q, k, v, None if mask is None else g.constant(mask))
    g.output(linear(g, g.reshape(g.transpose(attended, (1, 0, 2)), X.shape), 3))
    if returns_keys:
        g.output(k)
    return g


def checked(g, block, *inputs):
    block.verify()
    for got, wanted in zip(block.evaluate(*inputs), g.evaluate(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
    return block


def biases_of_memory(block):
    return [x for x in block.nodes if x.op == ops.Map("add") and x.results[0].shape == (5, 16)]


@pytest.mark.parametrize("stray", [0, np.nan, np.inf])
def test_keys_and_values_need_no_bias(stray):
    g, x = cross_attention(), X.copy()
    x[1, 2] = stray
    assert not biases_of_memory(checked(g, prepared(finish(g)[0], "model"), x, MEMORY))


@pytest.mark.parametrize(
    "options",
    [
        {"mask": np.tri(3, 5, -1, bool)},  # whose first row sees nothing, and so gets none of V's bias
        {"key_bias": normal(5, 8)},
        {"value_bias": normal(5, 8)},
        {"key_bias": np.full(8, np.inf)},
        {"returns_keys": True},
    ],
)
def test_a_bias_stays_where_it_would_not_cancel(options):
    g = cross_attention(**options)
    assert biases_of_memory(checked(g, prepared(finish(g)[0], "model"), X, MEMORY))


def softmax_scales(block):
    return [node.op.scale for node in block.walk() if isinstance(node.op, ops.Softmax)]


def test_a_scale_moves_into_the_queries_weights_in_a_loop():
    g = siglip(layers=2, tokens=5, width=12, heads=3, hidden=7)
    before = prepared(finish(g)[0], "model")
    after = checked(g, scale_queries(before), normal(1, 5, 588))
    assert (softmax_scales(before)[0], softmax_scales(after)[0]) == (0.5, 1)
    assert len(list(after.walk())) == len(list(before.walk()))


def test_a_scale_stays_if_the_queries_are_also_the_keys():
    g = tw.Graph()
    y = linear(g, g.input("x", X.shape), 0)
    heads = g.reshape(y, (1, 3, 8))
    g.output(g.softmax(g.matmul(heads, g.transpose(y, (1, 0))), scale=0.5))
    assert softmax_scales(checked(g, scale_queries(finish(g)[0]), X)) == [0.5]
