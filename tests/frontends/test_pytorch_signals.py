"""Sampling, folding, distances, complex numbers and Fourier transforms, against PyTorch."""

import itertools
import math

import numpy as np
import pytest
import torch
from support import assert_close
from torch import fft, nn
from torch.nn import functional as f
from torch.utils._pytree import tree_leaves
from torch_models import Function, seeded

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.pytorch.tensors import as_numpy

X, Y = seeded(2, 5, 6), seeded(2, 6, 5).mT * 2
Z = torch.complex(X, Y)
WINDOW = torch.hann_window(16)


def assert_means_the_same(function, *inputs):
    """The Graph, without compiling it. Every element is compared, and so are NaNs and infinities."""
    got = import_model(Function(function), inputs).graph.evaluate(*map(as_numpy, inputs))
    for i, (x, y) in enumerate(zip(got, tree_leaves(function(*inputs)), strict=True)):
        wanted = as_numpy(y)
        scale = np.abs(wanted[np.isfinite(wanted)]).mean()
        np.testing.assert_allclose(
            x, wanted, 1e-4, 2e-5 * min(scale, 100), err_msg=f"result {i}", strict=True
        )


def assert_runs_the_same(function, *inputs, precision="model", tiles=4):
    program = tw.compile(Function(function), inputs, precision=precision, tiles=tiles, effort=0)
    for got, wanted in zip(tree_leaves(program(*inputs)), tree_leaves(function(*inputs)), strict=True):
        assert got.dtype == wanted.dtype
        assert_close(as_numpy(got), as_numpy(wanted), "model" if precision == "model" else "f16")


def sampled(x, grid):
    modes = ("bilinear", "nearest", "bicubic")[: 7 - x.ndim]
    ways = itertools.product(modes, ("zeros", "border", "reflection"), (False, True))
    return [f.grid_sample(x, grid, *way) for way in ways]


@pytest.mark.parametrize("space", [(4, 8), (1, 3), (2, 4, 3)])
def test_grid_sample_inside_outside_and_at_ties(space):
    grid = seeded(2, *(6,) * len(space), len(space)) * 2
    grid[1] = (grid[1] * 4).round() / 4
    assert_means_the_same(sampled, seeded(2, 3, *space), grid)


def test_a_nan_at_the_edge_does_not_reach_places_outside():
    x, grid = torch.full((1, 1, 3, 3), math.nan), torch.tensor([[[[0, 0], [3, 0], [0, -1e30]]]])
    assert_means_the_same(lambda x, grid: (f.grid_sample(x, grid, align_corners=False), grid), x, grid)


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_spatial_transformer(precision):
    def transformed(x, theta):
        return f.grid_sample(x, f.affine_grid(theta, (2, 3, 6, 7), False), align_corners=False)

    assert_runs_the_same(transformed, seeded(2, 3, 8, 9), seeded(2, 2, 3), precision=precision)


def test_places_keep_their_precision_in_f16():
    """F16 has steps of half a pixel here."""
    x, grid = seeded(1, 2, 1, 1000).half(), torch.linspace(0.1, 1, 32).view(1, 1, 16, 2).half()
    program = tw.compile(Function(lambda x, grid: sampled(x, grid)[1]), (x, grid), precision="f16", tiles=4)
    assert_close(program(x, grid), sampled(x.float(), grid.float())[1], "f16")


@pytest.mark.parametrize(
    "window", [(2, 1, 0, 2), ((3, 2), (1, 2), (2, 1), (2, 1)), (6, 1, 1, 1), (1, 1, 0, 3)]
)
def test_fold(window):
    columns = f.unfold(seeded(2, 3, 7, 8), *window)
    assert_means_the_same(lambda x: (f.fold(x, (7, 8), *window), f.fold(x[0], (7, 8), *window)), columns)


def written_through_views(x, y):
    z = torch.complex(x, y)
    z.real.mul_(2)
    z[0] *= 1j
    torch.view_as_real(z)[1, :, :, 1] = 3
    return z


CASES = {
    "fold": lambda x, y: f.fold(x.view(1, 4, 15), (4, 6), 2),
    "distances": lambda x, y: [torch.cdist(x, y[0, :3], p) for p in (0, 1, 2, 3, math.inf)],
    "statistics": lambda x, y: (
        (torch.var_mean(x), torch.var_mean(x, False), torch.var_mean(x, 0, keepdim=True)),
        (torch.std_mean(x, (0, 2), correction=0), torch.std_mean(x, dim=-1, unbiased=False)),
    ),
    "signs": lambda x, y: (x.hypot(y[0]), x.copysign(y), x.copysign(-0.0), x.int().copysign(y), y.signbit()),
    "complex parts": lambda x, y: (
        ((z := torch.complex(x, y[0])).real, z.imag, z.abs(), z.angle(), z.conj(), z.conj().imag),
        (torch.polar(x, y), torch.view_as_real(z), x.to(torch.complex64)),
    ),
    "complex arithmetic": lambda x, y: (
        ((z := torch.complex(x, y)) * Z.conj(), z * x, 1j * x, z / Z[0], 2 / z, z / 3, z**2, z.exp(), -z),
        (z.add(Z, alpha=2j), 1 - z, x - z, z + 2j, z @ z.mH, torch.einsum("bij,bik,bi->jk", z, Z, x[..., 0])),
    ),
    "complex views": lambda x, y: (
        ((z := torch.complex(x, y))[:, 1:, ::2].mT.flatten(), *z.chunk(2, -1), torch.cat([z, x, Z], 1)),
        (z.sum(1), z.mean(), z[:, [3, 0]], torch.where(x > 0, z, 1j), f.pad(z, (1, 2)), z.roll(1, 1)),
    ),
    "complex writes": written_through_views,
    "fourier": lambda x, y: (
        (fft.rfft(x), fft.rfft(x, 9, 1, "ortho"), fft.fft(x, 4), fft.rfft2(x), fft.fftshift(fft.fftn(x))),
        (
            fft.ifft(z := torch.complex(x, y)),
            fft.irfft(z),
            fft.irfft(z, 7, 1, "forward"),
            fft.irfft2(z),
            fft.hfft(z),
        ),
    ),
    "short-time fourier": lambda x, y: (
        torch.stft(x.view(2, 30), 16, 4, window=WINDOW, return_complex=True),
        torch.stft(
            x.view(60), 20, 7, 16, WINDOW, center=False, normalized=True, onesided=False, return_complex=True
        ),
        torch.stft(x.view(2, 30), 8, win_length=5, return_complex=False),
        torch.stft(torch.complex(x, y).view(60), 16, window=WINDOW),
        torch.istft(torch.complex(x, y), 8, 2, window=WINDOW[::2], length=11),
    ),
}


@pytest.mark.filterwarnings("ignore:stft with return_complex=False", "ignore:A window was not provided")
@pytest.mark.parametrize("name", CASES)
def test_operations_mean_and_compute_what_pytorchs_do(name):
    assert_means_the_same(CASES[name], X, Y)
    assert_runs_the_same(CASES[name], X, Y)


def test_extreme_values():
    values = torch.tensor([0.0, -0.0, 3e-30, -4e-30, 3e30, -4e30, math.inf, -math.inf, math.nan])
    x, y = values[:, None], values[None]

    def function(x, y):
        return x.hypot(y), x.copysign(y)[:-1].signbit()

    got = tw.compile(Function(function), (x, y), tiles=2, effort=0)(x, y)
    torch.testing.assert_close(got, function(x, y), rtol=1e-5, atol=0, equal_nan=True)


def test_many_distances_come_from_a_product():
    x, y = seeded(200, 32), seeded(2, 100, 32).flip(-1)
    assert any(node.op.kind == "matmul" for node in import_model(torch.cdist, (x, y)).graph.nodes)
    assert_means_the_same(torch.cdist, x, y)


def test_a_long_transform_is_split():
    x = seeded(2, 3000)
    graph = import_model(Function(fft.rfft), (x,)).graph
    assert max(value.size for value in graph.users if value.data is not None) <= x.numel()
    assert_means_the_same(lambda x: (fft.rfft(x), fft.irfft(fft.rfft(x, 2048)), fft.ifft(x, 4100)), x)


class Rotary(nn.Module):
    """Turns each pair of features by an angle that depends on its position, as complex numbers."""

    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(9.0), 100 ** -(torch.arange(4) / 4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, x):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns[2:7, None]).flatten(3).type_as(x)


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_rotary_embedding_of_complex_numbers(precision):
    assert_runs_the_same(Rotary(), seeded(2, 5, 3, 8), precision=precision)


def test_a_spectrogram_is_never_rounded_to_fp8():
    def spectrogram(x):
        return torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs()

    assert_runs_the_same(spectrogram, seeded(1600), precision="fp8", tiles=16)


def test_complex_inputs_and_outputs_are_pairs_on_the_chip():
    def function(z):
        return z.mul_(z).conj()

    program, given = tw.compile(Function(function), (Z,), tiles=2, effort=0), Z.clone()
    torch.testing.assert_close((program(given), given), ((Z * Z).conj(), Z * Z))
    torch.testing.assert_close(program(Z.numpy().copy()), (Z * Z).conj())


def test_torch_compile_takes_complex_numbers():
    fast = torch.compile(lambda z, x: (z * x).conj(), backend="tilewright", options={"tiles": 2, "effort": 0})
    torch.testing.assert_close(fast(Z, X), (Z * X).conj())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.sin, "aten.sin: complex numbers"),
        (lambda z: z**0.5, "a complex power"),
        (lambda z: z.to(torch.complex128), "complex128"),
        (lambda z: z.view(torch.float32), "reading bits"),
        (lambda z: fft.fft(z, 8209), "the prime factor 8209"),
    ],
)
def test_other_operations_on_complex_numbers_are_refused(function, message):
    with pytest.raises(tw.UnsupportedError, match=message):
        import_model(Function(function), (Z,))
