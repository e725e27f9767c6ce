"""Patterns, by which the user names what to keep in a wider type."""

import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import TypeVar

import numpy as np

from tilewright.arrays import Bools
from tilewright.errors import InputError
from tilewright.graph import Node
from tilewright.graph.products import Site

Item = TypeVar("Item")

_EXTENTS = {"name": ".{}.", "parts": "*.{}.*", "text": "*{}*"}
"""What a pattern may have to match: a whole name, whole parts of it between dots, or any text in it."""


def kept_by_name(sites: Sequence[Site], patterns: Sequence[str]) -> dict[Node, Bools]:
    """Whether each product is kept in each iteration. Patterns match whole parts of a name, or any text."""
    kept = {site.node: np.zeros(site.iterations, bool) for site in sites}
    names = {
        (site.node, i): [site.node.origin.name_in(site.first + i)]
        for site in sites
        for i in range(site.iterations)
    }
    for pattern in patterns:
        found = matches(names, pattern, "parts") or matches(names, pattern, "text")
        if not found:
            raise no_match("product", pattern, [site.node.origin.name for site in sites])
        for node, iteration in found:
            kept[node][iteration] = True
    return kept


def matches(names: Mapping[Item, Sequence[str]], pattern: str, extent: str) -> list[Item]:
    """The items that have a name that the pattern matches, to one of the `_EXTENTS`."""

    @cache
    def is_match(name: str) -> bool:
        return any(fnmatchcase(f".{x}.", _EXTENTS[extent].format(pattern)) for x in _spellings(name))

    return [item for item, own in names.items() if pattern and any(map(is_match, own))]


def no_match(noun: str, pattern: str, names: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(pattern, list(dict.fromkeys(names)), 3, 0)
    return InputError(f"no {noun}'s name matches {pattern!r}. The nearest are: {', '.join(close) or 'none'}")


def _spellings(name: str) -> list[str]:
    """Merged products answer to each of their names: "a.q+k" is also "a.q" and "a.k"."""
    each = itertools.product(*(part.split("+") for part in name.split(".")))
    return [name, *name.split("+"), *map(".".join, itertools.islice(each, 64))]
