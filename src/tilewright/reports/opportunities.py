"""Which missing kernel would be worth writing: plan again as if it existed. All figures are estimates."""

from collections import Counter
from dataclasses import replace
from typing import Any

from tilewright.diagram import as_data
from tilewright.diagram.dot import to_dot
from tilewright.graph.module import MAIN, Module
from tilewright.pipeline import Compiled
from tilewright.planner import Plan, make_plan
from tilewright.planner.choices import Choices
from tilewright.planner.imagined import CAST_AND_PACK, CAUTION, PACK, imagined_library, with_assumptions
from tilewright.progress import track
from tilewright.reports.drawing import draw


def opportunities_report(compiled: Compiled) -> dict[str, Any]:
    real, limits = compiled.plan, compiled.limits
    module = Module.of({MAIN: (compiled.graph, ())})

    def imagining(kernels: set[str] | None) -> Plan:
        """The best plan that may assume these missing kernels, or any."""
        library = imagined_library(limits.library, kernels or {PACK, CAST_AND_PACK})
        imagined = replace(limits, library=library)
        plan = real if library is limits.library else make_plan(module, imagined, Choices())
        plan = with_assumptions(plan, limits.costs, imagined.costs, kernels)
        return plan if plan.estimated_cycles < real.estimated_cycles and _uses(plan) else real

    best = imagining(None)
    ranked: list[dict[str, Any]] = []
    plans = [best]
    for name in track("Imagining kernels", sorted({kernel for kernel, _ in _uses(best)})):
        plans.append(plan := imagining({name}))
        ranked.append(
            {
                "kernel": name,
                "saves_optimistic": real.estimated_cycles - plan.estimated_cycles,
                "saves_conservative": _sure_saving(plan, real),
                "operations": [
                    operation for kernel, operation in _uses(best) + _uses(plan) if kernel == name
                ],
            }
        )
    best = min(plans, key=lambda plan: plan.estimated_cycles)
    diagram = draw(best)
    return {
        "real_cycles": real.estimated_cycles,
        "optimistic_cycles": best.estimated_cycles,
        "conservative_cycles": _conservative(best),
        "kernels": sorted(ranked, key=lambda row: -row["saves_optimistic"]),
        "diagram": as_data(diagram),
        "dot": to_dot(diagram),
        "real_dot": to_dot(draw(real)),
    }


def _uses(plan: Plan) -> Counter[tuple[str, str]]:
    """Each missing kernel, with an operation that assumes it."""
    return Counter((step.assumption.kernel, step.origin.name) for step in plan.walk() if step.assumption)


def _sure_saving(plan: Plan, real: Plan) -> int:
    """The cycles by which a plan beats the real one at the conservative price.

    A step goes back to the real kernels where they are then cheaper. If the plan is still the slower, the
    real plan would be kept, so the saving is 0.
    """
    uses = [(step.assumption, runs) for step, runs in plan.runs() if step.assumption]
    added = sum(runs * (min(CAUTION * use.cycles, use.instead_of) - use.cycles) for use, runs in uses)
    return max(real.estimated_cycles - plan.estimated_cycles - round(added), 0)


def _conservative(plan: Plan) -> int:
    assumed = sum(runs * step.assumption.cycles for step, runs in plan.runs() if step.assumption)
    return round(plan.estimated_cycles + (CAUTION - 1) * assumed)
