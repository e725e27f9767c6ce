"""The assembler's own macros and conditions: .macro, .rept, .irp and .if.

The expander yields plain statements one at a time, so a condition sees every symbol that was set before it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilewright.assembly.expressions import NAME
from tilewright.assembly.source import CHARACTER, STRING, Conditions, Line, SourceError, at, split_arguments
from tilewright.errors import InputError

MOST_STATEMENTS = 1_000_000
"""Far more than a tile can hold. It stops a repetition that would fill the host's memory."""

_PIECE = re.compile(rf"#.*|[{{}}]|(?:{STRING}|{CHARACTER}|[^;{{}}#])+")
_LABEL = re.compile(r"((?:[\w.$]|\\[\w@]|\\\(\))+)\s*:\s*")
_HEAD = re.compile(r"((?:\\\(\)|[^\s,=(])*)\s*(.*)", re.DOTALL)
_PARAMETER = re.compile(r"(\w+)(?::(req|vararg))?(?:\s*=\s*(.*))?")
_SPACED_OPERATOR = re.compile(r"\s*([-+*/%&|^<>=!]+)\s+|\s+(?==)")
_ARGUMENT = re.compile(rf"(?:{STRING}|\S)+")

_SIGN_TESTS: dict[str, Callable[[int], bool]] = {
    ".if": lambda x: x != 0,
    ".elseif": lambda x: x != 0,
    ".ifne": lambda x: x != 0,
    ".ifeq": lambda x: x == 0,
    ".ifgt": lambda x: x > 0,
    ".ifge": lambda x: x >= 0,
    ".iflt": lambda x: x < 0,
    ".ifle": lambda x: x <= 0,
}
_REPETITIONS = (".rept", ".rep", ".irp", ".irpc")


class Statement(NamedTuple):
    """A label (whose head is ":"), a brace, a directive or an instruction."""

    line: Line
    head: str
    rest: str


class Parameter(NamedTuple):
    name: str
    qualifier: str | None  # "req" or "vararg"
    default: str | None


class Macro(NamedTuple):
    parameters: list[Parameter]
    body: list[Statement]


def statements(line: Line, text: str) -> Iterator[Statement]:
    """Cut a line at its semicolons, braces and labels. A # begins a comment."""
    for piece in _PIECE.findall(text):
        piece = piece.strip()
        while label := _LABEL.match(piece):
            yield Statement(line, ":", label[1])
            piece = piece[label.end() :]
        if piece and piece[0] != "#" and (match := _HEAD.match(piece)):
            yield Statement(line, match[1], match[2])


class _ExitMacro(Exception):
    pass


class Expander:
    def __init__(self, constant: Callable[[str], int], is_defined: Callable[[str], bool]) -> None:
        self.constant = constant
        self.is_defined = is_defined
        self.macros: dict[str, Macro] = {}
        self.uses = 0  # of macros so far, which is the value of \@
        self.depth = 0
        self.budget = MOST_STATEMENTS

    def expand(self, source: Iterable[Statement]) -> Iterator[Statement]:
        remaining = iter(source)
        conditions = Conditions(".")
        for statement in remaining:
            line, head, rest = statement
            with at(line):
                self.spend(1)
                if head.startswith(".if") or head in (".else", ".elseif", ".endif"):
                    self.conditional(conditions, statement)
                elif not conditions.active:
                    continue
                elif head == ".macro":
                    self.define(rest, _block(statement, remaining, (".macro",), (".endm", ".endmacro")))
                elif head in _REPETITIONS:
                    yield from self.repeat(head, rest, _block(statement, remaining, _REPETITIONS, (".endr",)))
                elif head in self.macros:
                    yield from self.use(statement)
                elif head == ".purgem":
                    self.macros.pop(rest, None)
                elif head == ".exitm" and self.depth:
                    raise _ExitMacro
                elif head in (".endm", ".endmacro", ".endr", ".exitm"):
                    raise InputError(f"this {head} is outside any block that it could end")
                else:
                    yield statement
        conditions.finish()

    def spend(self, count: int) -> None:
        self.budget -= count
        if self.budget < 0:
            raise InputError(f"macros and repetitions expand to more than {MOST_STATEMENTS:,} statements")

    def conditional(self, conditions: Conditions, statement: Statement) -> None:
        if statement.head == ".endif":
            conditions.close()
            return
        if statement.head.startswith(".if"):
            conditions.open(statement.line)
        if conditions.next_branch() and self.holds(statement.head, statement.rest):
            conditions.take()

    def holds(self, directive: str, text: str) -> bool:
        if directive == ".else":
            return True
        if directive in _SIGN_TESTS:
            return _SIGN_TESTS[directive](self.constant(text))
        if directive in (".ifdef", ".ifndef", ".ifnotdef"):
            return self.is_defined(text) == (directive == ".ifdef")
        if directive in (".ifb", ".ifnb"):
            return (not text) == (directive == ".ifb")
        if directive in (".ifc", ".ifnc", ".ifeqs", ".ifnes"):
            texts = [_unquoted(argument) for argument in split_arguments(text)]
            if len(texts) != 2:
                raise InputError(f"{directive} compares two texts, with a comma between them")
            return (texts[0] == texts[1]) == (directive in (".ifc", ".ifeqs"))
        raise InputError(f"there is no directive {directive}")

    def define(self, heading: str, body: list[Statement]) -> None:
        name, *written = _words(heading) or [""]
        if not re.fullmatch(NAME, name):
            raise InputError(".macro needs a name")
        if name in self.macros:
            raise InputError(f"the macro {name} is already defined")
        parameters = []
        for text in written:
            if not (match := _PARAMETER.fullmatch(text)):
                raise InputError(f"cannot read the parameter {text!r}")
            parameters.append(Parameter(*match.groups()))
        self.macros[name] = Macro(parameters, body)

    def use(self, statement: Statement) -> Iterator[Statement]:
        macro = self.macros[statement.head]
        values = _bind(statement, macro.parameters) | {"@": str(self.uses)}
        if self.depth == 100:
            raise SourceError(statement.line._replace(caller=None).explain("macros are nested 100 deep"))
        self.uses += 1
        self.depth += 1
        try:
            yield from self.expand(_substitute(macro.body, values, statement.line))
        except _ExitMacro:
            pass
        finally:
            self.depth -= 1

    def repeat(self, directive: str, heading: str, body: list[Statement]) -> Iterator[Statement]:
        if directive in (".rept", ".rep"):
            count = self.constant(heading)
            if count < 0:
                raise InputError(f"{directive} cannot repeat {count} times")
            self.spend(count)
            for _ in range(count):
                yield from self.expand(body)
            return
        name, *values = _words(heading) or [""]
        if not name:
            raise InputError(f"{directive} needs a name, and then its values")
        values = [_unquoted(value) for value in values]
        for value in ("".join(values) if directive == ".irpc" else values) or [""]:
            yield from self.expand(_substitute(body, {name: value}, None))


def _block(
    opener: Statement, remaining: Iterator[Statement], opening: tuple[str, ...], closing: tuple[str, ...]
) -> list[Statement]:
    """The statements up to the directive that closes `opener`."""
    body: list[Statement] = []
    depth = 1
    for statement in remaining:
        if statement.head in opening:
            depth += 1
        elif statement.head in closing:
            depth -= 1
        if depth == 0:
            return body
        body.append(statement)
    raise InputError(f"this {opener.head} has no {closing[0]}")


def _words(text: str) -> list[str]:
    """A macro's arguments. Commas separate them, and so do spaces that are not beside an operator."""
    words: list[str] = []
    for argument in split_arguments(text):
        if not argument.startswith('"'):
            argument = _SPACED_OPERATOR.sub(
                lambda match: match[0] if match[1] == "+=" else match[1] or "", argument
            )
        depth = 0
        for word in _ARGUMENT.findall(argument) or [""]:
            if depth > 0:
                words[-1] += f" {word}"
            else:
                words.append(word)
            depth += word.count("(") - word.count(")")
    return words


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(STRING, text) else text


def _bind(use: Statement, parameters: list[Parameter]) -> dict[str, str]:
    """The value of each parameter: by position, by name or by default."""
    names = [parameter.name for parameter in parameters]
    given: dict[str, str] = {}
    words = _words(use.rest)
    for position, word in enumerate(words):
        name, equals, value = word.partition("=")
        if equals and name in names and not value.startswith("="):
            given[name] = value
        elif position >= len(parameters):
            raise InputError(f"the macro {use.head} takes {len(parameters)} arguments, not {len(words)}")
        elif parameters[position].qualifier == "vararg":
            given[names[position]] = ", ".join(words[position:])
            break
        else:
            given[names[position]] = word
    for parameter in parameters:
        if parameter.qualifier == "req" and not given.get(parameter.name):
            raise InputError(f"the macro {use.head} needs a value for {parameter.name}")
    return {name: _unquoted(given.get(name) or default or "") for name, _, default in parameters}


def _substitute(body: list[Statement], values: dict[str, str], caller: Line | None) -> Iterator[Statement]:
    """`body` with each `\\name` replaced. A `\\()` ends a name, and goes when that name is replaced."""

    def replace(text: str) -> str:
        text = re.sub(r"\\(\w+|@)(?:\\\(\))?", lambda match: values.get(match[1], match[0]), text)
        return text if re.search(r"\\[\w@]", text) else text.replace("\\()", "")

    for line, head, rest in body:
        used = line._replace(caller=caller) if caller else line
        if "\\" not in head + rest:
            yield Statement(used, head, rest)
        elif head == ":":
            yield Statement(used, head, replace(rest))
        else:
            yield from statements(used, replace(f"{head} {rest}"))
