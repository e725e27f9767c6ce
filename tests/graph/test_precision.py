"""Arithmetic that a lower precision would silently ruin."""

import jax
import numpy as np
import pytest
import torch
from jax import numpy as jnp
from torch.nn import functional as f
from torch_models import seeded

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("error::tilewright.SaturationWarning")


def over_channels(x):
    centred = x - x.mean(0, keepdim=True)
    return centred / (centred.square().mean(0, keepdim=True) + 1e-6).sqrt()


DELICATE = {
    "a floor under a logarithm": lambda x: x.clamp(min=1e-10).log10(),
    "entropy": lambda x: -(x.relu() * (x.relu() + 1e-12).log()).sum(-1),
    "an empty mean": lambda x: (x * (x > 99)).sum(1) / (x > 99).float().sum(1).clamp(min=1e-9),
    "a short vector's direction": lambda x: f.normalize(x * 1e-3, dim=-1),
    "a long vector's length": lambda x: (x * 300).norm(dim=-1),
    "a wide spread": lambda x: (x * 300).std(-1),
    "a norm across rows": lambda x: over_channels(x * 300),
    "a variance in one pass": lambda x: (x + 8).square().mean(0) - (x + 8).mean(0).square(),
}


@pytest.mark.parametrize("name", DELICATE)
def test_squares_and_epsilons_survive_f16(name):
    function, x = DELICATE[name], seeded(12, 16)
    got = tw.compile(function, (x,), "f16", tiles=4, effort=0)(x)
    torch.testing.assert_close(got, function(x), rtol=1e-2, atol=1e-2)


def test_an_f16_tensors_length_is_summed_in_f32_as_pytorch_does():
    x = (300 * seeded(4, 16)).half()
    torch.testing.assert_close(tw.compile(lambda x: x.norm(dim=-1), (x,), tiles=2)(x), x.norm(dim=-1))


@pytest.mark.parametrize("sliced", [False, True])
def test_positions_stay_exact_on_their_way_into_a_loop(sliced):
    def function(x, positions):
        angles = positions[:, None] * jnp.exp(-jnp.arange(16) / 4)
        if sliced:
            return jax.lax.scan(lambda c, row: (c + jnp.cos(row) + c * row * 1e-5, None), x, angles)[0]
        return jax.lax.scan(lambda c, _: (c + jnp.cos(angles), None), x, length=3)[0]

    inputs = jnp.zeros((4, 16)), 3001 + jnp.arange(4)
    got = tw.compile(function, inputs, "f16", tiles=4, effort=0)(*inputs)
    np.testing.assert_allclose(got, function(*inputs), atol=0.01)


def test_resizing_is_not_rounded_to_fp8():
    x = torch.full((1, 2, 32, 32), 255.0)
    got = tw.compile(lambda x: f.interpolate(x, size=45, mode="bilinear"), (x,), "fp8", tiles=4, effort=0)(x)
    assert (got - 255).abs().max() <= 0.5
