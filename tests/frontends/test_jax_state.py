"""JAX functions whose arguments stay on the chip, and loops within loops."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_close, normal

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.graph import ops

CACHE = np.zeros((3, 2, 16, 4), np.float32)  # layers, heads, positions, width

WRITES = {
    "a row": lambda cache, x, at: cache.at[at].set(x[0, 0]),
    "a position": lambda cache, x, at: cache.at[:, :, at].set(x),
    "a position of a layer": lambda cache, x, at: cache.at[1, :, at].set(x),
    "a constant position": lambda cache, x, at: cache.at[2, :, 5].set(x),
    "a slice": lambda cache, x, at: lax.dynamic_update_slice(cache, x[None, :, None], (1, 0, at, 0)),
    "a longer slice": lambda cache, x, at: lax.dynamic_update_slice(
        cache, x[None, None], (at, 1, 13 + at, 0)
    ),
}


def step(weights, memory, x):
    cache = memory["cache"].at[memory["length"]].set(jnp.tanh(x @ weights))
    return {"mean": cache.sum(0) / (memory["length"] + 1)}, {"cache": cache, "length": memory["length"] + 1}


def kinds_in(block):
    return [node.op.kind for node in block.walk() if not isinstance(node.op, ops.Reindex)]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_setting_part_of_a_state_is_one_write_at_a_position(write):
    examples = normal(*CACHE.shape), normal(2, 4), np.int32(0)
    graph = import_model(lambda cache, x, at: (x, write(cache, x, at)), examples, state=[0]).graph
    assert kinds_in(graph).count("update") == 1
    assert "gather" not in kinds_in(graph)
    for at in np.int32([0, 2, -1, 3, 16, -17]):
        wanted = write(jnp.asarray(examples[0]), examples[1], at)
        np.testing.assert_array_equal(graph.evaluate(examples[1], at, examples[0])[1], wanted)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda s, x: x, {}, r"must return a tuple: \(outputs, the next s\)"),
        (lambda s, x: (x, {"s": s}), {}, "the state s is nested as"),
        (lambda s, x: (x, s[:1]), {}, r"the state s is float32\[4\], but the function returns float32\[1\]"),
        (lambda s, x: (x, s > 0), {}, r"returns bool\[4\]"),
        (lambda s, x: (x, s), {"state": [2]}, "state lists positions among 2 arguments"),
        (lambda s, x: (x, s), {"state": 0}, r"as in state=\(0,\)"),
        (lambda s, x: (x, s), {"weights": [0]}, "both weights and state"),
        (tw.Graph(), {}, "state is only for a JAX function"),
    ],
)
def test_a_mistake_in_declaring_state_is_named(function, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.compile(function, (normal(4), normal(4)), **{"state": [0]} | options)


def test_a_scan_over_a_scan_reaches_the_graph_as_a_loop_in_a_loop():
    def network(stack, x):
        def layers(x, _):
            return lax.scan(lambda x, weights: (jnp.tanh(x @ weights), None), x, stack)[0], None

        return lax.scan(layers, x, length=50)[0]

    graph = import_model(network, (normal(8, 4, 4), normal(2, 4)), weights=[0]).graph
    assert [node.op.count for node in graph.walk() if isinstance(node.op, ops.Repeat)] == [50, 8]
    assert kinds_in(graph).count("matmul") == 1


@pytest.mark.parametrize(("first", "limit", "stride"), [(0, 5, 1), (3, 11, 4), (-4, 4, 4), (7, 2, 1)])
def test_a_counted_loop_runs_as_often_as_in_jax(first, limit, stride):
    def function(x):
        return lax.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + stride, s[1] + 2, s[2] * 2 + s[0]), (first, 1, x)
        )

    graph = import_model(function, (x := normal(3),)).graph
    for got, wanted in zip(graph.evaluate(x), function(x), strict=True):
        assert_close(got, wanted)
