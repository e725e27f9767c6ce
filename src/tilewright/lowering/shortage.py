"""Why a tile ran out of memory, in terms that a user can act on."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.arrays import Ints
from tilewright.errors import DoesNotFitError
from tilewright.graph import Origin
from tilewright.layout import segments as s
from tilewright.lowering.schedule import EntrySchedule, LiveRange, Schedule
from tilewright.lowering.tasks import CallTask, OffChipTask
from tilewright.planner.capacity import SMALLER_FORMAT
from tilewright.program import Role
from tilewright.program.residents import largest_tensors
from tilewright.target import Target

SHOWN = 5


def explain_shortage(
    schedule: Schedule, entry: EntrySchedule, target: Target, code_end: Ints, tile: int
) -> DoesNotFitError:
    memory, end = target.memory, entry.numbering.end
    ranges = dict.fromkeys(schedule.residents, LiveRange(0, end)) | entry.live_ranges
    load = np.zeros(end + 1, np.int64)
    for buffer, (first, last) in ranges.items():
        load[first : last + 1] += buffer.sizes[tile]
    point, code = int(load.argmax()), int(code_end[tile]) - memory.code_start
    live = [buffer for buffer, (first, last) in ranges.items() if first <= point <= last]
    step, operation = _step_at(entry, point)
    needed, available = int(load[point]), memory.size - memory.reserved - code
    weights = sum(int(buffer.sizes[tile]) for buffer in live if buffer.role is Role.CONSTANT)
    if code_end[tile] > memory.region1:
        cause = "code"
        needed = code
        available = memory.region1 - memory.code_start
        what = f"{needed:,} bytes for code and exchange rows, and only {available:,} can hold code"
    else:
        cause = "size" if needed > available else "packing"
        verdict = (
            "but has" if cause == "size" else "and the chip's rules allowed no way to pack them into its"
        )
        what = f"{needed:,} bytes at once ({weights:,} of them weights), {verdict} {available:,}"
    report: dict[str, Any] = {
        "fits": False,
        "cause": cause,
        "tile": tile,
        "step": step,
        "operation": operation,
        "needed": needed,
        "available": available,
        "weights": weights,
        "code": code,
        "tensors": largest_tensors((*x.origin[:2], x.role, int(x.sizes[tile])) for x in live),
    }
    report["advice"] = list(_advice(report, schedule, target))
    largest = "".join(
        f"\n  {x['bytes']:>9,} bytes  {Origin(x['name'], x['source'])}, {x['kind']}"
        for x in report["tensors"][:SHOWN]
    )
    return DoesNotFitError(
        f"the model does not fit: tile {tile} needs {what}. The cause is {cause}.\n"
        f"The tile is fullest in superstep {step}, at {operation}. Its largest tensors then are:{largest}\n"
        f"What to try: {'; '.join(report['advice'])}",
        report,
    )


def _step_at(entry: EntrySchedule, point: int) -> tuple[int, str]:
    """The superstep that has a program point, or the next, and the operation that it is busy with then."""
    for site, group in entry.groups():
        for own, tasks in zip(site.points, group.events(), strict=True):
            if own >= point and tasks:
                return site.number, str(tasks[0].origin)
    return max(len(entry.numbering.sites) - 1, 0), "the outputs"


def _advice(report: dict[str, Any], schedule: Schedule, target: Target) -> Iterator[str]:
    if report["cause"] == "code":
        steps = Counter[Origin]()
        for task in (task for entry in schedule.entries for _, task in entry.tasks()):
            if isinstance(task, OffChipTask):
                packet_bytes = int(task.code_bytes[report["tile"]])
                steps[task.origin] += packet_bytes // max(target.memory.code_per_step, 1)
                continue
            tiles = task.calls["tile"] if isinstance(task, CallTask) else task.segments[:, s.TARGET]
            steps[task.origin] += int((tiles == report["tile"]).sum())
        yield f"shrink {steps.most_common(1)[0][0]}, which has the most calls and transfers there"
        yield "write repeated layers alike, so that they become a loop"
    elif report["cause"] == "packing":
        yield "raise --effort, or delete any choices from --plan"
    heavy = 2 * report["weights"] > report["needed"] and report["cause"] != "code"
    yield (
        "use fewer or smaller layers, since weights take most of the tile"
        if heavy
        else "use a smaller batch or fewer tokens"
    )
    yield "use a lower precision"
    if heavy:
        yield SMALLER_FORMAT
    yield f"use more than {target.tiles:,} tiles, if the chip has them"
