"""What fills the fullest tile. A `DoesNotFitError` carries a report of the same shape."""

from typing import Any

import numpy as np

from tilewright.program import Executable, Role
from tilewright.program.occupancy import fullest_tile, live_bytes
from tilewright.program.residents import largest_tensors


def memory_report(program: Executable) -> dict[str, Any]:
    memory, tiles = program.target.memory, program.target.tiles
    buffers, fullest = program.buffers, fullest_tile(program)
    live = buffers[
        (buffers["tile"] == fullest.tile)
        & (buffers["first"] <= fullest.moment)
        & (buffers["last"] >= fullest.moment)
    ]
    tensors: list[Any] = [
        (*program.labels[label], Role(role), size)
        for label, role, size in live[["label", "role", "size"]].tolist()
    ]
    code = program.code_end - memory.code_start
    peaks = live_bytes(buffers, tiles).max(axis=0) + code + memory.reserved
    step, operation = _step_at(program, fullest.moment)
    return {
        "fits": True,
        "cause": None,
        "tile": fullest.tile,
        "step": step,
        "operation": operation,
        "needed": fullest.constants + fullest.live,
        "available": memory.size - memory.reserved - fullest.code,
        "weights": fullest.constants,
        "state": int(live["size"][live["role"] == Role.STATE].sum()),
        "code": fullest.code,
        "tensors": largest_tensors(tensors),
        "advice": [],
        "tile_bytes": memory.size,
        "peak_bytes": {"least": int(peaks.min()), "median": int(np.median(peaks)), "most": int(peaks.max())},
    }


def _step_at(program: Executable, point: int) -> tuple[int, str]:
    """The superstep that has a program point, or the next, and the operation that it is busy with then."""
    number = 0
    for site, step in program.supersteps():
        number = site.number
        labels = [batch.label for batch in step.batches] + (
            step.exchange.label[:1].tolist() if step.exchange else []
        )
        if step.off_chip:
            labels.append(step.off_chip.label)
        if point < site.points.stop and labels:
            return number, program.describe(labels[max(point - site.points.start, 0)])
    return number, "the outputs"
