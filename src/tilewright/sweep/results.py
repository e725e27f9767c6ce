"""A sweep's CSV file. It is written whole after each row, so an interruption never leaves half of one.

Rows that are already there stay, those of other sweeps too. A row is known by its `point`.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewright.errors import InputError
from tilewright.files import is_stream, read_table, replacing
from tilewright.sweep.points import (
    DOES_NOT_FIT,
    FIGURES,
    FITS,
    FRACTIONS,
    OPTIONAL_FIGURES,
    UNSUPPORTED,
    Point,
    Row,
    is_nonzero,
)

FASTEST, LARGEST = "fastest", "largest batch"


class Results:
    def __init__(self, path: Path, points: Sequence[Point]) -> None:
        self._path, self._points = path, points
        self._rows: dict[object, Row] = {}
        columns = {name.lower(): name for name in (*points[0].row(FITS), *OPTIONAL_FIGURES)}
        for line, row in _read(path, columns) if path.exists() and path.stat().st_size else ():
            self._rows[row["point"] if row["point"] and row["point"] not in self._rows else line] = row

    def is_settled(self, point: Point) -> bool:
        """Whether the file has a row for this point that need not be compiled again.

        A spreadsheet may have rounded a figure. A failure may pass, and so may a refusal that came from the
        model's framework. The only refusal that is final is the target's, of the point's own settings.
        """
        row = self._rows.get(point.key, {})
        parts = [row.get(name, "") for name in FIGURES]
        if row.get("status") == UNSUPPORTED:
            return point.is_refused_by_target
        if row.get("status") != FITS:
            return row.get("status") == DOES_NOT_FIT
        fractions = all(re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", row.get(name, "")) for name in FRACTIONS)
        links = row.get("link_cycles") or "0"
        if not (fractions and all(map(str.isdecimal, [*parts, links]))):
            return False
        return int(parts[0]) == sum(map(int, [*parts[1:4], links]))

    def add(self, row: Row) -> None:
        self._rows[row["point"]] = self._rows.get(row["point"], {}) | row  # with any columns of the user's
        if not is_stream(self._path):  # a pipe gets the table once, at the end
            self.save()

    def rows(self) -> list[Row]:
        """This sweep's rows. Their settings are taken afresh, whatever a spreadsheet has made of them."""
        rows = {point.key: self._row(point) for point in self._points if point.key in self._rows}
        _mark([rows[x.key] for x in self._points if self.is_settled(x) and rows[x.key]["status"] == FITS])
        return list(rows.values())

    def _row(self, point: Point) -> Row:
        fresh = point.row(FITS)
        row = fresh | {
            name: x for name, x in self._rows[point.key].items() if name not in fresh or name in _RESULTS
        }
        if any(is_nonzero(row, name) for name in ("link_cycles", "streamed_bytes")):
            row["extrapolated"] = "true"
        return row

    def save(self) -> None:
        own = {point.key for point in self._points}
        rows = [row for key, row in self._rows.items() if key not in own] + self.rows()
        text = io.StringIO()
        columns = list(dict.fromkeys(name for row in (*self.rows(), *rows) for name in row))
        csv.writer(text, lineterminator="\n").writerows(
            map(_as_text, cells)
            for cells in [columns, *([row.get(name, "") for name in columns] for row in rows)]
        )
        with replacing(self._path) as file:
            file.write(text.getvalue().encode(errors="backslashreplace"))


_RESULTS = {"status", "cause", "version", *FIGURES, *FRACTIONS}
_SEPARATORS = re.compile(r"[\s,.'_](?=\d{3}\b)|[.,]0{1,2}$")
"""What a spreadsheet adds to a whole number."""


def _as_text(cell: str) -> str:
    """The cell, with an apostrophe if a spreadsheet would run it as a formula."""
    return (
        f"'{cell}"
        if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        else cell
    )


def _read(path: Path, columns: dict[str, str]) -> Iterator[tuple[int, Row]]:
    if not (table := read_table(path, {"point", "status"})):
        raise InputError(f"{path} exists, and is not a sweep's results: name another file")
    header = [columns.get(name.lower().replace(" ", "_"), name) for name in table.header]
    for line, cells in table.rows.items():
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line} has {len(cells)} cells, and the header has {len(header)}")
        row = {name: x for name, x in zip(header, cells, strict=False) if name}
        row |= {name: row.get(name, "").lower() for name in ("point", "status")}
        row |= {name: row.get(name, "").replace(",", ".").lower() for name in FRACTIONS}
        figures = [*FIGURES, *(name for name in OPTIONAL_FIGURES if name in row)]
        yield line, row | {name: _SEPARATORS.sub("", row.get(name, "")) for name in figures}


def per_item(row: Row) -> float:
    """The simulated milliseconds for each item of a row's batch."""
    return float(row["milliseconds"]) / int(row.get("batch") or 1)


def _mark(fitting: Sequence[Row]) -> None:
    """Mark each model's least time for a batch item, and the quickest way to run its largest batch."""
    models: dict[str, list[Row]] = defaultdict(list)
    for row in fitting:
        models[row["model"]].append(row)
    for rows in models.values():
        min(rows, key=per_item)["mark"] = FASTEST
        if rows[0].get("batch"):
            largest = min(rows, key=lambda row: (-int(row["batch"]), per_item(row)))
            largest["mark"] = ", ".join(filter(None, [largest["mark"], LARGEST]))
