"""Computing a value straight into its home, which saves the copy at the end of an iteration or a run."""

from collections.abc import Container, Sequence
from dataclasses import replace

from tilewright.planner.plan import Compute, Move, Step, Tensor, nested


def coalesce(steps: Sequence[Step], homes: Container[Tensor]) -> tuple[list[Step], float]:
    """The steps of a block without the copies into `homes` that can be saved, and the cycles of those."""
    kept, saved = list(steps), 0.0
    for copy in [step for step in steps if isinstance(step, Move) and step.target in homes]:
        end = kept.index(copy)
        makers = [
            i for i, x in enumerate(kept[:end]) if isinstance(x, Compute) and x.results == (copy.source,)
        ]
        if makers and _can_write_home(kept[makers[0] :], copy):
            maker = kept[makers[0]]
            assert isinstance(maker, Compute)
            kept[makers[0]] = replace(maker, results=(copy.target,))
            del kept[end]
            saved += copy.cost.cycles
    return kept, saved


def _can_write_home(steps: Sequence[Step], copy: Move) -> bool:
    """Whether the first of a block's last steps could write where `copy` takes its result."""
    made, home = copy.source, copy.target.storage
    if made.alias or not copy.view.is_identity or made.layout != copy.target.layout:
        return False
    maker, *later = (step for step, _ in nested(steps) if step is not copy)
    if any(x.storage in (made, home) for step in later for x in (*step.operands, *step.results)):
        return False
    assert isinstance(maker, Compute)
    *sources, result = maker.kernel.operands
    return all(
        operand.name in result.may_share and tensor.layout == made.layout
        for operand, tensor in zip(sources, maker.operands, strict=True)
        if tensor.storage is home
    )
