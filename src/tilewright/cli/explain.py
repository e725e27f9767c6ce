"""The planner's reports at the command line: costs, memory and opportunities."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright import api
from tilewright.cli.job import Job
from tilewright.cli.options import Request
from tilewright.cli.tables import print_table
from tilewright.cli.terminal import plain
from tilewright.errors import DoesNotFitError, InputError
from tilewright.planner.choices import read_choices
from tilewright.reports.costs import side_by_side

Report = Mapping[str, Any]
SEARCHED = "searched"


def costs_of(request: Request) -> Report:
    """The cost report of each plan that is given. One alone is compared with the search's own."""
    job = Job(replace(request, plans=None))
    if not request.plans:
        return dict(job.program.report("costs"))
    if not job.model:
        raise InputError(f"{request.model} is already compiled, so its plan cannot be changed")
    stems = [path.stem for path in request.plans] + [SEARCHED]
    fixed = {
        path.stem if stems.count(path.stem) == 1 else str(path): read_choices(path) for path in request.plans
    }
    programs = {
        name: api.compile_model(job.model, replace(job.options, fixed=x)) for name, x in fixed.items()
    }
    programs |= {SEARCHED: job.program} if len(programs) == 1 else {}
    if request.chip is not None:
        programs = {name: program._on_chip(request.chip) for name, program in programs.items()}
    return side_by_side({name: program.report("costs") for name, program in programs.items()})


def memory_of(request: Request) -> Report:
    """The memory report, even of a model that does not fit."""
    try:
        return dict(Job(request).program.report("memory"))
    except DoesNotFitError as error:
        return error.report


def print_costs(report: Report) -> None:
    plans, simulated = report["mid"], report.get("simulated", {}).get("mid", {})
    operations = dict.fromkeys(name for table in (*plans.values(), *simulated.values()) for name in table)
    headings, columns = ["Operation"], []
    for plan, estimated in plans.items():
        sides = {"estimated": estimated} | ({"simulated": simulated[plan]} if plan in simulated else {})
        for side, table in sides.items():
            parts = {side: 0} if len(plans) > 1 else {side: 0, "in exchange": 1}
            headings += [f"{plan}\n{heading}" if len(plans) > 1 else heading for heading in parts]
            columns += [
                [round(table.get(name, (0, 0))[part]) for name in operations] for part in parts.values()
            ]
        if plan in simulated:
            headings.append(f"{plan}\ndifference" if len(plans) > 1 else "difference")
            pairs = [[table.get(name, (0, 0))[0] for table in sides.values()] for name in operations]
            columns.append([round(cycles - estimate) for estimate, cycles in pairs])
    rows = [*zip(operations, *columns, strict=True), ("All", *map(sum, columns))]
    print_table(headings, rows, "Cycles by operation, over all its runs")
    for plan, total in report.get("totals", {}).items():
        error = total["estimated_cycles"] / max(total["cycles"], 1) - 1
        print(plain(f"{plan}: {total['cycles']:,} simulated cycles. The estimate is off by {error:+.1%}."))


def print_memory(report: Report) -> None:
    if chips := report.get("per_chip"):
        keys = ("chip", "weight_bytes", "state_bytes", "peak_tile_bytes")
        print_table(
            ["Chip", "Weights", "State", "Fullest tile"], ([x[k] for k in keys] for x in chips), "Bytes"
        )
        print(f"\nThe fullest tile is on chip {report['chip']}. --chip N chooses another.")
    place = "The chip" if report["tile"] is None else f"Tile {report['tile']}"
    when = f" in superstep {report['step']}, at {report['operation']}" if report["step"] is not None else ""
    verdict = "fits" if report["fits"] else f"does not fit. The cause is {report['cause']}"
    what = "for code and rows" if report["cause"] == "code" else "for tensors"
    amounts = f"{report['needed']:,} of its {report['available']:,} bytes {what}"
    print(plain(f"The model {verdict}.\n{place} needs {amounts}{when}."))
    if report.get("state"):
        print(f"Of those, {report['state']:,} are state.")
    if peaks := report.get("peak_bytes"):
        print(
            f"With code and reservations, tiles peak at {peaks['least']:,} to {peaks['most']:,} "
            f"of {report['tile_bytes']:,} bytes; the median is {peaks['median']:,}."
        )
    rows = [(x["bytes"], x["name"], x["source"] or None, x["kind"]) for x in report["tensors"]]
    print()
    print_table(["Bytes", "Tensor", "Source", "Kind"], rows, "The largest there")
    if report["advice"]:
        print(plain("\n  - ".join(["\nWhat to try:", *report["advice"]])))


def print_opportunities(report: Report) -> None:
    if {"real_cycles", "optimistic_cycles", "conservative_cycles"} <= report.keys():
        real, least, most = (report[f"{name}_cycles"] for name in ("real", "optimistic", "conservative"))
        print(f"The best real plan takes an estimated {real:,} cycles.")
        print(f"With missing kernels, the best takes {least:,} optimistically and {most:,} conservatively.\n")
    rows = [
        (x["kernel"], x["saves_optimistic"], x["saves_conservative"], ", ".join(x.get("operations", ())[:4]))
        for x in report.get("kernels", ())
    ]
    if rows:
        print_table(
            ["Missing kernel", "Optimistic", "Conservative", "In"], rows, "Cycles that each would save alone"
        )
    print(
        "\n" if rows else "No missing kernel is ranked. ", "-o FILE.dot saves the plan as a drawing.", sep=""
    )
