"""Diagrams in Graphviz's DOT, with the conventions of osmarks/ipu-stack's opportunity graphs.

A box is a tensor, and is bold if it is a result. An ellipse is a step. Its label ends with its optimistic
and conservative cycles, and with the set of missing kernels that it assumes. It is red if there are any.
"""

import itertools
import re
import threading
from collections.abc import Iterator, Mapping
from html import unescape
from typing import Any

from tilewright.diagram import Diagram, Group, Node

Attributes = dict[str, str]

NO_ASSUMPTIONS = "{}"
DEEPEST_NESTING = 8
"""Of braces. The time that pydot takes doubles with each level."""

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ESCAPES = {"n": "\n", "l": "\n", "r": "\n", "\n": ""}
_PARSER_LOCK = threading.Lock()  # pydot's parser is not safe for threads


def to_dot(diagram: Diagram) -> str:
    """The diagram as a digraph, with a cluster for each group."""
    counters = {False: itertools.count(), True: itertools.count()}
    names = [f"{'s' if node.is_step else 'v'}{next(counters[node.is_step])}" for node in diagram.nodes]

    def statements(group: int | None) -> Iterator[str]:
        for name, node in zip(names, diagram.nodes, strict=True):
            if node.group == group:
                yield f"{name} [{_attributes_of(node)}];"
        for index, inner in enumerate(diagram.groups):
            if inner.parent == group:
                yield f"subgraph cluster_{index} {{ label={_quoted(inner.label)};"
                yield from (f"  {line}" for line in statements(index))
                yield "}"

    lines = [
        "rankdir=TB; nodesep=0.2; ranksep=0.35;",
        "node [fontname=monospace,fontsize=11];",
        *statements(None),
        *(f"{names[source]} -> {names[target]};" for source, target in diagram.edges),
    ]
    return "\n".join(["digraph plan {", *(f"  {line}" for line in lines), "}"])


def _attributes_of(node: Node) -> str:
    if not node.is_step:
        tooltip = f"{node.operation} ({node.source})" if node.source else node.operation
        box = f"shape=box,label={_quoted(*node.lines)},tooltip={_quoted(tooltip)}"
        return f"{box},penwidth=3" if node.is_result else box
    label = _quoted(*node.lines) if node.missing_kernel else _quoted(*node.lines, NO_ASSUMPTIONS)
    color = "red" if node.missing_kernel else "black"
    operation = _quoted(node.operation)
    return f"label={label},color={color},operation={operation},xlabel={operation}"


def _quoted(*lines: str) -> str:
    """A string that shows these lines as they are. Graphviz would read backslashes and HTML's entities."""
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'


def _unquoted(word: str) -> str:
    """The text that Graphviz shows for a name or a string."""
    if not word.startswith('"'):
        return word
    text = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), word[1:-1], flags=re.DOTALL)
    return re.sub(r"&#?\w+;", lambda match: unescape(match[0]), text)


class _Builder:
    """Gathers DOT's statements. A node belongs to the group in which it is first mentioned."""

    def __init__(self) -> None:
        self.nodes: dict[str, Attributes] = {}
        self.group_of: dict[str, int | None] = {}
        self.edges: list[tuple[str, str]] = []
        self.groups: list[Group] = []

    def add_node(self, name: str, group: int | None, defaults: Attributes, own: Attributes) -> None:
        self.nodes.setdefault(name, {"label": name} | defaults).update(own)
        self.group_of.setdefault(name, group)

    def add_group(self, label: str, parent: int | None) -> int:
        loop = re.fullmatch(r"repeat (\d+)", label)
        self.groups.append(Group(label, int(loop[1]) if loop else 1, parent))
        return len(self.groups) - 1

    def finish(self) -> Diagram:
        index = {name: i for i, name in enumerate(self.nodes)}
        return Diagram(
            tuple(_node_from(attributes, self.group_of[name]) for name, attributes in self.nodes.items()),
            tuple((index[source], index[target]) for source, target in self.edges),
            tuple(self.groups),
        )


def _node_from(attributes: Attributes, group: int | None) -> Node:
    label, tooltip = attributes["label"], attributes.get("tooltip", "")
    lines = tuple(line for line in label.split("\n") if line not in ("", NO_ASSUMPTIONS))
    is_step = attributes.get("shape") != "box"
    origin = re.fullmatch(r"(.*) \(([^()]*:\d+)\)", tooltip, re.DOTALL)
    operation, source = origin.groups() if origin else (tooltip, "")
    cycles = None
    if is_step and (figures := re.search(r"^(\d[\d,]*) / (\d[\d,]*) cycles", label, re.MULTILINE)):
        cycles = int(figures[1].replace(",", "")), int(figures[2].replace(",", ""))
    missing_kernel = ""
    if attributes.get("color") == "red" and lines:
        named = re.search(r'\{MissingKernel\("(.*)"\)\}$', label, re.DOTALL)
        missing_kernel = (named[1] if named else lines[-1]).replace("\n", " ")
    is_result = float(attributes.get("penwidth", 1)) > 1
    operation = attributes.get("operation", operation)
    return Node(lines, is_step, operation, source, cycles, missing_kernel, is_result, group)


def from_dot(text: str) -> Diagram:
    """Read anybody's digraph. Raises ValueError, with the line, if the text is not one."""
    from pydot.dot_parser import GraphParser
    from pyparsing import ParseBaseException

    braces = re.findall(r"[{}]", re.sub(_QUOTED, "", text, flags=re.DOTALL))
    if max(itertools.accumulate(1 if x == "{" else -1 for x in braces), default=0) > DEEPEST_NESTING:
        raise ValueError(f"its braces are nested more than {DEEPEST_NESTING} deep")
    try:
        with _PARSER_LOCK:
            graph = GraphParser.parser.parse_string(text, parse_all=True)[0]
    except ParseBaseException as error:
        found = error.line[error.column - 1 :].strip()
        cause = f"line {error.lineno} is wrong from {found[:40]!r}" if found else "it ends too soon"
        raise ValueError(f"it is not a digraph in DOT: {cause}") from None
    if graph.get_type() != "digraph":
        raise ValueError("it does not begin with `digraph`")
    builder = _Builder()
    _add_statements(builder, graph, None, {})
    return builder.finish()


def _add_statements(builder: _Builder, graph: Any, group: int | None, inherited: Attributes) -> None:
    """Add the nodes, edges and subgraphs of one of pydot's graphs, in the order of its text."""
    import pydot

    defaults = dict(inherited)
    for item in sorted([*graph.get_nodes(), *graph.get_edges(), *graph.get_subgraphs()], key=_position):
        attributes = _plain(item.get_attributes())
        if isinstance(item, pydot.Edge):
            source, target = item.get_source(), item.get_destination()
            if not (isinstance(source, str) and isinstance(target, str)):
                raise ValueError("it has an edge to or from a subgraph")
            builder.edges.append((_unquoted(source), _unquoted(target)))
            for name in builder.edges[-1]:
                builder.add_node(name, group, defaults, {})
        elif isinstance(item, pydot.Subgraph):
            for stated in item.get_graph_defaults() or ():
                attributes |= _plain(stated)
            inner = builder.add_group(attributes["label"], group) if attributes.get("label") else group
            _add_statements(builder, item, inner, defaults)
        elif item.get_name() == "node":
            defaults |= attributes
        elif item.get_name() not in ("graph", "edge"):
            builder.add_node(_unquoted(item.get_name()), group, defaults, attributes)


def _position(item: Any) -> int:
    return int(item.get_sequence())


def _plain(attributes: Mapping[str, str | None]) -> Attributes:
    return {name.lower(): _unquoted(value or "true") for name, value in attributes.items()}


def from_version1(text: str) -> Diagram:
    """Upgrade the DOT that a version 1 program file holds. Raises ValueError if it is damaged.

    That text has one statement on each line. pydot would add seconds to the opening of a large program.
    """
    builder, group = _Builder(), None
    for line in map(str.strip, text.split("\n")):
        if loop := re.fullmatch(r'subgraph \w+ \{ label="(.*)";', line):
            group = builder.add_group(loop[1], None)
        elif line == "}":
            group = None
        elif edge := re.fullmatch(r"(\w+) -> (\w+);", line):
            builder.edges.append((edge[1], edge[2]))
            for name in edge.groups():
                builder.add_node(name, group, {}, {})
        elif node := re.fullmatch(r"([sv]\d+) \[(.*)\];", line):
            builder.add_node(node[1], group, {}, _plain(dict(re.findall(rf"(\w+)=({_QUOTED}|\w+)", node[2]))))
    return builder.finish()
