"""Do a small move before a loop, if it would do the same in every iteration.

A mask, a position or a table of angles is the same for each layer, and a layer wants it in a layout of its
own. A large one is still moved in each iteration, since its copy would take memory for the whole loop.
"""

from collections import Counter
from collections.abc import Sequence

from tilewright.planner.plan import Loop, Move, Step, Tensor, nested
from tilewright.planner.supersteps import SMALL_BYTES

MOST_HOISTED_BYTES = 2048
"""The most bytes on a tile that the targets of all the moves hoisted out of one loop may take."""


def hoist_invariant_moves(steps: Sequence[Step]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            body = hoist_invariant_moves(step.steps)
            hoisted = _invariant_moves(body)
            result += [*hoisted, Loop(tuple(x for x in body if x not in hoisted), step.count)]
        else:
            result.append(step)
    return tuple(result)


def _invariant_moves(body: Sequence[Step]) -> list[Move]:
    """The moves whose source the loop never changes, and whose target holds nothing else at any time."""
    writes = Counter(x.storage for step, _ in nested(body) for x in step.results)
    room = MOST_HOISTED_BYTES
    used: set[Tensor] = set()
    found = []
    for step in body:
        if isinstance(step, Move) and not step.source.advances and not writes[step.source.storage]:
            target, size = step.target, step.target.layout.largest_piece
            is_new = target.storage is target and not target.contents and target not in used
            if is_new and writes[target] == 1 and size <= min(SMALL_BYTES, room):
                found.append(step)
                writes[target], room = 0, room - size
        used.update(x.storage for inner, _ in nested([step]) for x in inner.operands)
    return found
