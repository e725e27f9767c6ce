"""The ways to carry out each kind of operation.

A strategy is a generator. It takes an operation and a `Request`, and yields a `Builder` for each way that
is worth pricing. For each way it fetches the operands into the layouts that its kernel takes, computes,
and says where the results are. `reductions.py` is a short example.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.graph import Op
from tilewright.planner.builder import Builder, Request
from tilewright.planner.strategies import (
    elementwise,
    indexing,
    links,
    packed,
    products,
    reductions,
    rows,
    scatter,
    sorting,
    user,
    views,
)

STRATEGIES: dict[type[Op], Callable[[Any, Request], Iterator[Builder]]] = {
    kind: strategy
    for family in (
        elementwise,
        indexing,
        links,
        packed,
        products,
        reductions,
        rows,
        scatter,
        sorting,
        user,
        views,
    )
    for kind, strategy in family.STRATEGIES.items()
}
