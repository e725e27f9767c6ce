"""What fills the fullest tile. A `DoesNotFitError` carries a report of the same shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.program import Executable, Role
from tilewright.program.occupancy import fullest_tile, live_bytes
from tilewright.program.residents import largest_tensors
from tilewright.program.system import System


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


def resident_bytes(program: Executable) -> dict[str, int]:
    """The weights and the state on the whole chip."""
    sizes, roles = program.residents["size"], program.residents["role"]
    return {
        "weight_bytes": int(sizes[roles == Role.CONSTANT].sum()),
        "state_bytes": int(sizes[roles == Role.STATE].sum()),
    }


def memory_of_chips(system: System, summary: Mapping[str, Any]) -> list[dict[str, int]]:
    """Each chip's weights, state and fullest tile. A chip that is idle in the entry point has them too."""
    return [
        {"chip": row["chip"], "peak_tile_bytes": row["peak_tile_bytes"], **resident_bytes(chip)}
        for chip, row in zip(system.chips, summary["per_chip"], strict=True)
    ]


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
