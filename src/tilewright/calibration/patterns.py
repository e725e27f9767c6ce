"""The products that the user keeps in F16 by name."""

import difflib
import itertools
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from tilewright.arrays import Bools
from tilewright.errors import InputError
from tilewright.graph import Node
from tilewright.graph.products import Site


def kept_by_name(sites: Sequence[Site], patterns: Sequence[str]) -> dict[Node, Bools]:
    """Whether each product is kept in each iteration. Patterns match whole parts of a name, or any text."""
    kept = {site.node: np.zeros(site.iterations, bool) for site in sites}
    for pattern in patterns:
        matches = _matches(sites, f"*.{pattern}.*") or _matches(sites, f"*{pattern}*")
        if not (matches and pattern):
            close = difflib.get_close_matches(pattern, [site.node.origin.name for site in sites], 3, 0)
            raise InputError(
                f"no product's name matches {pattern!r}. The nearest are: {', '.join(close) or 'none'}"
            )
        for node, iteration in matches:
            kept[node][iteration] = True
    return kept


def _matches(sites: Sequence[Site], pattern: str) -> list[tuple[Node, int]]:
    return [
        (site.node, i)
        for site in sites
        for i in range(site.iterations)
        if any(fnmatchcase(f".{name}.", pattern) for name in _spellings(site.node.origin.name_in(i)))
    ]


def _spellings(name: str) -> list[str]:
    """Merged products answer to each of their names: "a.q+k" is also "a.q" and "a.k"."""
    each = itertools.product(*(part.split("+") for part in name.split(".")))
    return [name, *name.split("+"), *map(".".join, itertools.islice(each, 64))]
