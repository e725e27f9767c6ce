"""The planner: from a Graph, which says what to compute, to a Plan, which says how the whole chip does it.

Read `search.py` first. It asks `strategies/` for the ways to do each operation. A strategy extends a
partial plan (`partial.py`) through a `Builder`, and gets its operands from `resharding.py`. Every step is
priced by `costs.py`.
"""

from tilewright.planner.entries import make_plan
from tilewright.planner.limits import Limits
from tilewright.planner.plan import Plan

__all__ = ["Limits", "Plan", "make_plan"]
