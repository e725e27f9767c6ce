"""Reading users' text, and writing a file so that a failure part-way leaves the earlier one whole."""

import csv
import io
import json
import os
import shutil
import stat
import tempfile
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
    """A new, seekable file whose content goes to `path` once it is complete.

    Links are followed, and an earlier file's mode is kept. The new file is renamed into place where that
    can be done, since an interruption then cannot leave half of it.
    """
    destination = Path(os.path.realpath(path))
    try:
        with _renaming(destination) if _can_be_renamed_over(path, destination) else _copying(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def is_stream(path: Path) -> bool:
    """Whether this is a pipe or a device, which holds nothing that writing would destroy."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _can_be_renamed_over(path: Path, destination: Path) -> bool:
    """Renaming would replace a pipe or a device, part hard links, and ignore a file's permissions."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return True
    writable = os.access(destination, os.W_OK) and os.access(destination.parent, os.W_OK)
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and writable


@contextmanager
def _renaming(destination: Path) -> Iterator[BinaryIO]:
    unfinished = destination.parent / f".{uuid.uuid4().hex}.part"
    try:
        with unfinished.open("x+b") as file:
            if destination.exists():
                with suppress(OSError, AttributeError):  # only root may give a file away, and not on Windows
                    os.chown(unfinished, destination.stat().st_uid, destination.stat().st_gid)
                shutil.copymode(destination, unfinished)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(destination)
    finally:
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def _copying(path: Path) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with path.open("wb") as opened:
            shutil.copyfileobj(file, opened)


def user_cache_folder() -> Path:
    """Where Tilewright keeps what it can make again. Raises RuntimeError if the user has no home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright"


def read_text(path: Path) -> str:
    """The text of a file that a person typed, in UTF-8 or, with its byte order mark, UTF-16 or UTF-32."""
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
        advice = ": upgrade it" if isinstance(found, int) and found > version else ""
        raise InputError(f"{source} has version {found!r}, and this Tilewright reads {version}{advice}")
    return tables


def lowered(table: dict[str, Any]) -> dict[str, Any]:
    """The table with its keys in lower case, unless two would then be the same."""
    lower = {key.lower(): value for key, value in table.items()}
    return lower if len(lower) == len(table) else table
