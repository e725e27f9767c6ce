"""The System view's data: every chip's time, the link phases, and the host's transfers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilewright.program import Executable
from tilewright.program.system_timeline import SystemTimeline
from tilewright.reports import activity
from tilewright.reports.barriers import Barrier, Parts, split
from tilewright.reports.barriers.shares import Share, shares
from tilewright.reports.memory import resident_bytes
from tilewright.reports.system_summary import host_times


def one_chip(program: Executable, summary: Mapping[str, Any]) -> dict[str, Any]:
    """The system of a program for one chip: that chip and the host."""
    row = {"chip": 0, "stage": 0, "like": 0, "peak": summary["peak_tile_bytes"], **resident_bytes(program)}
    row["intervals"] = list(activity.intervals(program, activity.alone(program)))
    return {"summary": summary, "host": activity.host_times(program), "chips": [row], "meetings": []}


def several_chips(timeline: SystemTimeline, summary: Mapping[str, Any]) -> dict[str, Any]:
    """Chips that are idle in the entry point are listed too, since they hold weights."""
    system = timeline.system
    stages = activity.stages(timeline)
    critical = activity.critical_positions(timeline)
    rows = []
    for number, chip in enumerate(system.chips):
        program = system.active.get(number)
        times = activity.intervals(program, activity.system_laps(timeline, number)) if program else ()
        rows.append(
            {
                "chip": number,
                "stage": stages.get(number),
                "like": next(i for i, other in enumerate(system.chips) if other.entries is chip.entries),
                "peak": summary["per_chip"][number]["peak_tile_bytes"],
                **resident_bytes(chip),
                "intervals": list(times),
                "critical": [position for owner, position in critical if owner == number],
            }
        )
    return {"summary": summary, "host": host_times(system), "chips": rows, "meetings": _meetings(timeline)}


def _meetings(timeline: SystemTimeline) -> list[dict[str, Any]]:
    """Each run of a link phase, by its number."""
    entry, found = timeline.system.entry, {}
    operations = defaultdict(list)  # its chips may name it differently, as "send" and "receive"
    for chip, program in timeline.system.active.items():
        for span, link in zip(activity.link_spans(timeline, chip), program.entry.link_runs, strict=True):
            found[span.meeting] = {"start": span.start, "end": span.end}
            operations[span.meeting].append(program.labels[link.label][0])
    crossing = [x.messages[x.messages["source"] != x.messages["destination"]] for x in entry.phases]
    return [
        found[number]
        | {
            "operation": ", ".join(dict.fromkeys(operations[number])),
            "chips": entry.members[number],
            "bytes": int(crossing[phase]["size"].sum()),
            "hops": timeline.loads[phase].hops,
        }
        for number, phase in enumerate(entry.meetings)
    ]


def critical_path(records: Sequence[Barrier]) -> list[dict[str, Any]]:
    """For each chip on the system's critical path, its cycles there and the operations' shares of them."""
    by_chip = defaultdict(list)
    for record in records:
        if record.total.cycles:
            by_chip[record.chip].append(record)
    return [{"chip": chip, "total": split(own), "shares": _joined(own)} for chip, own in by_chip.items()]


def _joined(records: Iterable[Barrier]) -> list[dict[str, Any]]:
    """The records' shares, with those of the same operation, source and kernel added up."""
    totals: dict[tuple[str, str, str], Parts] = defaultdict(Parts)
    for share in (share for record in records for share in shares(record)):
        totals[share.operation, share.source, share.kernel] += share.parts
    return [Share(*names, parts)._asdict() for names, parts in totals.items()]
