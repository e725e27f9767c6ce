"""Planning until a plan can be placed.

The search only estimates a tile's memory. The placer knows it, so when it cannot place a plan, what it
found missing, with a margin for packing, is taken off the memory that the plan used. That is the limit for
the next search.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

from tilewright.errors import DoesNotFitError
from tilewright.graph.module import Module
from tilewright.planner.capacity import USUAL_WASTE
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Plan

ATTEMPTS = 5
HOPELESS = 1.5
"""If a second or later plan still needs this many times the memory that there is, no more are tried."""
LEAST_CUT = 1 / 16
"""The share of its memory that a plan gives up for each failure so far, if its bytes should have fitted."""
CODE_PRICE_STEP = 8
"""How many times dearer code becomes when it did not fit."""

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
    """The limits for another try."""
    limits = planned.limits
    failures = limits.failures + 1
    if shortage.report["cause"] == "code":  # less room would mean more rounds, and so more code
        return replace(limits, failures=failures, byte_price=CODE_PRICE_STEP * limits.byte_price)
    # The placer's figures include the real code, and whatever the search's estimate missed.
    needed, available = _bytes_of(shortage)
    used = min(planned.plan.outcome.memory, limits.room)
    shortfall = needed + min(USUAL_WASTE, used // 4) - available
    cut = min(max(shortfall, int(LEAST_CUT * failures * used)), used // 2)
    return replace(limits, failures=failures, room=used - cut, byte_price=failures * limits.byte_price)


def _bytes_of(shortage: DoesNotFitError) -> tuple[int, int]:
    """What the fullest tile needed, and what it had."""
    return cast(int, shortage.report["needed"]), cast(int, shortage.report["available"])


def _excess(shortage: DoesNotFitError) -> float:
    """How many times what there is a plan needed."""
    needed, available = _bytes_of(shortage)
    return needed / max(available, 1)
