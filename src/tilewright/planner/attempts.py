"""Planning until a plan can be placed.

The search only estimates a tile's memory. The placer knows it, so when it cannot place a plan, what it
found missing is taken off the limit and the search runs again.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

from tilewright.errors import DoesNotFitError
from tilewright.graph.module import Module
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Plan

ATTEMPTS = 5
HOPELESS = 1.5
"""If a second or later plan still needs this many times the memory that there is, no more are tried."""

Placed = TypeVar("Placed")


class Planned(NamedTuple):
    """A plan, with the Graph that it computes and the limits that it was found under."""

    module: Module
    limits: Limits
    plan: Plan


def until_placed(
    limits: Limits, plan: Callable[[Limits], Planned], place: Callable[[Plan], Placed]
) -> tuple[Planned, Placed]:
    """Plan under ever tighter limits until `place` raises no DoesNotFitError, or raise the nearest miss."""
    shortages = []
    for attempt in range(ATTEMPTS):
        planned = plan(limits)
        try:
            return planned, place(planned.plan)
        except DoesNotFitError as shortage:
            shortages.append(shortage)
            if attempt and _excess(shortage) > HOPELESS:
                break
            limits = _tightened(planned, shortage)
    raise min(shortages, key=_excess)


def _tightened(planned: Planned, shortage: DoesNotFitError) -> Limits:
    limits = planned.limits
    failures = limits.failures + 1
    if shortage.report["cause"] == "code":
        return replace(limits, failures=failures, byte_price=8 * limits.byte_price)
    room = int(limits.room * (1 - 0.12 * failures))
    return replace(limits, failures=failures, room=room, byte_price=failures * limits.byte_price)


def _excess(shortage: DoesNotFitError) -> float:
    """How many times what there is a plan needed."""
    needed, available = (cast(int, shortage.report[key]) for key in ("needed", "available"))
    return needed / max(available, 1)
