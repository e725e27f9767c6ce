"""Complex numbers and Fourier transforms, within a module. Its parameters and results must be real.

Between instructions, a c64 array is an F32 value with a last axis for the two parts of each number.
A rule here takes the Translator, the Instruction and the operands, with each c64 array as a `Complex`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.control import unchanged
from tilewright.frontends.hlo.rules.products import dot_of
from tilewright.frontends.hlo.translator import COMPLEX_RULES, RULES, Translator, Tree
from tilewright.graph import Value
from tilewright.graph.composites import complex_numbers as numbers
from tilewright.graph.composites.complex_numbers import Complex
from tilewright.graph.composites.fourier import fourier, real_signal
from tilewright.xla.literals import read_complex

FFT, IFFT, RFFT, IRFFT = range(4)
"""XLA's FftType."""


def _applied(build: Callable[..., Any], t: Translator, i: Instruction, *operands: Value) -> Tree:
    pairs = zip(operands, i.operands, strict=True)
    result = build(t, i, *(numbers.from_pairs(t.g, x) if of.type == "complex64" else x for x, of in pairs))
    return numbers.to_pairs(t.g, result) if isinstance(result, Complex) else result


def _by_parts(t: Translator, i: Instruction, *operands: Complex | Value) -> Complex:
    """Apply the rule for real numbers to the real parts, and then to the imaginary ones."""
    parts: list[Any] = [
        RULES[i.opcode](t, i, *(x[part] if isinstance(x, Complex) else x for x in operands))
        for part in (0, 1)
    ]
    return Complex(*parts)


def _dot(t: Translator, i: Instruction, *operands: Complex | Value) -> Complex:
    x, y = (x if isinstance(x, Complex) else numbers.from_real(t.g, t.g.cast(x, "f32")) for x in operands)
    return numbers.bilinear(t.g, partial(dot_of, t, i), x, y)


def _convert(t: Translator, i: Instruction, x: Complex | Value) -> Complex | Value:
    if i.operands[0].type == "uint32" or i.type not in ("complex64", "float32"):
        raise UnsupportedError(f"convert from {i.operands[0].type} to {i.type}")
    if isinstance(x, Value):
        return numbers.from_real(t.g, t.g.cast(x, "f32"))
    return x if i.type == "complex64" else x.real


def _transform(t: Translator, i: Instruction, x: Complex | Value) -> Complex | Value:
    """Over the last axes. An inverse transform divides by the number of points."""
    g, kind, (*others, last) = t.g, i.proto.fft_type, i.proto.fft_length
    x = x if isinstance(x, Complex) else numbers.from_real(g, x)
    is_inverse, points = kind in (IFFT, IRFFT), math.prod(i.proto.fft_length)
    if kind != IRFFT:
        x = fourier(g, x, -1, last, is_inverse, onesided=kind == RFFT)
    for axis, length in enumerate(others, -1 - len(others)):
        x = fourier(g, x, axis, length, is_inverse)
    if kind == IRFFT:
        return g.map("div", real_signal(g, x, -1, last), points)
    return x.each(lambda part: g.map("div", part, points)) if is_inverse else x


_OWN: dict[str, Callable[..., Any]] = {
    "constant": lambda t, i: t.g.constant(read_complex(i.proto.literal)),
    "convert": _convert,
    "complex": lambda t, i, real, imag: Complex(real, imag),
    "real": lambda t, i, x: x.real,
    "imag": lambda t, i, x: x.imag,
    "abs": lambda t, i, x: numbers.hypot(t.g, *x),
    "negate": lambda t, i, x: x.each(partial(t.g.map, "neg")),
    "add": lambda t, i, x, y: numbers.combine(t.g, "add", x, y),
    "subtract": lambda t, i, x, y: numbers.combine(t.g, "sub", x, y),
    "multiply": lambda t, i, x, y: numbers.multiply(t.g, x, y),
    "divide": lambda t, i, x, y: numbers.divide(t.g, x, y),
    "dot": _dot,
    "exponential": lambda t, i, x: numbers.polar(t.g, t.g.map("exp", x.real), x.imag),
    "fft": _transform,
}
_MOVES = """bitcast broadcast concatenate dynamic-slice dynamic-update-slice gather pad reshape reverse select
slice transpose"""

for _opcode, _build in (_OWN | dict.fromkeys(_MOVES.split(), _by_parts)).items():
    COMPLEX_RULES[_opcode] = partial(_applied, _build)
COMPLEX_RULES.update(dict.fromkeys(["parameter", "copy"], unchanged))
