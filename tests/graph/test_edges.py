"""Shared operations at their edges: NaN and infinities, zeros, exact powers and oversized windows."""

import numpy as np
import pytest
import torch
from support import normal
from torch.nn import functional as f
from torch_models import seeded

import tilewright as tw
from tilewright.graph import composites

NAN, INF = torch.nan, torch.inf


def check(function, *inputs, precision="model", **tolerances):
    got = tw.compile(function, inputs, precision, tiles=4, effort=0)(*inputs)
    torch.testing.assert_close(got, function(*inputs), equal_nan=True, **tolerances)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: f.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x: f.interpolate(x, size=(11, 16), mode="bilinear", align_corners=True),
        lambda x: f.adaptive_avg_pool2d(x, (4, 5)),
        lambda x: f.avg_pool2d(x, 4, 3, 1, ceil_mode=True, count_include_pad=False),
        lambda x: x.cumsum(-1),
        lambda x: f.leaky_relu(x.abs(), 0.0),
    ],
)
def test_a_number_that_is_not_finite_reaches_only_what_depends_on_it(function):
    x = seeded(1, 3, 6, 6)
    x[0, 0, 0, 0], x[0, 1, 3, 2], x[0, 2, 5, 3] = -INF, NAN, INF
    got, wanted = tw.compile(function, (x,), tiles=4, effort=0)(x), function(x)
    torch.testing.assert_close(got.nan_to_num(99, 99, 99), wanted.nan_to_num(99, 99, 99))


@pytest.mark.parametrize("seed", range(12))
def test_resampling_is_a_product_with_only_the_weights_that_are_not_zero(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((9, 5)) * (rng.random((9, 5)) < seed / 12)
    matrix[rng.integers(9, size=5), range(5)] = 0.5
    x = normal(9, 3)
    x[rng.integers(9, size=2), [0, 1]] = np.inf, np.nan
    g = tw.Graph()
    g.output(composites.resample(g, g.input("x", x.shape), matrix, 0))
    wanted = [matrix[read, j] @ x[read] for j, read in enumerate(matrix.T != 0)]
    np.testing.assert_allclose(g.evaluate(x)[0], wanted, atol=1e-6)


def test_a_window_far_larger_than_its_input_costs_only_what_it_sees():
    module, x = torch.nn.AvgPool2d(1280, ceil_mode=True), seeded(1, 1280, 7, 7)
    program = tw.compile(module, (x,), "f16", effort=0)
    assert program.cycles < 550
    torch.testing.assert_close(program(x), module(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_windows_of_any_size_pool_as_pytorch_does(seed):
    rng = np.random.default_rng(seed)
    length, size, stride, dilation = (int(n) for n in rng.integers(1, [9, 20, 6, 3]))
    before, after = (int(n) for n in rng.integers(0, 20, 2))
    after = max(after, dilation * size - length - before)
    x, g = normal(2, length), tw.Graph()
    window = (size,), (stride,), [(before, after)], (dilation,)
    given = g.input("x", x.shape)
    g.output(composites.reduce_window(g, "max", given, *window))
    g.output(composites.average_pool(g, given, *window))
    g.output(composites.average_pool(g, given, *window, [(before, after)]))
    padded = f.pad(torch.tensor(x), (before, after), value=NAN)
    windows = padded.unfold(1, dilation * (size - 1) + 1, stride)[..., ::dilation]
    wanted = windows.nan_to_num(-INF).amax(-1), windows.nanmean(-1), windows.nan_to_num(0).mean(-1)
    for got, right in zip(g.evaluate(x), wanted, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-6)


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_logarithms_are_exact_at_the_powers_of_their_base(precision):
    twos, tens = 2.0 ** torch.arange(-14, 16), 10.0 ** torch.arange(5)
    check(lambda x, y: (x.log2().floor(), y.log10().floor()), twos, tens, precision=precision, rtol=0, atol=0)


def test_adding_zero_still_clears_the_sign_of_a_zero():
    check(lambda x: 1 / (x + 0.0), torch.tensor([-0.0, 0, 2]))


def test_floor_division_by_zero_is_infinite():
    x, y = torch.tensor([1.0, -1, 0, 7, -7, INF]), torch.tensor([0.0, 0, 0, 2, INF, 0])
    check(lambda x, y: (x // y, x // 0.0, 1.0 // y), x, y)


@pytest.mark.parametrize("width", [3, 768, 5000])
def test_the_norm_of_a_constant_row_is_zero(width):
    g, x = tw.Graph(), np.float32([[0.1], [-1234.567], [3e25]]).repeat(width, 1)
    g.output(g.norm(g.input("x", x.shape), epsilon=1e-12))
    assert not tw.compile(g, tiles=2, effort=0)(x).any()
    assert not g.evaluate(x)[0].any()
