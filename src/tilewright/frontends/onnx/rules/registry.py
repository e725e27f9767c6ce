"""What a rule is: how to say one operator with the Graph's builder.

A rule takes a `Call`, the node's inputs in order, and its attributes by name. An attribute that it does
not name is refused. An input that later became an attribute, or the reverse, is one parameter.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tilewright.frontends.integers import IntegerGraph

Build = TypeVar("Build", bound=Callable[..., Any])


@dataclass
class Call:
    g: IntegerGraph
    version: int  # the opset in which the operator last changed
    types: list[str]  # NumPy's names, of the inputs that are given
    outputs: int
    result_type: str = ""  # for a rule to set, where no input has it


class Rule(NamedTuple):
    build: Callable[..., Any]
    static: Container[int]  # the inputs that must be known while compiling. They arrive as arrays


RULES: dict[str, Rule] = {}


def rule(names: str, static: Container[int] = ()) -> Callable[[Build], Build]:
    """`names` are separated by spaces."""

    def register(build: Build) -> Build:
        RULES.update(dict.fromkeys(names.split(), Rule(build, static)))
        return build

    return register


def integers(given: ArrayLike | None) -> list[int]:
    """Of an attribute or a static input, which may be absent."""
    return [] if given is None else [int(x) for x in np.ravel(given)]
