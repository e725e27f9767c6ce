"""A plan as nodes and edges: what a saved program keeps of it, and what the profiler's page draws.

These classes are part of the program file's format. `dot` writes them for Graphviz, and reads them from it.
"""

from typing import Any

import msgspec


class Group(msgspec.Struct, frozen=True):
    """Nodes that are drawn in one frame, such as the body of a loop."""

    label: str
    count: int = 1  # how many times its steps run, in each run of its parent
    parent: int | None = None  # an index into `Diagram.groups`, before its own


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tensor, or a step that reads and writes tensors."""

    lines: tuple[str, ...]  # the text that is shown in it
    is_step: bool = False
    operation: str = ""  # the name of the model's operation that it serves
    source: str = ""  # that operation's file and line
    cycles: tuple[int, int] | None = None  # a step's optimistic and conservative estimates, for one run
    missing_kernel: str = ""  # a kernel that does not exist, on which those estimates rest
    is_result: bool = False
    group: int | None = None  # the innermost, as an index into `Diagram.groups`


class Diagram(msgspec.Struct, frozen=True):
    """A directed graph. Its edges are pairs of indices into `nodes`, in the order in which the steps run."""

    nodes: tuple[Node, ...] = ()
    edges: tuple[tuple[int, int], ...] = ()
    groups: tuple[Group, ...] = ()

    def __post_init__(self) -> None:
        if not all(0 <= end < len(self.nodes) for edge in self.edges for end in edge):
            raise ValueError("an edge of the plan's diagram leads to no node")
        nested = all(x.parent is None or 0 <= x.parent < i for i, x in enumerate(self.groups))
        if not nested or not all(x.group is None or 0 <= x.group < len(self.groups) for x in self.nodes):
            raise ValueError("the plan's diagram names a group that it does not have")


def as_data(diagram: Diagram) -> Any:
    """The diagram as the lists and dicts of its JSON."""
    return msgspec.json.decode(msgspec.json.encode(diagram))
