"""Let a sum of partials do the additions that follow it, such as a product's bias and residual.

This is a pass over a finished Plan. It changes no layout and no move, so it can only save time, and the
search need not know of it. Only the sum in assembly can do it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.kernels.elementwise import Add
from tilewright.kernels.fused import Fused
from tilewright.kernels.partials_asm import SUM_AND_ADD, SUMS
from tilewright.numerics import DType
from tilewright.planner.costs import CostModel
from tilewright.planner.plan import Compute, Loop, Plan, Step, Tensor


def add_while_summing(plan: Plan, costs: CostModel) -> Plan:
    """Join each sum of partials with the next step, if that only adds to it and nothing else reads it."""
    readers = Counter(x.storage for step in plan.walk() for x in step.operands)
    readers.update(place.tensor.storage for _, place in plan.outputs)

    def joined(steps: Sequence[Step]) -> Iterator[Step]:
        held: Step | None = None
        for step in steps:
            if isinstance(step, Loop):
                step = replace(step, steps=tuple(joined(step.steps)))
            both = _in_one_call(held, step, readers, costs)
            if held and not both:
                yield held
            held = both or step
        if held:
            yield held

    return replace(plan, entries=tuple(replace(x, steps=tuple(joined(x.steps))) for x in plan.entries))


def _in_one_call(
    summing: Step | None, adding: Step, readers: Counter[Tensor], costs: CostModel
) -> Compute | None:
    if not (isinstance(summing, Compute) and isinstance(adding, Compute) and _only_adds(adding)):
        return None
    if summing.kernel not in (SUMS[DType.F16], *SUM_AND_ADD.values()):
        return None
    (total,), (result,) = summing.results, adding.results
    if total not in adding.operands or readers[total] != 1 or total.layout != result.layout:
        return None
    operands = (*summing.operands, *(x for x in adding.operands if x is not total))
    kernel = SUM_AND_ADD.get(len(operands) - 2)
    if not kernel or result.storage in [x.storage for x in operands]:
        return None
    cost = costs.compute(kernel, tuple(x.layout for x in (*operands, result)))
    return replace(summing, kernel=kernel, operands=operands, results=(result,), cost=cost)


def _only_adds(step: Compute) -> bool:
    """An addition of a mask is left alone, since only the elementwise kernels let it saturate quietly."""
    kernels = (
        [stage.kernel for stage in step.kernel.stages] if isinstance(step.kernel, Fused) else [step.kernel]
    )
    return step.has_plain_sums and all(isinstance(kernel, Add) for kernel in kernels)
