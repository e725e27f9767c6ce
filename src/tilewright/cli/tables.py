"""Reports and verdicts, for a person to read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from tilewright.cli.terminal import plain, print_rendered
from tilewright.reports.staging import overall_verdict

_PERCENTAGE = re.compile(r"[ +-]*[\d.]+%")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table. Whole numbers are grouped in thousands, and they and percentages are set right."""
    listed = list(rows)
    table = Table(
        title=Text(plain(title), "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for i, heading in enumerate(headings):
        numeric = any(isinstance(row[i], int) or _PERCENTAGE.fullmatch(str(row[i])) for row in listed)
        table.add_column(Text(plain(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in listed:
        table.add_row(
            *(
                Text(f"{cell:,}" if isinstance(cell, int) else plain("-" if cell is None else cell))
                for cell in row
            )
        )
    print_rendered(table)


def print_phase(figures: Mapping[str, Any]) -> None:
    if "bound" in figures:
        print(
            f"{figures['transfers']:,} transfers in {figures['cycles']:,} simulated cycles. "
            f"No schedule takes fewer than {figures['bound']:,}. "
            f"The longest row has {figures['row_bytes']:,} bytes."
        )
    else:
        print(f"The program takes {figures['cycles']:,} simulated cycles.")
    if "proved" in figures:
        print("It is legal:", *(f"  - {fact}" for fact in figures["proved"]), sep="\n")
    for note in figures["notes"]:
        print(plain(note))


def print_staging(records: Sequence[Mapping[str, Any]]) -> None:
    fields = {
        "Transfers": "transfers",
        "Most on a tile": "maximum_endpoint_fragments",
        "Row bytes": "scheduled_row_max_bytes",
        "Scratch": "combined_staging_max_bytes",
        "Exchange": "scheduled_horizon_cycles",
        "Copies": "copy_cycles",
        "Cycles": "total_cycles",
    }
    print(overall_verdict(records))
    if records:
        print("The most fragmented exchange is first. Cycles are simulated.")
    for phase, group in groupby(records, lambda record: record["phase"]):
        modes = list(group)
        print(plain(f"\nPhase {phase}: {modes[0]['label']}\n{modes[0].get('verdict', '')}".rstrip()))
        names = [x["mode"] if x["replay_address_ranges_valid"] else f"{x['mode']} (no room)" for x in modes]
        rows = [
            [name, *(record.get(key) for key in fields.values())]
            for name, record in zip(names, modes, strict=True)
        ]
        print_table(["Mode", *fields], rows)
