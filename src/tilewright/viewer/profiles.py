"""What the page knows of a Program or a report file. A view appears if the profile has its part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.kernels import KERNELS
from tilewright.kernels.matmul import PANEL_COLUMNS, MatMul
from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.program.system_timeline import SystemTimeline
from tilewright.reports.barriers import Barrier, by_chip, largest_losses, simulated_barriers
from tilewright.reports.barriers.shares import shares
from tilewright.reports.report_files import barrier_records
from tilewright.reports.staging import overall_verdict
from tilewright.reports.summary import summarise
from tilewright.viewer.listings import listings
from tilewright.viewer.system import critical_path, one_chip, several_chips
from tilewright.viewer.tiles import call_tables, memory_tables, timeline_tables


class Profile(NamedTuple):
    """One entry point of a file, on one chip or on all."""

    file: str
    parts: Mapping[str, Any]  # the views' data, by name
    entry: str = ""  # empty for a report file
    chip: int | None = 0  # None for several chips together


def program_profile(
    name: str, program: Executable, provenance: Provenance, reports: Mapping[str, Any]
) -> Profile:
    """The profile of a program for one chip. `reports` adds parts by name, or a fuller `summary`."""
    parts = chip_parts(program, provenance, reports)
    parts["system"] = one_chip(program, parts["summary"])
    parts["fp8"] = provenance.fp8
    return Profile(name, parts, program.entry.name)


def chip_parts(program: Executable, provenance: Provenance, reports: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that are about one chip by itself, in its selected entry point."""
    parts = {
        "summary": summarise(program, provenance),
        "arithmetic": _arithmetic(program),
        "barriers": _barriers(simulated_barriers(program)),
        "timeline": timeline_tables(program),
        "calls": call_tables(program),
        "memory": memory_tables(program),
        "listings": listings(program),
        "plan": provenance.drawing,
    }
    return parts | {kind: _part(kind, report) for kind, report in reports.items()}


def system_profiles(
    name: str,
    timeline: SystemTimeline,
    records: Sequence[Barrier],
    whole: Mapping[str, Any],
    chips: Mapping[int, Mapping[str, Any]],
) -> list[Profile]:
    """The profile of several chips together, and then those of some of them.

    `records` are the barrier records of all. `whole` has their `summary` and other parts, and `chips` has
    each chip's `chip_parts`.
    """
    entry, shared = timeline.system.entry.name, {"system": several_chips(timeline, whole["summary"])}
    return [
        Profile(name, {**whole, **shared, "path": critical_path(records)}, entry, None),
        *(Profile(name, {**parts, **shared}, entry, chip) for chip, parts in chips.items()),
    ]


def report_profiles(name: str, kind: str, report: Any) -> list[Profile]:
    """The profile of a report file. A barrier report of several chips has one for each."""
    if kind != "barriers":
        return [Profile(name, {kind: _part(kind, report)})]
    chips = by_chip(barrier_records(report))
    return [Profile(name, {kind: _barriers(records)}, chip=chip) for chip, records in chips.items()]


def _part(kind: str, report: Any) -> Any:
    if kind == "staging":
        return {"records": report, "verdict": overall_verdict(report)}
    if kind == "opportunities":
        figures = {key: value for key, value in report.items() if not key.endswith("dot")}
        return {"kernels": []} | figures
    return report


def _barriers(records: Sequence[Barrier]) -> dict[str, Any]:
    return {
        "simulated": records[0].simulated if records else True,
        "tiles": records[0].chip_tiles if records else 1,
        "losses": largest_losses(records),
        "steps": [
            {
                "record": record,
                "total": record.total,
                "lateTile": record.exchange.late_tile if record.exchange else None,
                "shares": [share._asdict() for share in shares(record)],
            }
            for record in records
        ],
    }


def _arithmetic(program: Executable) -> list[dict[str, Any]]:
    """For each type of product, its FLOPs and the most that the chip can do in a cycle."""
    flops, target = Counter[MatMul](), program.target
    for site, step in program.supersteps():
        for batch in step.batches:
            if isinstance(kernel := KERNELS.get(batch.kernel.listed_as), MatMul):
                sizes = [batch.calls[name].astype(np.int64) for name in ("rows", "inner", "columns")]
                flops[kernel] += 2 * site.runs * int(np.prod(sizes, axis=0).sum())
    return [
        {
            "type": str(kernel.dtype).upper(),
            "flops": count,
            "peak": _peak(kernel) * target.tiles / target.factor(kernel.name),
        }
        for kernel, count in flops.most_common()
    ]


def _peak(kernel: MatMul) -> float:
    """A tile's FLOPs a cycle once a product is under way, which is what its price charges for more rows."""
    rows = np.array([600, 1200])
    short, long = kernel.price(rows, np.array(1024 * kernel.depth), np.array(PANEL_COLUMNS))
    return round(2 * 600 * 1024 * kernel.depth * PANEL_COLUMNS / float(long - short))
