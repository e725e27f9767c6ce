"""The C preprocessor that a `.S` file goes through first: comments, #define, #if and #include."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilewright.assembly import expressions
from tilewright.assembly.source import CHARACTER, STRING, Conditions, Line, SourceError, at, split_arguments
from tilewright.errors import InputError

_COMMENT = re.compile(rf"({STRING}|{CHARACTER})|//[^\n]*|/\*.*?\*/|(/\*)", re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)")
_USES_DIRECTIVES = re.compile(
    r"^[\s\ufeff]*#((define|include|if|ifdef|ifndef|error)\b|\s*endif\s*$)", re.MULTILINE
)
_DEFINITION = re.compile(r"([A-Za-z_]\w*)(?:\(([^)]*)\))?\s*(.*)")
_DEFINED = re.compile(r"\bdefined\b\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_WORD = re.compile(rf"{STRING}|\w+")
_BODY_TOKEN = re.compile(rf"{STRING}|\s*##\s*|#\s*\w+|\w+|.")


class Definition(NamedTuple):
    parameters: list[str] | None  # None if it is used without parentheses
    body: str


class Preprocessor:
    def __init__(self, defines: Mapping[str, str], includes: Mapping[str, str]) -> None:
        self.definitions = {name: Definition(None, body) for name, body in defines.items()}
        self.includes = includes

    def lines(self, text: str, file: str = "") -> Iterator[tuple[Line, str]]:
        """Each line that remains, with its definitions replaced."""
        conditions = Conditions("#")
        is_plain = not _USES_DIRECTIVES.search(text)  # and so "# if it is zero" is a comment
        for line, content in _logical_lines(text, file):
            with at(line):
                directive = None if is_plain else _DIRECTIVE.match(content)
                if not directive:
                    if conditions.active:
                        yield line, self.replace(content)
                elif directive[1] in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
                    self.conditional(conditions, line, directive[1], directive[2].strip())
                elif conditions.active:
                    yield from self.directive(directive[1], directive[2].strip())
        conditions.finish()

    def conditional(self, conditions: Conditions, line: Line, name: str, rest: str) -> None:
        if name == "endif":
            conditions.close()
            return
        if name.startswith("if"):
            conditions.open(line)
        if conditions.next_branch() and self.holds(name, rest):
            conditions.take()

    def holds(self, name: str, condition: str) -> bool:
        if name == "else":
            return True
        if name in ("ifdef", "ifndef"):
            return (condition in self.definitions) == (name == "ifdef")
        known = _DEFINED.sub(lambda match: str(int((match[1] or match[2]) in self.definitions)), condition)
        return bool(expressions.parse(self.replace(known), lambda _: 0, expressions.C))

    def directive(self, name: str, rest: str) -> Iterator[tuple[Line, str]]:
        """Any other line that begins with # is a comment."""
        if name == "define":
            if not (match := _DEFINITION.fullmatch(rest)):
                raise InputError("#define needs a name")
            parameters = None if match[2] is None else split_arguments(match[2])
            self.definitions[match[1]] = Definition(parameters, match[3])
        elif name == "undef":
            self.definitions.pop(rest, None)
        elif name == "error":
            raise InputError(f"#error {rest}")
        elif name == "include":
            file = self.replace(rest).strip('"<>')
            if file not in self.includes:
                raise InputError(f"{file} is not among the texts that were given as `includes`")
            yield from self.lines(self.includes[file], file)

    def replace(self, text: str, hidden: frozenset[str] = frozenset()) -> str:
        """`hidden` holds the definitions that are being replaced, which may not use themselves."""
        result, position = "", 0
        while word := _WORD.search(text, position):
            result += text[position : word.start()]
            name, position = word[0], word.end()
            definition = None if name in hidden else self.definitions.get(name)
            if definition and definition.parameters is None:
                result += self.replace(self.substitute(definition.body, {}, hidden), hidden | {name})
            elif definition and text[position:].lstrip().startswith("("):
                arguments, position = _call(text, position, name, definition.parameters or [])
                result += self.replace(self.substitute(definition.body, arguments, hidden), hidden | {name})
            else:
                result += name
        return result + text[position:]

    def substitute(self, body: str, arguments: dict[str, str], hidden: frozenset[str]) -> str:
        """Put the arguments into a body. `#x` quotes one, and `##` joins two words."""
        tokens = ["", *_BODY_TOKEN.findall(body), ""]
        result = ""
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if token in arguments:
                joined = "##" in (before.strip(), after.strip())
                result += arguments[token] if joined else self.replace(arguments[token], hidden)
            elif token.startswith("#") and token[1:].strip() in arguments:
                result += f'"{arguments[token[1:].strip()]}"'
            elif token.strip() != "##":
                result += token
        return result


def _call(text: str, start: int, name: str, parameters: list[str]) -> tuple[dict[str, str], int]:
    """The arguments in the parentheses that follow `start`, and the position after them."""
    opening, depth = text.index("(", start), 0
    for end in range(opening, len(text)):
        if text[end] == "(":
            depth += 1
        elif text[end] == ")":
            depth -= 1
        if depth == 0:
            break
    else:
        raise InputError(f"the arguments of {name} have no closing parenthesis on this line")
    given = split_arguments(text[opening + 1 : end])
    if parameters[-1:] == ["..."]:
        fixed = len(parameters) - 1
        parameters, given = [*parameters[:fixed], "__VA_ARGS__"], [*given[:fixed], ", ".join(given[fixed:])]
    if len(parameters) == 1 and not given:
        given = [""]
    if len(given) != len(parameters):
        raise InputError(f"{name} takes {len(parameters)} arguments, not {len(given)}")
    return dict(zip(parameters, given, strict=True)), end + 1


def _logical_lines(text: str, file: str) -> Iterator[tuple[Line, str]]:
    """Lines without their comments. One that ends in a backslash is joined to the next."""
    written = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))

    def blank(match: re.Match[str]) -> str:
        if match[2]:
            number = match.string.count("\n", 0, match.start()) + 1
            raise SourceError(Line(number, written[number - 1], file).explain("this comment has no end"))
        return match[1] or " " + "\n" * match[0].count("\n")

    pending, first = "", 0
    for index, content in enumerate([*_COMMENT.sub(blank, "\n".join(written)).split("\n"), ""]):
        if content.rstrip().endswith("\\"):
            pending += content.rstrip()[:-1]
            continue
        if (pending + content).strip():
            yield Line(first + 1, written[first], file), pending + content
        pending, first = "", index + 1
