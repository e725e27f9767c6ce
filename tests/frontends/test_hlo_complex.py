"""Complex numbers and Fourier transforms in HLO, on the simulated chip, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, normal

import tilewright as tw

X, Y = normal(3, 4, 6), normal(3, 4, 6, seed=1)
TABLE = (normal(4, 6) + 1j * normal(4, 6, seed=1)).astype(np.complex64)


def arithmetic(x, y):
    z = x + 1j * y
    return z * TABLE, z / TABLE.conj(), jnp.exp(-z) - z.conj(), jnp.abs(z), jnp.angle(z)


def moves(x, y):
    z = jax.lax.complex(x, y)
    joined = jnp.concatenate([z.T[::-1, 1:3], jnp.pad(z.reshape(6, 4, 3), 1)[2:, :2, :3]])
    return joined, jnp.where(x > 0, z, 2j), z[:, x[0, 0].argmax() % 4], z[jnp.array([2, 0])]


def transforms(x, y):
    z, fft = jax.lax.complex(x, y), jnp.fft
    return (
        fft.rfft(x),
        fft.rfft2(x),
        fft.fftn(z),
        z @ TABLE.T,
        fft.ifft(z, 5, 1),
        fft.irfft(z, 9),
        fft.irfft2(z, norm="ortho"),
    )


def in_a_loop(x, y):
    return jax.lax.scan(lambda h, row: (h * TABLE + row, h), jax.lax.complex(x[0], y[0]), x)[:1]


@pytest.mark.parametrize("function", [arithmetic, moves, transforms, in_a_loop])
def test_complex_numbers_within_a_module(function):
    def parts(x, y):
        return [jnp.stack([z.real, z.imag]) for z in function(x, y)]

    for got, wanted in zip(tw.compile(parts, (X, Y), tiles=4, effort=0)(X, Y), parts(X, Y), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (jnp.fft.rfft, X, "a parameter or result of the type complex64"),
        (jnp.abs, TABLE, "complex64"),
        (lambda x: jnp.tanh(x + 1j).real, X, "tanh of complex numbers"),
    ],
)
def test_what_else_has_complex_numbers_is_refused(function, example, message):
    with pytest.raises(tw.UnsupportedError, match=message):
        tw.compile(function, (example,))
