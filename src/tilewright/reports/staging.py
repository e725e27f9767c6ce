"""Would packing a fragmented exchange pay? Each phase in four modes, scheduled and encoded.

The records have the shape of osmarks/ipu-stack's staging report, and four more fields: `copy_cycles`,
the copies' price on the slowest tile; `total_cycles`; and the phase's `iterations` and `verdict`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.arrays import Ints, ceil_div
from tilewright.errors import CheckError
from tilewright.exchange import schedule
from tilewright.exchange.staging import ADDRESS, BYTES, OFFSET, TILE, Staged, scratch_bytes, stage
from tilewright.jit import jit
from tilewright.numerics import DType
from tilewright.parallel import in_parallel
from tilewright.planner.calls import copy_calls
from tilewright.program import Counts, Executable, Phase, rows
from tilewright.program.checker import check_transfers
from tilewright.progress import track
from tilewright.reports.scratch import Ranges, elements_of, ends_of, find_room, ranges, reserved
from tilewright.target import WORD, Target

Record = dict[str, Any]

NOTABLE_ROW_BYTES = 64
"""A verdict does not mention a smaller saving."""

MODES = {
    "original": (False, False),
    "source": (True, False),
    "destination": (False, True),
    "both": (True, True),
}


@dataclass(frozen=True)
class _Setting:
    """A phase, and what is around it."""

    number: int
    label: str
    phase: Phase
    scheduled: bool
    counts: Counts
    reserved: Ranges
    live: Ranges
    target: Target


def staging_report(program: Executable) -> list[Record]:
    return _report(list(_settings(program)))


def phase_staging_report(phase: Phase, label: str, target: Target) -> list[Record]:
    """The report for a phase by itself. What it touches is all that is known to be live."""
    nothing = np.zeros(target.tiles, np.int64)
    fixed, live = (
        reserved(target, target.memory.code_end(nothing, nothing)),
        np.concatenate(ends_of(phase, ())),
    )
    return _report([_Setting(0, label, phase, False, (), fixed, live, target)] if len(phase.words) else [])


def _settings(program: Executable) -> Iterator[_Setting]:
    target, buffers = program.target, program.buffers
    fixed = reserved(target, program.code_end)
    for site, step in program.supersteps():
        if step.exchange:
            live = buffers[(buffers["first"] <= site.points[-1]) & (buffers["last"] >= site.points[-1])]
            spans = ranges(live["tile"], live["address"], live["address"] + live["size"])
            served = ", ".join(
                dict.fromkeys(program.labels[label][0] for label in np.unique(step.exchange.label))
            )
            yield _Setting(
                site.number, f"moves for {served}", step.exchange, True, site.counts, fixed, spans, target
            )


def _report(settings: list[_Setting]) -> list[Record]:
    phases: list[list[Record]] = []
    for setting in track("Trying stagings", settings):
        records = in_parallel(lambda mode: _record(setting, mode), MODES)  # noqa: B023 (it is done within the iteration)
        phases.append([record | {"verdict": _verdict(records)} for record in records])
    phases.sort(key=lambda records: -records[0]["maximum_endpoint_fragments"])
    return [record for records in phases for record in records]


def _record(setting: _Setting, mode: str) -> Record:
    target, tiles = setting.target, setting.target.tiles
    staged = stage(setting.phase, target, *MODES[mode])
    phase, sides = staged.phase, (staged.gathers, staged.scatters)
    sent, received = WORD * phase.words, WORD * phase.words[phase.transfer]
    scratch = [scratch_bytes(copies, tiles) for copies in sides]
    copied = [int(np.bincount(copies[:, TILE], copies[:, BYTES], tiles).max()) for copies in sides]
    beside_the_live = _with_scratch(setting, staged, scratch, setting.live)
    placed = beside_the_live or _with_scratch(
        setting, staged, scratch, np.concatenate(ends_of(setting.phase, (1,) * len(setting.counts)))
    )
    cycles = row_bytes = None
    if placed:
        placed = (
            setting.phase
            if setting.scheduled and mode == "original"
            else schedule(placed, target, setting.counts)
        )
        cycles, row_bytes = (
            int(placed.row_ends(target).max()),
            WORD * int(rows.encode(placed, target).length.max()),
        )
    copy_cycles = _copy_cycles(staged.gathers, ADDRESS, OFFSET, target) + _copy_cycles(
        staged.scatters, OFFSET, ADDRESS, target
    )
    fragments = np.bincount(phase.src_tile, minlength=tiles) + np.bincount(phase.dst_tile, minlength=tiles)
    return {
        "phase": setting.number,
        "mode": mode,
        "label": setting.label,
        "iterations": math.prod(setting.counts),
        "transfers": len(sent),
        "receive_fragments": len(received),
        "maximum_endpoint_fragments": int(fragments.max()),
        "transmitted_bytes": int(sent.sum()),
        "received_bytes": int(received.sum()),
        "maximum_outgoing_bytes": int(np.bincount(phase.src_tile, sent).max()),
        "maximum_incoming_bytes": int(np.bincount(phase.dst_tile, received).max()),
        "source_staging_max_bytes": int(scratch[0].max()),
        "destination_staging_max_bytes": int(scratch[1].max()),
        "combined_staging_max_bytes": int((scratch[0] + scratch[1]).max()),
        "source_copy_max_bytes": copied[0],
        "destination_copy_max_bytes": copied[1],
        "local_copy_runs": sum(map(len, sides)),
        "affine_copy_loops": sum(map(_affine_loops, sides)),
        "copy_cycles_floor": sum(ceil_div(size, 8) for size in copied),
        "replay_address_ranges_valid": beside_the_live is not None,
        "scheduled_horizon_cycles": cycles,
        "scheduled_row_max_bytes": row_bytes,
        "copy_cycles": copy_cycles,
        "total_cycles": None if cycles is None else cycles + copy_cycles,
    }


def _with_scratch(setting: _Setting, staged: Staged, sizes: list[Ints], live: Ranges) -> Phase | None:
    """The staged phase at real addresses, sending and receiving in different elements if it can."""
    target, tiles = setting.target, np.arange(setting.target.tiles)
    if not any(size.any() for size in sizes):
        return staged.phase
    taken, (read, written) = (
        np.concatenate([setting.reserved, live]),
        ends_of(staged.phase, setting.counts),
    )
    read, written = read[~staged.from_scratch], written[~staged.to_scratch]
    if (outboxes := find_room(sizes[0], taken, elements_of(written, target), target)) is None:
        return None
    used = ranges(tiles, outboxes, outboxes + sizes[0])
    avoided = elements_of(np.concatenate([read, used]), target)
    if (inboxes := find_room(sizes[1], np.concatenate([taken, used]), avoided, target)) is None:
        return None
    placed = staged.placed(outboxes, inboxes)
    try:
        check_transfers(placed, target, setting.counts, any_length=True)
    except CheckError:  # a sender would receive its own multicast in the element that it sends from
        return None
    return placed


def _copy_cycles(copies: Ints, source: int, destination: int, target: Target) -> int:
    """The cycles of the slowest tile, with the calls that the compiler would make."""
    words, tile = copies // WORD, copies[:, TILE]
    segments = np.column_stack(
        [tile, words[:, source], np.ones_like(tile), tile, words[:, destination], words[:, BYTES]]
    )
    batches = list(copy_calls(segments, DType.F32)) if len(copies) else []
    by_tile = (
        np.bincount(calls["tile"], kernel.on(target, kernel.cycles(calls)), tile.max() + 1)
        for kernel, calls, _ in batches
    )
    return int(sum(by_tile, np.zeros(1)).max())


@jit
def _affine_loops(copies: Ints) -> int:
    """How many loops of equal length and constant strides the copies make, taken in order."""
    loops = length = 0
    for i in range(len(copies)):
        goes_on = (
            i > 0 and copies[i, TILE] == copies[i - 1, TILE] and copies[i, BYTES] == copies[i - 1, BYTES]
        )
        for end in (ADDRESS, OFFSET):
            goes_on = goes_on and (
                length < 2 or copies[i, end] + copies[i - 2, end] == 2 * copies[i - 1, end]
            )
        loops, length = (loops, length + 1) if goes_on else (loops + 1, 1)
    return loops


def _verdict(records: list[Record]) -> str:
    original = records[0]
    possible = [record for record in records if record["replay_address_ranges_valid"]]
    fastest = min(possible, key=lambda record: record["total_cycles"])
    smallest = min(possible, key=lambda record: (record["scheduled_row_max_bytes"], record["total_cycles"]))
    if fastest is not original:
        return f"stage {fastest['mode']}: saves {original['total_cycles'] - fastest['total_cycles']:,} cycles"
    saved = original["scheduled_row_max_bytes"] - smallest["scheduled_row_max_bytes"]
    if saved < NOTABLE_ROW_BYTES:
        return "keep: no staging saves cycles or much row space"
    cost = smallest["total_cycles"] - original["total_cycles"]
    return f"keep: staging {smallest['mode']} would save {saved:,} bytes of row, for {cost:,} more cycles"


def overall_verdict(report: Sequence[Mapping[str, Any]]) -> str:
    """Whether staging would pay anywhere in a report, which may have been read from a file."""
    phases = defaultdict(list)
    for record in report:
        phases[record["phase"]].append(record)
    if not phases:
        return "There are no exchanges."
    scheduled = all(any(record.get("total_cycles") for record in modes) for modes in phases.values())
    gains = [
        _gain(modes, "total_cycles" if scheduled else "maximum_endpoint_fragments")
        for modes in phases.values()
    ]
    where = f"{np.count_nonzero(gains)} of {len(phases)}"
    if not scheduled:
        return f"This report has no cycles. Staging would leave fewer fragments in {where} exchanges."
    if not any(gains):
        return "Staging would not pay: it saves cycles in no exchange."
    runs = [modes[0].get("iterations", 1) for modes in phases.values()]
    return f"Staging would pay in {where} exchanges, and save {np.dot(gains, runs):,} cycles of the run."


def _gain(modes: Sequence[Mapping[str, Any]], figure: str) -> int:
    """How far the best mode whose scratch fits lowers one of a phase's figures."""
    original = next((record for record in modes if record["mode"] == "original"), modes[0]).get(figure) or 0
    possible = [x[figure] for x in modes if x["replay_address_ranges_valid"] and x.get(figure) is not None]
    return int(original - min([original, *possible]))
