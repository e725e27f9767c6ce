"""The barrier report and the validation, for a person to read."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import astuple

from tilewright.cli.tables import print_table
from tilewright.cli.terminal import plain
from tilewright.reports.barriers import Barrier, along_critical_path, by_chip, largest_losses, split
from tilewright.reports.report_files import barrier_records

Row = Mapping[str, Any]


def print_barriers(report: Sequence[Row]) -> None:
    records = barrier_records(report)
    kind = "simulated" if all(record.simulated for record in records) else "measured"
    print(f"Supersteps in time order. Cycles are {kind}.")
    if any(record.own_cycles for record in records):
        _print_system(records)
    else:
        _print_chip(records, kind)


def _print_system(records: Sequence[Barrier]) -> None:
    chips = by_chip(records)
    for chip, own in chips.items():
        first = next(number for number, other in chips.items() if other == own)
        if first == chip:
            print(f"\nChip {chip} by itself, where a link phase is only a barrier:")
            _print_chip(own, "simulated")
        else:
            print(f"\nChip {chip} does the same as chip {first}.")
    on_path = {chip: split([record for record in records if record.chip == chip]) for chip in chips}
    rows = [
        (chip, *astuple(parts), parts.cycles) for chip, parts in (*on_path.items(), ("All", split(records)))
    ]
    print()
    headings = ["Chip", "Exposed compute", "Exchange", "Barrier", "Link phases", "Cycles"]
    print_table(headings, rows, "The critical path through the chips")
    _print_overlap(records)


def _print_chip(records: Sequence[Barrier], kind: str) -> None:
    headings = ["Step", "Compute", "Exchange", "Barrier", "Busy", "Last tile", "Its longest kernel"]
    for epoch, section in groupby(records, lambda record: record.epoch):
        steps = list(section)
        repeats = f", the mean of {steps[0].iterations} iterations" if steps[0].iterations > 1 else ""
        print()
        print_table(headings, map(_barrier_row, steps), f"Section {epoch}{repeats}")
    parts = split(records)
    print(
        f"\n{parts.cycles:,} {kind} cycles = {parts.compute:,} exposed compute "
        f"+ {parts.exchange:,} scheduled exchange + {parts.barrier:,} barrier"
    )
    _print_overlap(records)
    losses = largest_losses(records)
    print("\nThe largest losses, with the cycles that an even spread would save:" if losses else "")
    for loss in losses:
        print(plain(f"{loss.cycles:>10,}  Step {loss.superstep}: {loss.sentence}"))
    if not losses:
        print("No tile delays a barrier by having more work than the mean.")
        print("Tiles can still wait there, because they finish the exchange before it at different times.")


def _print_overlap(records: Sequence[Barrier]) -> None:
    """Say how the report's parts become the summary's, if they differ."""
    path = along_critical_path(records)
    if overlap := path.compute - split(records).compute:
        print(
            f"For {overlap:,} cycles of exchange, the next barrier's last tile is already computing.\n"
            f"The summary counts those as compute, so it has {path.compute:,} compute "
            f"and {path.exchange:,} exchange."
        )


def _barrier_row(record: Barrier) -> list[object]:
    calls = next(iter(record.late_tile_kernels or record.kernels), None)
    blamed = None
    if calls:
        blamed = f"{calls.kernel} ({calls.operation})" if calls.operation else calls.kernel
    total, exchange = record.total, record.exchange
    if exchange and exchange.peer:
        blamed = ", then ".join(filter(None, (blamed, f"a transfer with the {exchange.peer}")))
    cycles = [round(x / record.iterations) or None for x in (total.compute, total.exchange, total.barrier)]
    return [record.superstep, *cycles, f"{record.occupancy:4.0%}", exchange and exchange.late_tile, blamed]


def print_validation(result: Row) -> None:
    def sizes(row: Row) -> str:
        shape = "×".join(str(row[name]) for name in ("rows", "inner", "columns") if row[name])
        listed = [shape, row["size"] and f"n={row['size']}", row["partials"] and f"p={row['partials']}"]
        return " ".join(filter(None, listed))

    print_table(
        ["Kernel", "Sizes", "Measured", "Predicted", "Error", "Data"],
        (
            [x["kernel"], sizes(x), round(x["measured"]), x["predicted"], _percent(x["error"]), _basis(x)]
            for x in result["kernels"]
        ),
        "Cycles of single calls",
    )
    for part, checks in groupby(result["checks"], lambda check: check["part"]):
        errors = ("lowest_error", "highest_error")
        print()
        print_table(
            ["Check", "Data", "Figures", "Median error", "Lowest", "Highest"],
            (
                [
                    x["check"],
                    _basis(x),
                    x["count"],
                    _percent(x["median_error"], ""),
                    *(_percent(x[key]) for key in errors),
                ]
                for x in checks
            ),
            f"{part.capitalize()} error",
        )
    row = result["product_row"]
    print(
        f"\nA row of a product's panel takes {row['measured']:.3f} cycles in {row['timings']} timings on a "
        f"Bow, and is priced at {row['predicted']:.3f}.\n"
        "A negative error means that the simulator is too fast.\n"
        "A fitted price was chosen from these same figures, so it shows only that a formula follows them.\n"
        "No Tilewright program has run on a card.\n"
        "Times of links and of the host are extrapolated from other machines: none is known for a C600.\n"
        "The published figures are from osmarks/ipu-stack (C600), graphcore-research/tessellate-ipu and\n"
        "graphcore-research/llm-inference-research (Bow), and a commit message in PopLibs (the all-reduce)."
    )


def _basis(row: Row) -> str:
    return "no price" if row.get("predicted", 0) is None else "fitted" if row["fitted"] else "independent"


def _percent(error: float | None, sign: str = "+") -> str | None:
    return None if error is None else f"{error:{sign}.2%}"
