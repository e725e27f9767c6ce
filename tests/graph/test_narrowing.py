"""No constant vanishes or is clipped unseen in F16, and no rewrite loses what the model's order kept."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import normal, prepared
from torch.nn import functional as f

import tilewright as tw
from tilewright.graph import ops
from tilewright.graph.builder import finish
from tilewright.numerics import DType, fits_f16

pytestmark = pytest.mark.filterwarnings("error::tilewright.SaturationWarning")

T = torch.tensor


def on_chip(function, *inputs, precision="f16"):
    return tw.compile(function, inputs, precision, tiles=2, effort=0)(*inputs)


@pytest.mark.parametrize(
    ("values", "each", "together"),
    [
        ([0, np.inf, np.nan, 65519, 2**-14, 2**-24], True, True),
        ([0, 0], True, True),
        ([65520], False, False),
        ([1, -1e9], False, False),
        ([1e-5], False, False),
        ([1e-7, 1e-9, 0], False, False),
        ([1, 1e-5], True, True),
        ([1, 1e-7], False, True),
    ],
)
def test_the_rule_watches_both_ends(values, each, together):
    assert (fits_f16(np.float32(values)), fits_f16(np.float32(values), each=False)) == (each, together)


W, LARGE = torch.full((4, 2), 0.01), torch.full((1, 4), 1e4)
UNEVEN = T([[1.0], [1e-3]])

KEPT = {
    "a small scale after a product": (lambda x: (x @ W) * 1e-6, LARGE),
    "a large divisor after a product": (lambda x: (x @ W + 1) / 1e6, LARGE),
    "one small column": (lambda x: (x @ W) * T([1, 1e-6]), LARGE),
    "a scale that harms the small weights": (lambda x: (x @ UNEVEN) * 1e-4, T([[0, 1e4]])),
    "an epsilon after a bias": (lambda x: (x @ W + 1 + 1e-12).log(), T([[-100.0, 0, 0, 0]])),
    "an epsilon in a vector": (lambda x: (x + T([1e-12, 1])).log(), T([0.0, 1])),
    "a small scale on scores": (lambda x: (x[:2] @ x[2:].T) * 1e-4 + 0, T([[1e-3], [2e-3], [6e4], [3e4]])),
    "a large scale and back": (lambda x: x * 1e6 / 3e5, T([1.0, 100])),
    "a large bound": (lambda x: x.clamp(-1e9, 1e9), T([1.0, -6e4])),
    "a large fill": (lambda x: f.pad(x, (1, 0), value=-1e6) / 1e3, T([1.0, 2])),
    "a small fill": (lambda x: f.pad(x, (1, 0), value=1e-10).log(), T([1.0, 2])),
    "a tie after a product": (lambda x: (x @ torch.ones(1, 1) / 7).floor(), 7 * torch.arange(40.0)[:, None]),
    "rounding past 2048": (lambda x: ((x * 1000).round() + 20001) - 20000, T([0.012, 0.007])),
}


@pytest.mark.parametrize("name", KEPT)
def test_constants_at_the_ends_of_f16_keep_their_effect(name):
    function, x = KEPT[name]
    torch.testing.assert_close(on_chip(function, x), function(x), rtol=2e-3, atol=0)


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize("function", [lambda x: x * 1e-7 * x, lambda x: x / 1e7, lambda x: x * 1e-5])
def test_a_scalar_beside_a_half_tensor_stays_in_f32(function, precision):
    x = torch.full((4,), 60000).half()
    torch.testing.assert_close(on_chip(function, x, precision=precision), function(x))


def test_each_layer_of_a_loop_keeps_its_own_small_scale():
    g, scales = tw.Graph(), np.float32([1e-7, 1e7, 0.5])
    (y,) = g.repeat(3, lambda _, x, s: g.map("mul", x, s), [g.input("x", (2,))], [g.constant(scales)])
    g.output(y)
    x = np.float32([6e4, 1e4])
    np.testing.assert_allclose(tw.compile(g, precision="f16", tiles=2, effort=0)(x), x / 2, rtol=2e-3)


def test_an_input_may_be_used_inside_nested_loops():
    g = tw.Graph()
    x = g.input("x", (2,))

    def inner(_, y):
        return g.map("add", y, g.map("mul", x, 1e-7))

    g.output(g.repeat(2, lambda _, y: g.repeat(3, inner, [y]), [g.constant(np.zeros(2))])[0])
    large = np.float32([6e4, 1e4])
    np.testing.assert_allclose(
        tw.compile(g, precision="f16", tiles=2, effort=0)(large), 6e-7 * large, rtol=3e-3
    )


def test_quantising_with_a_distant_zero_point_is_exact():
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    constants = {"scale": np.array(0.001, np.float32), "zero": np.array(-20000, np.int16)}
    initializers = [numpy_helper.from_array(data, name) for name, data in constants.items()]
    graph = helper.make_graph(nodes, "quantise", [x], [y], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    values = np.float32([-0.012, -0.007, 0.007])
    np.testing.assert_allclose(on_chip(model, values), values, rtol=1e-3)


@pytest.mark.parametrize("weights", [np.full((4, 2), 1e-8), np.full((4, 2), [1, 1e-8])])
def test_weights_that_vanish_are_named(weights):
    g = tw.Graph()
    g.output(g.matmul(g.input("x", (1, 4)), g.constant(weights, "tiny")))
    with pytest.warns(tw.SaturationWarning, match="the constant tiny in matmul1 .* too small for f16"):
        prepared(finish(g)[0], "f16")
    assert prepared(finish(g)[0], "model").nodes


def test_products_of_very_different_sizes_keep_their_own_fp8_scales():
    g, x = tw.Graph(), normal(4, 32)
    given = g.input("x", x.shape)
    for seed, scale in enumerate([1, 1e-4]):
        g.output(g.matmul(given, g.constant(normal(32, 8, seed=seed, scale=scale))))
    got, wanted = tw.compile(g, precision="fp8", tiles=2, effort=0)(x)[1], g.evaluate(x)[1]
    assert np.linalg.norm(got - wanted) < 0.06 * np.linalg.norm(wanted)


def scores(x):
    return x @ x.T


ROWS = T([[1.0, 0], [0.5, 2]])

NOT_MASKS = {
    "a large factor": (lambda x: x * 1e5 + T([10.0, 0]), T([0, 1e-4])),
    "a large offset": (lambda x: x + 1e5, T([1.0, 2])),
    "two large biases": (lambda x: scores(x) + T([-1e5, -2e5]), ROWS),
    "a fill that swallows no score": (lambda x: scores(x) + T([[-1e5], [0]]), ROWS),
    "two masks on one row": (lambda x: scores(x) + T([0, -1e9]) + T([[-1e9], [0]]), ROWS),
    "a mask that is scaled down": (lambda x: (scores(x) + T([0, -1e9])) * 1e-5, ROWS),
    "a mask on the largest numbers": (lambda x: x + T([0, -1e9]), T([-6e4, 6e4])),
    "a row that is all masked": (lambda x: x - 1e30, T([0.0, 100])),
}


@pytest.mark.parametrize("name", NOT_MASKS)
def test_only_a_plain_attention_mask_is_clipped(name):
    logits, x = NOT_MASKS[name]
    torch.testing.assert_close(
        on_chip(lambda x: logits(x).softmax(-1), x), logits(x).softmax(-1), rtol=0, atol=2e-3
    )


@pytest.mark.parametrize("way", ["switched", "selected"])
def test_attention_with_a_plain_mask_stays_in_f16(way):
    g = tw.Graph()
    x, keep = g.input("x", (4, 4)), g.input("keep", (4,), "bool")
    if way == "switched":
        masked = g.map("add", g.matmul(x, x), g.map("mul", g.map("sub", 1, g.cast(keep, "f32")), -3.4e38))
    else:
        masked = g.map("select", keep, g.matmul(x, x), -1e9)
    g.output(g.softmax(masked))
    nodes = prepared(finish(g)[0], "f16").nodes
    assert isinstance(nodes[-1].op, ops.Softmax)
    assert all(node.results[0].dtype is not DType.F32 for node in nodes)


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize(
    ("mask", "scale"),
    [
        (T([[True, False], [False, False]]), 1e-5),
        (T([[-torch.inf, torch.finfo().min], [-torch.inf] * 2]), 1.0),
    ],
)
def test_attention_hides_keys_at_any_scale_and_in_any_row(mask, scale, precision):
    def attend(x, mask):
        return f.scaled_dot_product_attention(x, x, x, mask, scale=scale)

    x = ROWS[None, None]
    torch.testing.assert_close(on_chip(attend, x, mask, precision=precision), attend(x, mask))
