"""A normal form for arithmetic on the rows of one tensor, in which different spellings are equal.

A `Form` is a sum of terms. A term is a coefficient times powers of atoms. An atom is the tensor itself,
or a function that the algebra cannot open, such as `tanh`, `max` or `select`, applied to other forms:

    0.5 * x * (1 + tanh(x))    and    x / 2 + tanh(x) * x / 2    are both    0.5 x + 0.5 x tanh(x)

The algebra multiplies out, collects like terms, and takes means term by term. It never lets anything
cancel, as in x - x, x / x or 0 × x, because floating-point arithmetic would not: the result depends on
zeros, infinities and rounding. Such arithmetic raises `NoNormalForm`. A guard is an atom like any other,
so a guarded formula never equals an unguarded one.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

MOST_NUMBERS = 1024
"""Bounds the size of a form, which can double at each step. XLA's erfc has about 150."""


class NoNormalForm(Exception):
    """The arithmetic cancels, is not finite, or is too long."""


@dataclass(frozen=True)
class Atom:
    function: str
    arguments: "tuple[Form, ...]" = ()

    @cached_property
    def structure(self) -> str:
        return f"{self.function}({', '.join(argument.structure for argument in self.arguments)})"

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        return tuple(number for argument in self.arguments for number in argument.numbers)

    @cached_property
    def varies(self) -> bool:
        """Whether it may differ between the elements of one row."""
        if self.function.startswith("row_"):
            return False
        return self.function == "x" or any(argument.varies for argument in self.arguments)


Powers = tuple[tuple[Atom, float], ...]
"""Atoms with their exponents, in a fixed order."""

Term = tuple[Powers, float]


@dataclass(frozen=True)
class Form:
    """A sum of terms in a fixed order, with the constant term last. Zero has no terms."""

    terms: tuple[Term, ...]

    @cached_property
    def structure(self) -> str:
        """The form without its coefficients."""
        return " + ".join(_structure(powers) for powers, _ in self.terms)

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """Every coefficient, including those inside atoms."""
        return tuple(n for powers, coefficient in self.terms for n in (coefficient, *_numbers(powers)))

    @cached_property
    def varies(self) -> bool:
        return any(atom.varies for powers, _ in self.terms for atom, _ in powers)

    def matches(self, other: "Form", tolerance: float) -> bool:
        """Whether the two are the same, except for a relative `tolerance` in each coefficient."""
        return self.structure == other.structure and all(
            math.isclose(mine, theirs, rel_tol=tolerance)
            for mine, theirs in zip(self.numbers, other.numbers, strict=True)
        )

    def __add__(self, other: "Form | float") -> "Form":
        return _collect([*self.terms, *as_form(other).terms])

    def __mul__(self, other: "Form | float") -> "Form":
        mine, theirs = self.terms, as_form(other).terms
        if not 0 < len(mine) * len(theirs) <= MOST_NUMBERS:
            raise NoNormalForm
        return _collect((_multiply(p, q), a * b) for p, a in mine for q, b in theirs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Form":
        return Form(tuple((powers, -coefficient) for powers, coefficient in self.terms))

    def __sub__(self, other: "Form | float") -> "Form":
        return self + -as_form(other)

    def __rsub__(self, other: float) -> "Form":
        return -self + other

    def __truediv__(self, other: "Form | float") -> "Form":
        return self * _reciprocal(as_form(other))

    def __rtruediv__(self, other: float) -> "Form":
        return _reciprocal(self) * other


def _atom(function: str, *arguments: Form) -> Form:
    return _collect([(((Atom(function, arguments), 1.0),), 1.0)])


def as_form(value: Form | float) -> Form:
    return value if isinstance(value, Form) else _collect([((), value)])


def apply(function: str, *operands: Form | float) -> Form:
    """The form of one of the Graph's elementwise functions."""
    forms = [as_form(operand) for operand in operands]
    match function, forms:
        case "add", [x, y]:
            return x + y
        case "sub", [x, y]:
            return x - y
        case "mul", [x, y]:
            return x * y
        case "div", [x, y]:
            return x / y
        case "neg", [x]:
            return -x
        case "sqrt", [x]:
            scale = abs(_leading(x))
            return _atom("sqrt", x / scale) * math.sqrt(scale)
        case "rsqrt", [x]:
            return 1 / apply("sqrt", x)
        case "relu", [x]:
            return apply("max", x, 0)
        case "erfc", [x]:
            return 1 - apply("erf", x)
        case "erf" | "tanh", [x] if _leading(x) < 0:  # both are odd
            return -_atom(function, -x)
        case "max" | "min", _:
            forms.sort(key=lambda form: (form.structure, form.numbers))
    return _atom(function, *forms)


def row_mean(form: Form) -> Form:
    """The mean of each row. What is the same along the row moves outside it.

    Only here may terms offset each other, which makes mean((x - mean x)²) equal mean(x²) - (mean x)².
    """
    terms = []
    for powers, coefficient in form.terms:
        fixed = tuple(power for power in powers if not power[0].varies)
        if varying := tuple(power for power in powers if power[0].varies):
            mean = Atom("row_mean", (Form(((varying, 1.0),)),))
            fixed = _multiply(fixed, ((mean, 1.0),))
        terms.append((fixed, coefficient))
    return _collect(terms, may_cancel=True)


def reduce_rows(function: str, form: Form, width: int) -> Form:
    """The sum, prod, max or min of each row of `width` elements."""
    return row_mean(form) * width if function == "sum" else _atom(f"row_{function}", form)


def _leading(form: Form) -> float:
    if not form.terms:
        raise NoNormalForm
    return form.terms[0][1]


def _reciprocal(form: Form) -> Form:
    scale = _leading(form)
    if len(form.terms) > 1:
        form = _atom("sum", form / scale)
    powers = tuple((atom, -exponent) for atom, exponent in form.terms[0][0])
    return _collect([(powers, 1 / scale)])


def _multiply(first: Powers, second: Powers) -> Powers:
    exponents = dict(first)
    for atom, exponent in second:
        if exponents.get(atom, 0) * exponent < 0:
            raise NoNormalForm
        exponents[atom] = exponents.get(atom, 0) + exponent
    return tuple(sorted(exponents.items(), key=lambda power: (power[0].structure, power[0].numbers)))


def _collect(terms: Iterable[Term], may_cancel: bool = False) -> Form:
    sums: dict[Powers, float] = {}
    for powers, coefficient in terms:
        before = sums.get(powers, 0.0)
        if not math.isfinite(before + coefficient) or (before * coefficient < 0 and not may_cancel):
            raise NoNormalForm
        sums[powers] = 0.0 if math.isclose(before, -coefficient, rel_tol=1e-12) else before + coefficient
    kept = [term for term in sums.items() if term[1]]
    kept.sort(key=lambda term: (not term[0], _structure(term[0]), _numbers(term[0])))
    form = Form(tuple(kept))
    if len(form.numbers) > MOST_NUMBERS:
        raise NoNormalForm
    return form


def _structure(powers: Powers) -> str:
    return " ".join(f"{atom.structure}^{exponent:g}" for atom, exponent in powers) or "1"


def _numbers(powers: Powers) -> tuple[float, ...]:
    return tuple(number for atom, _ in powers for number in atom.numbers)


X = _atom("x")
"""The tensor that a formula is a function of."""
