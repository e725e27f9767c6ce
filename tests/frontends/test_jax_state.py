"""JAX functions whose arguments stay on the chip, and loops within loops."""

import jax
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


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_state_outlasts_runs_until_it_is_reset(precision):
    weights, first = normal(4, 6), {"cache": np.zeros((5, 6), np.float32), "length": 0}
    program = tw.compile(step, (weights, first, normal(4)), precision, tiles=4, weights=[0], state=[1])
    for _ in range(2):
        memory = jax.tree.map(jnp.asarray, first)
        for seed in range(3):
            wanted, memory = step(weights, memory, x := normal(4, seed=seed))
            got = program(weights, x) if seed else program(x)
            assert_close(got["mean"], wanted["mean"], precision)
        program.reset()
    with pytest.raises(tw.InputError, match="memory is state, which stays on the chip"):
        program(weights, first, normal(4))


@pytest.mark.parametrize("pack", [lambda *states: states, lambda *states: (states,)])
def test_several_states_may_swap_and_hold_any_type(pack):
    def swap(a, count, b):
        return (a, count.astype(jnp.int32)), *pack(b, count + 100, a)

    program = tw.compile(swap, (np.float32([1]), np.uint8(100), np.float32([2])), tiles=2, state=[0, 1, 2])
    assert [(x.item(), count.item()) for x, count in (program() for _ in range(3))] == [
        (1, 100),
        (2, 200),
        (1, 44),
    ]


@pytest.mark.filterwarnings("ignore::tilewright.SaturationWarning")  # its hash wraps around on purpose
def test_a_key_for_random_numbers_may_be_state():
    def draw(key):
        return jax.random.key_data(key), jax.random.fold_in(key, 1)

    key = jax.random.key(7)
    program = tw.compile(draw, (key,), tiles=1, effort=0, state=[0])
    for _ in range(2):
        wanted, key = draw(key)
        np.testing.assert_array_equal(program(), wanted)


def test_a_write_costs_what_it_writes_and_warns_beyond_the_end():
    def append(cache, x, at):
        return x, cache.at[1, :, at].set(x)

    examples = normal(2, 16), np.int32(0)
    short, long = (
        tw.compile(append, (np.zeros((3, 2, length, 16), np.float32), *examples), tiles=16, state=[0])
        for length in (64, 2048)
    )
    assert long.cycles < 1.2 * short.cycles
    with pytest.warns(tw.SaturationWarning):
        short(examples[0], np.int32(64))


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

    stack, x = normal(8, 4, 4, scale=0.4), normal(2, 4)
    program = tw.compile(network, (stack, x), tiles=2, weights=[0])
    graph = program._compiled.graph
    assert [node.op.count for node in graph.walk() if isinstance(node.op, ops.Repeat)] == [50, 8]
    assert kinds_in(graph).count("matmul") == 1
    assert_close(program(x), network(stack, x))


@pytest.mark.parametrize("start", [lambda x: x, lambda x: 1.0], ids=["live", "constant"])
def test_nested_loops_of_four_billion_steps_are_refused(start):
    def function(x):
        def inner(_, y):
            return lax.fori_loop(0, 65_536, lambda _, z: jnp.sin(z), y)

        return x + lax.fori_loop(0, 65_536, inner, start(x))

    with pytest.raises(tw.UnsupportedError, match="loop"):
        tw.compile(function, (normal(4),), tiles=1)


@pytest.mark.parametrize(("first", "limit", "stride"), [(0, 5, 1), (3, 11, 4), (-4, 4, 4), (7, 2, 1)])
def test_a_counted_loop_runs_as_often_as_in_jax(first, limit, stride):
    def function(x):
        return lax.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + stride, s[1] + 2, s[2] * 2 + s[0]), (first, 1, x)
        )

    graph = import_model(function, (x := normal(3),)).graph
    for got, wanted in zip(graph.evaluate(x), function(x), strict=True):
        assert_close(got, wanted)
