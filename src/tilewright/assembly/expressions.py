"""Integer expressions, as the assembler and as the C preprocessor read them.

An expression whose names are all known when it is read becomes an integer at once. Any other becomes a
function of the labels' addresses, which is called for each origin that the code is placed at.
"""

import operator
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilewright.errors import InputError

Deferred = Callable[[Mapping[str, int]], int]
Expression = int | Deferred

NAME = r"[A-Za-z_.][\w.$]*"
_TOKEN = re.compile(rf"\s*(\d\w*|\$?{NAME}(?:@\w+)*|'(?:\\.|[^\\'])'|<<|>>|[<>=!]=|<>|&&|\|\||\S)")
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]{1,30})[uUlL]*")
_LOCAL_LABEL = re.compile(r"\d+[bf]")


def _divide(x: int, y: int) -> int:
    """Division that rounds towards zero."""
    if y == 0:
        raise InputError("the expression divides by zero")
    return abs(x) // abs(y) if (x < 0) == (y < 0) else -(abs(x) // abs(y))


def _distance(bits: int) -> int:
    if not 0 <= bits < 64:
        raise InputError(f"a shift is by 0 to 63 bits, not {bits}")
    return bits


_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda x: int(not x),
}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda x, y: x - y * _divide(x, y),
    "<<": lambda x, y: x << _distance(y),
    ">>": lambda x, y: x >> _distance(y),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": lambda x, y: int(bool(x and y)),
    "||": lambda x, y: int(bool(x or y)),
}


class Dialect(NamedTuple):
    precedence: dict[str, int]
    true: int  # what a comparison gives when it holds


def _levels(*loosest_first: str) -> dict[str, int]:
    return {sign: level for level, signs in enumerate(loosest_first, 1) for sign in signs.split()}


ASSEMBLER = Dialect(_levels("||", "&&", "== != <> < <= > >=", "+ -", "| & ^", "* / % << >>"), true=-1)
C = Dialect(_levels("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"), true=1)


def evaluate(expression: Expression, addresses: Mapping[str, int]) -> int:
    return expression if isinstance(expression, int) else expression(addresses)


def combine(function: Callable[..., int], *operands: Expression) -> Expression:
    """`function` of the operands, now if they are known and otherwise later."""
    if all(isinstance(operand, int) for operand in operands):
        return function(*operands)
    return lambda addresses: function(*(evaluate(operand, addresses) for operand in operands))


def parse(text: str, lookup: Callable[[str], Expression], dialect: Dialect = ASSEMBLER) -> Expression:
    """`lookup` gives the meaning of a name, or of a reference to a local label such as `1f`."""
    parser = _Parser(text, lookup, dialect)
    expression = parser.choice()
    parser.expect("")
    return expression


class _Parser:
    def __init__(self, text: str, lookup: Callable[[str], Expression], dialect: Dialect) -> None:
        self.text = text.strip()
        self.tokens = ["", *reversed(_TOKEN.findall(text))]  # the next is last, and "" marks the end
        self.lookup = lookup
        self.dialect = dialect

    def error(self, token: str) -> InputError:
        if not self.text:
            return InputError("a value is missing")
        problem = f"{token!r} is out of place" if token else "it ends too soon"
        return InputError(f"cannot read the expression {self.text!r}: {problem}")

    def expect(self, wanted: str) -> None:
        if (token := self.tokens.pop()) != wanted:
            raise self.error(token)

    def choice(self) -> Expression:
        condition = self.binary(1)
        if self.tokens[-1] != "?":
            return condition
        self.expect("?")
        first = self.choice()
        self.expect(":")
        return combine(lambda holds, x, y: x if holds else y, condition, first, self.choice())

    def binary(self, least: int) -> Expression:
        left = self.atom()
        while (level := self.dialect.precedence.get(self.tokens[-1], 0)) >= least:
            sign = self.tokens.pop()
            right = self.binary(level + 1)
            if sign in _COMPARISONS:
                left = combine(operator.mul, combine(_COMPARISONS[sign], left, right), self.dialect.true)
            else:
                left = combine(_BINARY[sign], left, right)
        return left

    def atom(self) -> Expression:
        token = self.tokens.pop()
        if token in _UNARY:
            return combine(_UNARY[token], self.atom())
        if token == "(":
            inner = self.choice()
            self.expect(")")
            return inner
        if number := _NUMBER.fullmatch(token):
            digits = number[1]
            if digits.isdigit() and digits[0] == "0":
                if max(digits) > "7":
                    raise InputError(f"{digits} is not an octal number, as a leading 0 says it is")
                return int(digits, 8)
            return int(digits, 0)
        if len(token) > 2 and token[0] == "'":
            return ord({"\\n": "\n", "\\t": "\t", "\\0": "\0"}.get(token[1:-1], token[-2]))
        if _LOCAL_LABEL.fullmatch(token) or re.match(rf"\$?{NAME}", token):
            return self.lookup(token.partition("@")[0])  # a suffix such as @abs@20 only names a field
        raise self.error(token)
