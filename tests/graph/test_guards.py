"""Recognition follows from a formula's structure: it keeps every guard, and takes JAX's spellings."""

import jax
import numpy as np
import pytest
import torch
from jax import numpy as jnp
from support import normal, prepared
from torch.nn import functional as f

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.graph import ops
from tilewright.graph.passes.normal_form import NoNormalForm, X, apply, row_mean

NAN, INF = np.nan, np.inf
EDGES = np.float32([[1, 0, 2, 0], [0, 0, 0, 0], [NAN, 1, 2, 3], [INF, 1, -INF, 7], [7, 7, 1e-20, 40]])


def kinds(block):
    return [node.op.kind for node in block.walk() if not isinstance(node.op, ops.Reindex)]


def softmax(x):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms.sum(-1, keepdim=True)


@pytest.mark.parametrize("precision", ["model", "f16"])
@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (lambda x: jax.nn.softmax(x, where=x != 0), jnp.array([1.0, 0, 2, 0]), [0.269, 0, 0.731, 0]),
        (lambda x: softmax(x.masked_fill(x == 0, -1e9)), torch.tensor([1.0, 0, 2, 0]), [0.269, 0, 0.731, 0]),
        (lambda x: f.normalize(x, dim=-1) * 2, torch.zeros(4), [0, 0, 0, 0]),
        (lambda x: jax.nn.gelu(jnp.nan_to_num(x)), jnp.array([NAN, 1]), [0, 0.841]),
    ],
)
def test_a_guard_reaches_the_chip(function, x, wanted, precision):
    np.testing.assert_allclose(tw.compile(function, (x,), precision, tiles=2, effort=0)(x), wanted, atol=1e-3)


def mean(x):
    return x.mean(-1, keepdims=True)


def shifted_exp(x):
    return jnp.exp(x - x.max(-1, keepdims=True))


NEAR_MISSES = {
    "a clamped mean square": lambda x: x * jax.lax.rsqrt(jnp.maximum(mean(x * x), 1e-30)),
    "a selected mean square": lambda x: x * jax.lax.rsqrt(jnp.where(mean(x * x) == 0, 1, mean(x * x))),
    "an epsilon outside the root": lambda x: x / (jnp.sqrt(mean(x * x)) + 1e-30),
    "an unbiased variance": lambda x: (x - mean(x)) / jnp.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5),
    "one special value": lambda x: jax.nn.standardize(jnp.where(x == 7, 0, x)) * 1,
    "a guarded sum": lambda x: shifted_exp(x) / jnp.nan_to_num(shifted_exp(x).sum(-1, keepdims=True), nan=1),
    "a floor under the sum": lambda x: jnp.exp(x - 150) / (jnp.exp(x - 150).sum(-1, keepdims=True) + 1e-35),
    "a guarded tanh": lambda x: x * (1 + jnp.tanh(jnp.nan_to_num(0.7978846 * (x + 0.044715 * x**3)))) / 2,
    "a guarded factor": lambda x: jnp.nan_to_num(x, neginf=0) * (1 + jax.lax.erf(x * 0.70710678)) / 2,
    "rounding by a large sum": lambda x: jax.nn.gelu(x * 0.3 + 2.0**23 - 2.0**23),
    "a quotient that is nearly 1": lambda x: x / x * (1 / (1 + jnp.exp(-x))),
    "a sigmoid of finite numbers": lambda x: 1 / (1 + jnp.exp(-jnp.where(jnp.isfinite(x), x, 0))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_keeps_its_meaning_at_the_edges(name):
    model = import_model(NEAR_MISSES[name], (jnp.array(EDGES),))
    (got,), (wanted,) = prepared(model.graph, "model").evaluate(EDGES), model.graph.evaluate(EDGES)
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)


def flax_norm(x, centred):
    wide, scales = x.astype("float32"), 1 + normal(x.shape[-1], scale=0.1)
    middle = mean(wide) if centred else jnp.zeros_like(mean(wide))
    variance = jnp.maximum(0, mean(jnp.square(wide)) - jnp.square(middle))
    return (wide - middle) * (jax.lax.rsqrt(variance + 1e-6) * scales)


def folded_norm(x):
    factor = jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * factor - mean(x) * factor


@pytest.mark.parametrize(
    ("function", "dtype", "wanted"),
    [
        (lambda x: jax.nn.gelu(x, approximate=False), "float32", "gelu"),
        (lambda x: jax.nn.gelu(x, approximate=False), "float16", "gelu"),
        (jax.nn.gelu, "float32", "gelu_tanh"),
        (jax.nn.gelu, "float16", "gelu_tanh"),
        (lambda x: x / 2 + x / 2 * jnp.tanh(x * (0.79788456 + 0.03567741 * x * x)), "float32", "gelu_tanh"),
        (lambda x: x * jax.nn.sigmoid(1.5957691 * (x + 0.044715 * x**3)), "float32", "gelu_tanh"),
        (jax.lax.erfc, "float32", "erfc"),
        (jax.nn.softmax, "float16", "softmax"),
        (jax.nn.standardize, "float32", "layer_norm"),
        (folded_norm, "float32", "layer_norm"),
        (lambda x: flax_norm(x, centred=True), "float32", "layer_norm"),
        (lambda x: flax_norm(x, centred=False), "float32", "rms_norm"),
        (lambda x: x * 12**0.5 / jnp.sqrt((x * x).sum(-1, keepdims=True) + 1e-5), "float32", "rms_norm"),
    ],
)
def test_jax_spellings_become_one_operation(function, dtype, wanted):
    x = normal(3, 12).astype(dtype)
    block = prepared(import_model(function, (jnp.array(x),)).graph, "model")
    assert kinds(block) == [wanted]
    tolerance = 1e-5 if dtype == "float32" else 3e-3
    np.testing.assert_allclose(block.evaluate(x)[0], function(jnp.array(x)), atol=tolerance)


def test_a_norm_keeps_the_scale_that_stops_its_squares_overflowing():
    def function(x):
        x = x * 1e-25
        return x * jax.lax.rsqrt(mean(x * x))

    x = normal(2, 8, scale=1e25)
    block = prepared(import_model(function, (jnp.array(x),)).graph, "model")
    np.testing.assert_allclose(block.evaluate(x)[0], function(jnp.array(x)), rtol=1e-5)


def test_the_two_ways_to_take_a_variance_have_one_form():
    deviation = X - row_mean(X)
    assert row_mean(deviation * deviation) == row_mean(X * X) - row_mean(X) * row_mean(X)


@pytest.mark.parametrize("formula", [lambda: X - X, lambda: X / X, lambda: 0 * X, lambda: X + 1e9 - 1e9])
def test_nothing_cancels_in_a_normal_form(formula):
    with pytest.raises(NoNormalForm):
        formula()


def test_a_form_that_doubles_at_each_step_is_given_up():
    def grow(form):
        for _ in range(60):
            form = apply("tanh", form) + apply("sin", form)

    with pytest.raises(NoNormalForm):
        grow(X)
