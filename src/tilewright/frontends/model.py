"""What every front end gives: a Graph, and how its framework passes values in and out."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.graph import Block
from tilewright.program.provenance import GeneratorShape

Text = str | tuple[str, str]
"""A text, or a pair that a model reads together, such as a question and a passage."""

FEWEST_CODES = 256
"""A smaller tensor is not taken for quantised weights."""

Sample = Path | Text | Array
"""What preprocessing takes: an image's path or pixels, a text, or a sound's path or values."""


class Convention:
    """Inputs by position or by name; one output as itself, and several as a tuple."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A call's arguments in the order of the Graph's inputs."""
        return bind(self.names, args, kwargs)

    def flatten_sample(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """As `flatten`, for example inputs and samples, which may hold arguments that a call may not."""
        return self.flatten(args, kwargs)

    def rebuild(self, outputs: Sequence[Array]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def bind(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """A call's arguments in the order of `names`."""
    takes = f"the model takes {len(names)} {'input' if len(names) == 1 else 'inputs'} ({', '.join(names)})"
    known = set(names)
    if unknown := [name for name in kwargs if name not in known]:
        raise InputError(f"{takes}, and none is named {unknown[0]!r}")
    if len(args) > len(names):
        raise InputError(f"{takes}, but was given {len(args)}")
    if twice := [name for name in names[: len(args)] if name in kwargs]:
        raise InputError(f"{takes}, and {twice[0]} was given twice")
    if missing := [name for name in names[len(args) :] if name not in kwargs]:
        raise InputError(f"{takes}, but {missing[0]} is missing")
    return [*args, *(kwargs[name] for name in names[len(args) :])]


@dataclass(frozen=True)
class Model:
    name: str
    graph: Block
    output_names: Sequence[str]
    convention: Convention
    reference: Callable[..., Sequence[Array]]  # takes and gives flat NumPy arrays
    reference_name: object = "the Graph in F32"  # `str` of it, after a run, says what the reference was
    precision: str = "model"  # when the user names none
    output_types: Sequence[str] = ()  # NumPy's names, where the model's differ from the Graph's
    classes: Sequence[str] = ()  # what a classifier's first output means
    multi_label: bool = False  # whether each class is a question of its own, with a sigmoid for its answer
    inputs: Sequence[Array] | None = None  # real ones, if the front end was given any
    stored_outputs: Sequence[Array] | None = None  # what a snapshot says that those inputs give
    notices: Sequence[str] = ()  # sentences on what the front end has ignored
    quantised: bool = False  # whether it holds weights as codes with scales, which the Graph has expanded
    generator: GeneratorShape | None = None  # set if it is an entry point of a generator
    preprocess: Callable[[Sequence[Sample]], list[list[Array]]] | None = None
    """Turns samples into the inputs of as many runs as they need. The first ones fill up the last batch."""
    postprocess: Callable[[Sequence[Array]], dict[str, Any]] | None = None
    """Turns the outputs for `inputs` into results that a person can read, as plain data by their kind."""
    hints: Sequence[str] = ()  # sentences on how to get such results, where a run gives none
    graph_sharing: Callable[[Collection[Hashable]], Block] | None = None
    """Gives the graph again, with the state of these keys in place of the weights that it read there."""
