"""The ways to carry out each kind of operation. A strategy yields a draft for each way."""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.graph import Node, Op
from tilewright.planner.draft import Draft
from tilewright.planner.strategies import elementwise, indexing, products, reductions, rows, views

STRATEGIES: dict[type[Op], Callable[[Node, Any, Draft], Iterator[Draft]]] = {
    kind: strategy
    for family in (elementwise, indexing, products, reductions, rows, views)
    for kind, strategy in family.STRATEGIES.items()
}
