"""Timed kernel calls and transfers: the published ones that ship here, and a user's own from a CSV file."""

import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tilewright import files
from tilewright.errors import InputError

SIZES = ("rows", "inner", "columns", "size", "partials")
NEEDED = {"kernel", "cycles"}
HOST_COLUMNS = ("transfers", "bytes_each", "microseconds")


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


class HostReads(NamedTuple):
    """The time of some equal reads from the host, one after another."""

    transfers: int
    bytes_each: int
    microseconds: float


class _HostReads(msgspec.Struct):
    least_transfers: int
    microseconds: dict[int, list[float]]

    def listed(self) -> list[HostReads]:
        return [
            HostReads(self.least_transfers * 2**doublings, size, time)
            for size, times in self.microseconds.items()
            for doublings, time in enumerate(times)
        ]


class AllReduce(msgspec.Struct):
    chips: int
    size: int  # bytes
    clock_ghz: float
    cycles: int


class Published(msgspec.Struct):
    calls: Table
    profile_products: Table
    profile_rearrangements: Table
    exchanges: _Exchanges
    bow: _Bow
    host_reads: _HostReads
    all_reduce: AllReduce


def published() -> Published:
    return msgspec.toml.decode((resources.files(__package__) / "published.toml").read_bytes(), type=Published)


def listed(table: Table) -> list[Measurement]:
    return [
        replace(timing, kernel=kernel, source=f"ipu-stack {source}")
        for kernel, sources in table.items()
        for source, timings in sources.items()
        for timing in timings
    ]


def read_measurements(path: Path) -> tuple[dict[str, Measurement], list[HostReads]]:
    """A user's kernel calls, or else their reads from the host.

    The calls are keyed by the file and line of each, for messages.
    """
    if table := files.read_table(path, NEEDED):
        rows = _rows(path, table, (*NEEDED, *SIZES))
        return {place: _call(place, cells, table.delimiter) for place, cells in rows}, []
    if table := files.read_table(path, set(HOST_COLUMNS)):
        rows = _rows(path, table, HOST_COLUMNS)
        return {}, [_host_reads(place, cells, table.delimiter) for place, cells in rows]
    raise InputError(
        f"{path} has no header with the columns `kernel` and `cycles`. It may also have "
        f"{', '.join(SIZES)} and source, and be separated by commas, semicolons or tabs. "
        f"Reads from the host have the columns {', '.join(HOST_COLUMNS)}"
    )


def _rows(path: Path, table: files.Table, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells by the names of their columns."""
    header = [name.lower() for name in table.header]
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    rows = {line: row for line, row in table.rows.items() if not row[0].startswith("#")}
    if not rows:
        raise InputError(f"{path} has no measurements under its header")
    for line, row in rows.items():
        place = f"{path}, line {line}"
        if "".join(row[len(header) :]).strip():
            raise InputError(f"{place} has {len(row)} cells, and the header has {len(header)}")
        yield place, dict(zip(header, row, strict=False))


def _call(place: str, cells: dict[str, str], delimiter: str) -> Measurement:
    numbers = {name: _number(cells.get(name, ""), name, delimiter, place) for name in (*SIZES, "cycles")}
    sizes = {name: None if (size := numbers[name]) is None else int(size) for name in SIZES}
    kernel, cycles = cells.get("kernel", "").lower(), numbers["cycles"]
    if not (kernel and cycles):
        lacking = "cycles" if kernel else "kernel"
        raise InputError(f"{place} has no {lacking}: {delimiter.join(cells.values())!r}")
    return replace(Measurement(cycles, kernel, source=cells.get("source", "")), **sizes)


def _host_reads(place: str, cells: dict[str, str], delimiter: str) -> HostReads:
    def needed(column: str) -> float:
        if not (number := _number(cells.get(column, ""), column, delimiter, place)):
            raise InputError(f"{place} has no {column}: {delimiter.join(cells.values())!r}")
        return number

    return HostReads(int(needed("transfers")), int(needed("bytes_each")), needed("microseconds"))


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
    if number >= 2**31 or not (number.is_integer() or column in ("cycles", "microseconds")):
        raise InputError(f"{place}: {column} is {text!r}, which is not a whole number below 2^31")
    return int(number) if number.is_integer() else number
