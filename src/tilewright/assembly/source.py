"""Lines of source text, and what the C preprocessor and the macro expander both need to handle them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilewright.errors import InputError

STRING = r'"(?:\\.|[^"\\\n])*"'
CHARACTER = r"'(?:\\.|[^\\'\n])'"
_PIECE = re.compile(rf"{STRING}|{CHARACTER}|[(),]|[^(),\"']+|.")


class Line(NamedTuple):
    """Where something was written."""

    number: int
    text: str  # as it was written
    file: str = ""  # the included file that it is in
    caller: "Line | None" = None  # the line that used the macro that it is in

    def __str__(self) -> str:
        place = f"line {self.number} of {self.file}" if self.file else f"line {self.number}"
        return f"{place}, in a macro used at {self.caller}" if self.caller else place

    def explain(self, problem: str) -> str:
        shown = "".join(character if character.isprintable() else " " for character in self.text[:200])
        return f"{self}: {problem}\n    {shown.strip()}"


class SourceError(InputError):
    """An `InputError` that already names its line."""


@contextmanager
def at(line: Line) -> Iterator[None]:
    """Give an `InputError` that is raised inside the line that caused it."""
    try:
        yield
    except SourceError:
        raise
    except InputError as error:
        raise SourceError(line.explain(str(error))) from None
    except RecursionError:
        raise SourceError(line.explain("macros or parentheses are nested too deeply")) from None


def split_arguments(text: str) -> list[str]:
    """Cut `text` at the commas that are outside parentheses and strings."""
    if not text.strip():
        return []
    arguments, depth = [""], 0
    for piece in _PIECE.findall(text):
        if piece == "," and depth == 0:
            arguments.append("")
        else:
            if piece == "(":
                depth += 1
            elif piece == ")":
                depth -= 1
            arguments[-1] += piece
    return [argument.strip() for argument in arguments]


class Conditions:
    """The conditional blocks that are open. `sign` begins their directives: "#" or "."."""

    def __init__(self, sign: str) -> None:
        self.sign = sign
        self.lines: list[Line] = []
        self.states: list[str] = []  # "taking" this branch, "waiting" for one, or "done"

    @property
    def active(self) -> bool:
        return not self.states or self.states[-1] == "taking"

    def open(self, line: Line) -> None:
        self.states.append("waiting" if self.active else "done")
        self.lines.append(line)

    def next_branch(self) -> bool:
        """Move to a block's next branch, and say whether its condition matters."""
        self._require_open("else")
        if self.states[-1] == "taking":
            self.states[-1] = "done"
        return self.states[-1] == "waiting"

    def take(self) -> None:
        self.states[-1] = "taking"

    def close(self) -> None:
        self._require_open("endif")
        self.states.pop()
        self.lines.pop()

    def finish(self) -> None:
        if self.lines:
            raise SourceError(self.lines[-1].explain(f"this {self.sign}if has no {self.sign}endif"))

    def _require_open(self, directive: str) -> None:
        if not self.states:
            raise InputError(f"this {self.sign}{directive} has no {self.sign}if")
