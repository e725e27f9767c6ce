"""Operations that take or give complex numbers, which are pairs of F32 values.

These rules are apart from the others, which never see a complex operand. A rule here takes the Graph, a
`Result` and the operation's arguments, in which every tensor of numbers has become a `Complex`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from torch.utils import _pytree as pytree

from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import RULES, Build, Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.composites.complex_numbers import (
    Complex,
    bilinear,
    combine,
    conjugate,
    divide,
    from_pairs,
    from_real,
    hypot,
    multiply,
    polar,
    to_pairs,
)
from tilewright.graph.composites.fourier import fourier, real_signal, short_time

COMPLEX_RULES: dict[str, Callable[..., Any]] = {}

Number = Complex | complex


def complex_rule(names: str) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        COMPLEX_RULES.update({f"aten.{name}": build for name in names.split()})
        return build

    return register


def _complex(g: Graph, x: Number) -> Complex:
    return x if isinstance(x, Complex) else Complex(*(g.constant(float(part)) for part in (x.real, x.imag)))


# Operations that treat both parts alike

_LINEAR = """view _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as clone contiguous
alias detach lift_fresh_copy expand expand_as broadcast_to repeat permute transpose t slice select flip roll
unfold unfold_backward diagonal split split_with_sizes chunk unbind cat concat concatenate stack slice_scatter
select_scatter diagonal_scatter as_strided as_strided_scatter copy index index_select gather embedding tril
triu sum mean cumsum neg"""


def _by_parts(name: str, g: Graph, out: Result, *args: Any, **kwargs: Any) -> Complex | list[Complex]:
    """Apply the rule for real numbers to the real parts, and then to the imaginary ones."""

    def of_part(index: int) -> Any:
        parts, options = pytree.tree_map_only(
            Complex, lambda x: x[index], (args, kwargs), is_leaf=lambda x: isinstance(x, Complex)
        )
        return RULES[f"aten.{name}"].build(g, out, *parts, **options)

    real, imag = of_part(0), of_part(1)
    return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))


for _name in _LINEAR.split():
    complex_rule(_name)(partial(_by_parts, _name))


@complex_rule("constant_pad_nd")
def _pad(g: Graph, out: Result, x: Complex, pad: Sequence[int], value: complex = 0) -> Any:
    return _by_parts("constant_pad_nd", g, out, x, pad, _complex(g, value))


@complex_rule("where")
def _where(g: Graph, out: Result, condition: Value, x: Number, other: Number) -> Any:
    return _by_parts("where", g, out, condition, _complex(g, x), _complex(g, other))


# Into and out of complex numbers


@complex_rule("to _to_copy type_as resolve_conj")
def _unchanged(g: Graph, out: Result, x: Complex, *_: Any, **__: Any) -> Complex:
    return x


complex_rule("view_as_complex")(lambda g, out, x: from_pairs(g, x.real))
complex_rule("view_as_real")(lambda g, out, x: to_pairs(g, x))
complex_rule("complex")(lambda g, out, real, imag: Complex(real.real, imag.real))
complex_rule("polar")(lambda g, out, length, angle: polar(g, length.real, angle.real))
complex_rule("real")(lambda g, out, x: x.real)
complex_rule("imag")(lambda g, out, x: x.imag)
complex_rule("abs absolute")(lambda g, out, x: hypot(g, *x))
complex_rule("angle")(lambda g, out, x: g.map("atan2", x.imag, x.real))

# Arithmetic

complex_rule("conj _conj conj_physical _conj_physical")(lambda g, out, x: conjugate(g, x))
complex_rule("exp")(lambda g, out, x: polar(g, g.map("exp", x.real), x.imag))
complex_rule("mul")(lambda g, out, x, other: multiply(g, _complex(g, x), _complex(g, other)))
complex_rule("div")(lambda g, out, x, other, **_: divide(g, _complex(g, x), _complex(g, other)))
complex_rule("reciprocal")(lambda g, out, x: divide(g, _complex(g, 1), x))
complex_rule("matmul mm bmm mv dot")(lambda g, out, x, other: bilinear(g, g.matmul, x, other))
complex_rule("rsub")(lambda g, out, x, other, alpha=1: _sum("sub", g, out, other, x, alpha))


def _sum(function: str, g: Graph, out: Result, x: Number, other: Number, alpha: complex = 1) -> Complex:
    other = _complex(g, other) if alpha == 1 else multiply(g, _complex(g, other), _complex(g, alpha))
    return combine(g, function, _complex(g, x), other)


for _name in ("add", "sub"):
    complex_rule(_name)(partial(_sum, _name))


@complex_rule("pow square")
def _power(g: Graph, out: Result, x: Number, exponent: Number = 2) -> Complex:
    if not isinstance(exponent, int | float) or exponent not in range(1, 5):
        raise UnsupportedError("a complex power other than 1, 2, 3 or 4")
    return reduce(partial(multiply, g), [_complex(g, x)] * int(exponent))


@complex_rule("einsum")
def _einsum(g: Graph, out: Result, equation: str, tensors: Sequence[Complex], path: object = None) -> Complex:
    """The first complex operand is split into its parts, and so on, until only real products are left."""

    def expanded(reals: list[Value], rest: Sequence[Complex]) -> Complex:
        if not rest:
            return from_real(g, composites.einsum(g, equation, reals))
        first = expanded([*reals, rest[0].real], rest[1:])
        if rest[0].is_real:
            return first
        second = expanded([*reals, rest[0].imag], rest[1:])
        return combine(g, "add", first, Complex(g.map("neg", second.imag), second.real))

    return expanded([], tensors)


# Fourier transforms, into which PyTorch decomposes `torch.fft` and `istft`


def _normalised(g: Graph, x: Complex, normalization: int, points: int) -> Complex:
    """Divided by nothing, by the root of the number of points, or by that number, for 0, 1 or 2."""
    divisor = points ** (normalization / 2)
    return x.each(lambda part: g.map("div", part, divisor)) if normalization else x


@complex_rule("_fft_c2c")
def _transform(
    g: Graph, out: Result, x: Complex, dim: Sequence[int], normalization: int, forward: bool
) -> Complex:
    for axis in dim:
        x = _normalised(g, fourier(g, x, axis, x.shape[axis], not forward), normalization, x.shape[axis])
    return x


@complex_rule("_fft_r2c")
def _of_real(
    g: Graph, out: Result, x: Complex, dim: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    length = x.shape[dim[-1]]
    x = _normalised(g, fourier(g, x, dim[-1], length, onesided=onesided), normalization, length)
    return _transform(g, out, x, dim[:-1], normalization, forward=True)


@complex_rule("_fft_c2r")
def _to_real(
    g: Graph, out: Result, x: Complex, dim: Sequence[int], normalization: int, last_dim_size: int
) -> Value:
    x = _transform(g, out, x, dim[:-1], normalization, forward=False)
    signal = from_real(g, real_signal(g, x, dim[-1], last_dim_size))
    return _normalised(g, signal, normalization, last_dim_size).real


@complex_rule("stft")
def _short_time(
    g: Graph,
    out: Result,
    x: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Complex | None = None,
    normalized: bool = False,
    onesided: bool | str | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *_: Any,
) -> Complex:
    """`torch.stft` has already padded the signal. The shape of the result says whether it is one-sided."""
    if isinstance(onesided, str) or align_to_window:  # the first is the mode of padding, in another overload
        raise UnsupportedError("padding or aligning within the operation")
    if window and not window.is_real:
        raise UnsupportedError("a complex window")
    weights = window.real if window else composites.full(g, [win_length or n_fft], 1, "f32")
    spare = n_fft - weights.size
    weights = g.pad(weights, [(spare // 2, spare - spare // 2)])
    spectra = short_time(g, x, n_fft, hop_length or n_fft // 4, weights, out.shape[len(x.shape) - 1] < n_fft)
    return _normalised(g, spectra.each(lambda part: composites.move_axis(g, part, -1, -2)), normalized, n_fft)


@rule("stft")
def _short_time_as_pairs(g: Graph, out: Result, *arguments: Any, **options: Any) -> Value:
    """With `return_complex=False`."""
    given: list[Any] = [from_real(g, g.cast(x, "f32")) if isinstance(x, Value) else x for x in arguments]
    return to_pairs(g, _short_time(g, out, *given, **options))
