"""The headline figures of a program for several chips. They have the keys of one chip's, and `per_chip`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from msgspec import structs

from tilewright.program import Executable
from tilewright.program.ports import port_cycles, with_ports
from tilewright.program.provenance import Provenance
from tilewright.program.system import System
from tilewright.program.system_timeline import SystemTimeline
from tilewright.reports.summary import host_figures, summarise
from tilewright.target.transfers import LINK_NOTE

Summary = dict[str, Any]

_OF_EACH_CHIP = ("weight_bytes", "streamed_bytes", "peak_tile_bytes", "fullest_tile", "row_bytes")


def summarise_system(
    timeline: SystemTimeline, provenance: Provenance, chip_provenances: Mapping[int, Provenance]
) -> Summary:
    """Times are those of the critical path through the chips. Memory is that of all chips, idle ones too."""
    system, target = timeline.system, timeline.system.target
    chips = _chip_summaries(system, provenance, chip_provenances)
    fullest = max(range(len(chips)), key=lambda chip: chips[chip]["peak_tile_bytes"])
    notes = [note for summary in chips for note in summary["notes"]]
    return chips[fullest] | {
        "chips": len(chips),
        "cycles": timeline.cycles,
        "milliseconds": 1000 * timeline.cycles / target.clock_hz,
        **asdict(timeline.on_chips),
        "link_cycles": timeline.link_cycles,
        "interval_cycles": timeline.interval_cycles,
        **host_figures(sum(host_times(system)), target),
        **_along_critical_path(timeline, chips),
        "extrapolated": True,  # as the time of links is
        "streamed_bytes": sum(summary["streamed_bytes"] for summary in chips),
        "stream_cycles": sum(stretch.stream_cycles for _, stretch in timeline.critical_path),
        "fullest_chip": fullest,
        "weight_bytes": sum(summary["weight_bytes"] for summary in chips),
        "row_bytes": max(summary["row_bytes"] for summary in chips),
        "per_chip": [_of_chip(timeline, chip, summary) for chip, summary in enumerate(chips)],
        "notes": list(dict.fromkeys([*notes, LINK_NOTE])),
    }


def _chip_summaries(system: System, whole: Provenance, own: Mapping[int, Provenance]) -> list[Summary]:
    """An idle chip still holds its weights, so it is summarised as if it ran an empty entry point."""
    found: dict[object, Summary] = {}
    summaries = []
    for number, chip in enumerate(system.chips):
        program = system.active.get(number)
        key = program.entry if program else chip.entries
        if key not in found:
            estimate = own[number].estimated_cycles if program else 0
            found[key] = summarise(program or _idle(chip), structs.replace(whole, estimated_cycles=estimate))
        summaries.append(found[key])
    return summaries


def _idle(chip: Executable) -> Executable:
    nothing = replace(chip.entry, body=(), buffers=chip.entry.buffers[:0], inputs=(), outputs=())
    return replace(chip, entries=(nothing, *chip.entries), selected=0)


def _along_critical_path(timeline: SystemTimeline, chips: list[Summary]) -> Summary:
    """Each chip's own shares and estimate, weighted by how much of its time lies on the critical path."""
    compute, exchange, estimate = Counter[int](), Counter[int](), 0.0
    for chip, stretch in timeline.critical_path:
        compute[chip] += int(stretch.compute.sum())
        exchange[chip] += stretch.exchange_cycles
        estimate += stretch.cycles * chips[chip]["estimated_cycles"] / max(chips[chip]["cycles"], 1)
    figures: Summary = {
        key: sum(chips[chip][key] * cycles for chip, cycles in compute.items()) / max(compute.total(), 1)
        for key in ("within_timed_sizes", "machine_code_share")
    }
    patterns = {x["pattern"]: 0.0 for summary in chips for x in summary["untried_exchanges"]}
    for chip, cycles in exchange.items():
        for untried in chips[chip]["untried_exchanges"]:
            patterns[untried["pattern"]] += untried["share"] * cycles / max(exchange.total(), 1)
    return figures | {
        "untried_exchanges": [{"pattern": pattern, "share": share} for pattern, share in patterns.items()],
        "estimated_cycles": round(estimate) + timeline.link_cycles,
    }


def _of_chip(timeline: SystemTimeline, chip: int, summary: Summary) -> Summary:
    spent = Counter[str]()
    for span in timeline.spans(chip):
        spent[span.kind] += span.end - span.start
    return {
        "chip": chip,
        "busy_cycles": spent["compute"],
        "link_cycles": spent["link"],
        "waiting_cycles": spent["waiting"],
        **{key: summary[key] for key in _OF_EACH_CHIP},
    }


def host_times(system: System) -> tuple[int, int]:
    """The host's cycles before the run and after it. It serves all the chips at once."""
    read = sorted({place for _, place in system.entry.outputs})
    before, after = {}, {}
    for chip, program in system.active.items():
        outputs = tuple(program.outputs[port] for owner, port in read if owner == chip)
        before[chip] = with_ports(program, program.inputs, ())
        after[chip] = with_ports(program, (), outputs)
    machine_chips = system.target.host.machine_chips
    return _slowest(before, machine_chips), _slowest(after, machine_chips)


def _slowest(programs: Mapping[int, Executable], machine_chips: int) -> int:
    """Chips in one machine share its way to the host."""

    def neighbours(chip: int) -> list[Executable]:
        machine = chip // machine_chips
        return [x for other, x in programs.items() if other != chip and other // machine_chips == machine]

    return max(port_cycles(program, neighbours(chip)) for chip, program in programs.items())
