"""What a rule is: how to say one ATen operation with the Graph's builder.

A rule takes the Graph, a `Result`, and then the operation's own arguments under their own names.
Tensors arrive as values in the result's type, as PyTorch promotes them, except for those in `KEPT`.
A rule need not wrap a narrow integer, or give its result the right type: its caller does both.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tilewright.layout.view import Shape

Build = TypeVar("Build", bound=Callable[..., Any])

KEPT = (
    "condition",
    "mask",
    "attn_mask",
    "index",
    "indices",
    "offsets",
    "offs",
    "lengths",
    "repeats",
    "sorted_sequence",
    "boundaries",
)
"""Arguments that keep their own type."""


class Result(NamedTuple):
    """What PyTorch says that an operation gives."""

    shapes: list[Shape]
    dtype: str  # of the first

    @property
    def shape(self) -> Shape:
        return self.shapes[0]


class Rule(NamedTuple):
    build: Callable[..., Any]
    family: str
    examines: bool  # its operands are promoted among themselves, since its result is of another kind


RULES: dict[str, Rule] = {}


def rule(names: str, examines: bool = False) -> Callable[[Build], Build]:
    """`names` are separated by spaces, and stand for all their overloads.

    A name that starts with "operator." is Python's own arithmetic, on numbers that depend on data.
    """

    def register(build: Build) -> Build:
        family = getattr(build, "func", build).__module__.rpartition(".")[2]
        for name in names.split():
            RULES[name if "." in name else f"aten.{name}"] = Rule(build, family, examines)
        return build

    return register
