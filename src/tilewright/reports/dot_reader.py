"""Reading the DOT of a plan: values and steps with labels, and the edges between them.

It takes the language's statements, subgraphs, comments and quoting, and keeps only what a drawing needs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape

_TOKEN = re.compile(
    r"""\s+ | //[^\n]* | \#[^\n]* | /\*.*?\*/
      | (?P<quoted> "(?:[^"\\]|\\.)*" )
      | (?P<mark> -> | [{}\[\]=;,] )
      | (?P<word> -?[\w.]+ )
      | (?P<stray> . )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "l": "\n", "r": "\n", "\n": ""}

Attributes = dict[str, str]


@dataclass
class Digraph:
    nodes: dict[str, Attributes] = field(default_factory=dict)  # `group` is the label of a node's subgraph
    edges: list[tuple[str, str]] = field(default_factory=list)


class _Tokens:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.found = [token for token in _TOKEN.finditer(text) if token.lastgroup]

    def take(self, *wanted: str) -> bool:
        """Step over the next token if it is one of these marks or keywords."""
        matches = self.at < len(self.found) and self.found[self.at][0].lower() in wanted
        self.at += matches
        return matches

    def name(self) -> str:
        if self.at == len(self.found):
            raise ValueError("it ends before its last closing brace")
        token = self.found[self.at]
        if token.lastgroup not in ("word", "quoted"):
            line = self.text.count("\n", 0, token.start()) + 1
            raise ValueError(f"line {line} has {token[0]!r} where a name should be")
        self.at += 1
        if token.lastgroup == "word":
            return token[0]
        return _as_shown(token[0][1:-1])

    def attributes(self) -> Iterator[tuple[str, str]]:
        while self.take("["):
            while not self.take("]"):
                name = self.name().lower()
                yield name, self.name() if self.take("=") else "true"
                self.take(",", ";")


def _as_shown(text: str) -> str:
    """As Graphviz shows it: with its backslash escapes and character entities."""
    text = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text, flags=re.DOTALL)
    return re.sub(r"&#?\w+;", lambda match: unescape(match[0]), text)


def read_dot(text: str) -> Digraph:
    """Raises ValueError, with the line, if the text is not a digraph."""
    tokens, graph = _Tokens(text), Digraph()
    tokens.take("strict")
    if not tokens.take("digraph"):
        raise ValueError("it does not begin with `digraph`")
    _block(tokens, graph, {})
    return graph


def _block(tokens: _Tokens, graph: Digraph, defaults: Attributes) -> tuple[str, set[str]]:
    """Reads from an optional name to the closing brace. Gives the block's label and the nodes in it."""
    if not tokens.take("{") and not (tokens.name() and tokens.take("{")):
        raise ValueError("a graph has no opening brace")
    own: Attributes = {}
    members: set[str] = set()
    while not tokens.take("}"):
        if tokens.take("subgraph"):
            label, inside = _block(tokens, graph, dict(defaults))
            for name in inside if label else ():
                graph.nodes[name].setdefault("group", label)
        elif tokens.take("node"):
            defaults.update(tokens.attributes())
        elif tokens.take("graph"):
            own.update(tokens.attributes())
        elif tokens.take("edge"):
            dict(tokens.attributes())
        elif not tokens.take(";", ","):
            chain = [tokens.name()]
            if tokens.take("="):
                own[chain[0].lower()] = tokens.name()
                continue
            while tokens.take("->"):
                chain.append(tokens.name())
                graph.edges.append((chain[-2], chain[-1]))
            members.update(name for name in chain if name not in graph.nodes)
            for name in chain:
                graph.nodes.setdefault(name, {"label": name} | defaults)
            attributes = dict(tokens.attributes())
            graph.nodes[chain[0]].update(attributes if len(chain) == 1 else {})
    return own.get("label", ""), members
