"""The barrier records of a program for several chips.

Each chip has a record for each of its supersteps, with times on its own clock. `total_cycles` is the record's
part in the system's critical path, so that all records still add up to the program's cycles.
"""

from collections import Counter, defaultdict

from msgspec.structs import replace

from tilewright.program.system_timeline import SystemTimeline
from tilewright.reports.activity import critical_positions, link_spans
from tilewright.reports.barriers.records import Barrier, Parts
from tilewright.reports.barriers.simulated import lap_cycles, simulated_barriers


def system_barriers(timeline: SystemTimeline) -> list[Barrier]:
    """The records in order of chip, and then of time."""
    distinct = {program.entry: program for program in timeline.system.active.values()}
    own = {entry: simulated_barriers(program) for entry, program in distinct.items()}
    runs = {entry: lap_cycles(program) for entry, program in distinct.items()}
    path = set(critical_positions(timeline))
    records = []
    for chip, program in timeline.system.active.items():
        steps, links = program.entry.supersteps, link_spans(timeline, chip)
        critical: dict[int, Parts] = defaultdict(Parts)
        overlaps, position = Counter[int](), 0
        for number, cycles, overlap in runs[program.entry]:
            is_link = steps[number].link is not None
            if (chip, position) in path and is_link:
                critical[number] += Parts(cycles.compute, link=links[position].end - links[position].start)
            elif (chip, position) in path:
                critical[number] += cycles
                overlaps[number] += overlap
            position += is_link
        records += [
            replace(
                record,
                chip=chip,
                own_cycles=record.total,
                total_cycles=critical[number],
                overlap_cycles=overlaps[number],
            )
            for number, record in enumerate(own[program.entry])
        ]
    return records
