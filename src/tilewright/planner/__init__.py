"""The second form: how the whole chip computes a Graph."""

from tilewright.planner.limits import Limits
from tilewright.planner.plan import Plan
from tilewright.planner.search import make_plan

__all__ = ["Limits", "Plan", "make_plan"]
