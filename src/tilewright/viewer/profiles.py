"""What the page knows of a Program or a report file. A view appears if some profile has its part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.kernels import KERNELS
from tilewright.kernels.matmul import PANEL_COLUMNS, MatMul
from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.reports.barriers import Barrier, largest_losses, simulated_barriers
from tilewright.reports.barriers.shares import shares
from tilewright.reports.report_files import barrier_records, read_report
from tilewright.reports.summary import summarise
from tilewright.viewer.tiles import memory_tables, timeline_tables

Profile = dict[str, Any]


def program_profile(
    name: str, program: Executable, provenance: Provenance, reports: Mapping[str, Any]
) -> Profile:
    """A Program's profile. `reports` adds further parts by name, or a fuller `summary`."""
    return {
        "name": name,
        "summary": summarise(program, provenance),
        "arithmetic": _arithmetic(program),
        "barriers": _barriers(simulated_barriers(program)),
        "timeline": timeline_tables(program),
        "memory": memory_tables(program),
        "plan": provenance.drawing,
        "fp8": provenance.fp8 or None,
    } | {kind: _part(kind, report) for kind, report in reports.items()}


def file_profile(path: Path) -> Profile:
    kind, report = read_report(path)
    return {"name": path.name, kind: _part(kind, report)}


def _part(kind: str, report: Any) -> Any:
    if kind == "barriers":
        return _barriers(barrier_records(report))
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
                "once": record.once,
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
