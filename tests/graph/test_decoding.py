"""The rewrites that shorten a step of decoding, and the near misses that they must leave alone."""

import numpy as np
import pytest
from support import assert_close, kernels_of, normal, prepared, run_and_compare
from tiny_decoders import POPLAR_ATTENTION, attention_step

import tilewright as tw
from tilewright.api import compile_models, options_of
from tilewright.frontends import import_model
from tilewright.graph import ops
from tilewright.graph.builder import finish


def kinds_of(g):
    return [node.op.kind for node in prepared(finish(g)[0], "model").walk()]


def rotary(halves, table_shape=(3, 8)):
    g = tw.Graph()
    x, y, table = g.input("x", (2, 3, 8)), g.input("y", (2, 3, 8)), g.input("sin", table_shape)
    first, second = halves(g, x, y)
    turned = g.reshape(g.concat([g.map("neg", second), first], len(first.shape) - 1), x.shape)
    g.output(g.map("mul", turned, table))
    return g, [normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(*table_shape)]


@pytest.mark.parametrize("table_shape", [(3, 8), (2, 3, 8), (3, 1), (2, 1, 8)])
def test_a_half_turn_becomes_a_view_and_is_exact(table_shape):
    g, inputs = rotary(lambda g, x, _: (g.slice(x, 2, 0, 4), g.slice(x, 2, 4, 8)), table_shape)
    assert not {"neg", "concat"} & set(kinds_of(g))
    assert np.array_equal(tw.compile(g, tiles=4).run(*inputs).outputs[0], g.evaluate(*inputs)[0])


@pytest.mark.parametrize(
    "halves",
    [
        lambda g, x, y: (g.slice(x, 2, 0, 4), g.slice(y, 2, 4, 8)),
        lambda g, x, _: (g.slice(x, 2, 0, 3), g.slice(x, 2, 3, 8)),
        lambda g, x, _: (g.slice(x, 2, 0, 4), g.slice(x, 2, 0, 8, 2)),
    ],
    ids=["two values", "unequal parts", "unlike steps"],
)
def test_other_concatenations_stay(halves):
    g, inputs = rotary(halves)
    assert "concat" in kinds_of(g)
    run_and_compare(g, inputs, tiles=4)


@pytest.mark.parametrize(("offsets", "windows"), [([1, 2, 3], 1), ([0, 1, 3], 3), ([2, 1, 0], 3)])
def test_only_consecutive_positions_become_one_window(offsets, windows):
    g = tw.Graph()
    positions = g.map("add", g.input("start", (), "i32"), g.constant(np.int32(offsets)))
    g.output(g.update(g.input("table", (9, 8)), positions, g.input("rows", (3, 8))))
    (update,) = (node for node in prepared(finish(g)[0], "model").nodes if isinstance(node.op, ops.Update))
    assert update.operands[1].size == windows
    run_and_compare(g, [np.int32(4), normal(9, 8), normal(3, 8)], tiles=4)


@pytest.mark.parametrize(("keys_shape", "products"), [((2, 1, 16, 24), 2), ((1, 3, 16, 24), 6)])
def test_queries_that_share_keys_are_rows_of_one_product(keys_shape, products):
    g = tw.Graph()
    keys = g.reshape(g.broadcast(g.input("k", keys_shape), (2, 3, 16, 24)), (6, 16, 24))
    g.output(g.matmul(g.input("q", (6, 5, 16)), keys))
    program = run_and_compare(g, [normal(*keys_shape), normal(6, 5, 16)], "f16")
    (product,) = (node for node in program._compiled.graph.nodes if isinstance(node.op, ops.MatMul))
    assert product.operands[1].shape == (products, 16, 24)


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize("scale", [1, 0.125, -2])
def test_tiles_share_the_rows_of_a_long_softmax(precision, scale):
    g, x = tw.Graph(), normal(2, 4100, scale=3).astype(np.float16).astype(np.float32)
    x[1, 100:] = -60000 * np.sign(scale)
    g.output(g.softmax(g.input("x", x.shape), scale=scale))
    program = tw.compile(g, precision=precision, tiles=32)
    assert not any("softmax" in name for name in kernels_of(program))
    np.testing.assert_allclose(program(x), g.evaluate(x)[0], rtol=4e-3, atol=2e-7)


def test_a_small_operand_that_no_iteration_changes_is_moved_before_the_loop():
    g = tw.Graph()
    angles = g.map("cos", g.input("angles", (64,)))

    def layer(_, x, w):
        return g.map("mul", g.matmul(x, w), angles)

    g.output(g.repeat(3, layer, [g.input("x", (8, 64))], [g.constant(normal(3, 64, 64, scale=0.2))])[0])
    plan = run_and_compare(g, [normal(64), normal(8, 64)], "f16")._compiled.plan
    spreading = [runs for step, runs in plan.runs() if getattr(step, "view", None) and step.view.repeats]
    assert set(spreading) == {1}


@pytest.mark.parametrize(("batch", "length", "heads", "width"), [(1, 256, 2, 32), (2, 112, 3, 16)])
def test_attention_multiplies_a_cache_where_it_lies(batch, length, heads, width, tmp_path):
    g = attention_step(batch, length, heads, width)
    program = tw.compile(g, tiles=24)
    moved = [step.source.storage for step in program._compiled.plan.walk() if hasattr(step, "source")]
    assert not any(tensor.mutable for tensor in moved)

    keys, values = np.zeros((2, batch, heads, length, width))
    for seed, position in enumerate([0, 17, length - 1]):
        q, k, v = (normal(batch, heads, 1, width, seed=3 * seed + i).astype(np.float16) for i in range(3))
        keys[:, :, position], values[:, :, position] = k[:, :, 0], 40 * v[:, :, 0]
        shares = np.exp(q @ keys.swapaxes(2, 3) / width**0.5)
        wanted = shares / shares.sum(-1, keepdims=True) @ values
        assert_close(program(q, k, 40 * v, np.int32(position)), wanted, "f16")

    program.save_plan(tmp_path / "plan.toml")
    assert tw.compile(g, tiles=24, plan=tmp_path / "plan.toml").cycles == program.cycles


def test_a_step_of_attention_takes_under_six_tenths_of_poplars_cycles():
    assert tw.compile(attention_step(1, 1024), target="bow").cycles <= 0.6 * POPLAR_ATTENTION[1, 1024]


@pytest.mark.parametrize("fill", [0, 0.3, -1000, -np.inf])
def test_padding_around_state_in_fp8_is_not_rounded(fill):
    g = tw.Graph()
    cache = g.state("cache", np.ones(8, np.float32))
    g.update_state(cache, g.input("x", (8,)))
    g.output(g.pad(cache, [(0, 2)], fill))
    options = options_of(precision="model", target="c600", tiles=4, effort=0, fp8_state=("cache",))
    program = compile_models({"main": import_model(g)}, options)
    np.testing.assert_array_equal(program(normal(8)), np.float32([1] * 8 + [fill] * 2))
