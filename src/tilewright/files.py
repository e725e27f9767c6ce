"""Reading users' text, and writing a file so that a failure part-way leaves the earlier one whole."""

import csv
import io
import json
import os
import tomllib
import uuid
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tilewright.errors import InputError


class Table(NamedTuple):
    delimiter: str
    header: list[str]
    rows: dict[int, list[str]]  # by line, without the blank ones


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete."""
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def read_text(path: Path) -> str:
    """A file that a person typed, in UTF-8 or, with its byte order mark, UTF-16 or UTF-32."""
    try:
        data = path.read_bytes()
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not Unicode text: {error}. Save it as UTF-8") from error


def read_table(path: Path, needed: Set[str]) -> Table | None:
    """A CSV file, whose header is the first row that names the `needed` columns with some delimiter."""
    text = read_text(path)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            header = next((names for row in reader if needed <= set(_lower(names := _stripped(row)))), None)
            if header:
                rows = [(reader.line_num, _stripped(row)) for row in reader]
                kept = {line: row for line, row in rows if any(row) and _lower(row) != _lower(header)}
                return Table(delimiter, header, kept)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error
    return None


def _stripped(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row]


def _lower(row: list[str]) -> list[str]:
    return [cell.lower() for cell in row]


def parse_toml(text: str, source: str, version: int) -> dict[str, Any]:
    """A plan's or a target's tables, without its version. One that states none is taken to be current."""
    try:
        tables = lowered(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not TOML: {error}") from None
    if (found := tables.pop("version", version)) not in (version, str(version)):
        newer = isinstance(found, int) and found > version
        raise InputError(
            f"{source} has version {found!r}, and this Tilewright reads {version}" + ": upgrade it" * newer
        )
    return tables


def lowered(table: dict[str, Any]) -> dict[str, Any]:
    """With its keys in lower case, unless two would then be the same."""
    lower = {key.lower(): value for key, value in table.items()}
    return lower if len(lower) == len(table) else table
