"""Timed kernel calls: the published ones that ship here, and a user's own from a CSV file."""

import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tilewright.errors import InputError
from tilewright.files import read_table

SIZES = ("rows", "inner", "columns", "size", "partials")
NEEDED = {"kernel", "cycles"}


class Measurement(msgspec.Struct, frozen=True):
    cycles: int | float
    kernel: str = ""
    rows: int | None = None
    inner: int | None = None
    columns: int | None = None
    size: int | None = None
    partials: int | None = None
    source: str = ""

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for name in SIZES if (size := getattr(self, name)) is not None}


Table = dict[str, dict[str, list[Measurement]]]
"""Timings by kernel and then by source."""


class _Exchanges(msgspec.Struct):
    scheduled: list[int]
    measured: list[int]


class _Bow(msgspec.Struct):
    row_step: int
    cycles: list[float]


class Published(msgspec.Struct):
    calls: Table
    profile_products: Table
    profile_rearrangements: Table
    exchanges: _Exchanges
    bow: _Bow


def published() -> Published:
    return msgspec.toml.decode((resources.files(__package__) / "published.toml").read_bytes(), type=Published)


def listed(table: Table) -> list[Measurement]:
    return [
        replace(timing, kernel=kernel, source=f"ipu-stack {source}")
        for kernel, sources in table.items()
        for source, timings in sources.items()
        for timing in timings
    ]


def read_measurements(path: Path) -> dict[str, Measurement]:
    """A user's timings, keyed by the file and line of each, for messages."""
    found = dict(_measurements(path))
    if not found:
        raise InputError(f"{path} has no measurements under its header")
    return found


def _measurements(path: Path) -> Iterator[tuple[str, Measurement]]:
    if not (table := read_table(path, NEEDED)):
        raise InputError(
            f"{path} has no header with the columns `kernel` and `cycles`. It may also have "
            f"{', '.join(SIZES)} and source, and be separated by commas, semicolons or tabs"
        )
    delimiter, header = table.delimiter, [name.lower() for name in table.header]
    if twice := [name for name in (*NEEDED, *SIZES) if header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    for line, row in table.rows.items():
        place = f"{path}, line {line}"
        if row[0].startswith("#"):
            continue
        if "".join(row[len(header) :]).strip():
            raise InputError(f"{place} has {len(row)} cells, and the header has {len(header)}")
        cells = dict(zip(header, row, strict=False))
        numbers = {name: _number(cells.get(name, ""), name, delimiter, place) for name in (*SIZES, "cycles")}
        sizes = {name: None if (size := numbers[name]) is None else int(size) for name in SIZES}
        kernel, cycles = cells.get("kernel", "").lower(), numbers["cycles"]
        if not (kernel and cycles):
            raise InputError(f"{place} has no {'cycles' if kernel else 'kernel'}: {delimiter.join(row)!r}")
        yield place, replace(Measurement(cycles, kernel, source=cells.get("source", "")), **sizes)


def _number(text: str, column: str, delimiter: str, place: str) -> int | float | None:
    """A cell's number, or None. Where a comma is the delimiter it is no decimal mark, so it groups."""
    if text.lower() in ("", "-", "na", "n/a", "nan", "null", "none"):
        return None
    bare = re.sub(r"[\s'_](?=\d{3})", "", text)
    if delimiter == "," and re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d*)?", bare):
        bare = bare.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*([.,]\d+)?", bare):
        raise InputError(
            f"{place}: {column} is {text!r}, whose mark may group thousands or begin decimals. "
            "Write it without separators"
        )
    if not re.fullmatch(r"\+?\d+([.,]\d*)?([eE]\+?\d+)?", bare):
        raise InputError(f"{place}: {column} is {text!r}, which is not a positive number")
    number = float(bare.replace(",", "."))
    if number >= 2**31 or not (number.is_integer() or column == "cycles"):
        raise InputError(f"{place}: {column} is {text!r}, which is not a whole number below 2^31")
    return int(number) if number.is_integer() else number
