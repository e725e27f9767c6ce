"""What every command does with the terminal: progress, warnings and errors, and the result."""

import json
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from tilewright.errors import Error, InputError, SaturationWarning
from tilewright.files import replacing
from tilewright.progress import watching


def plain(text: object) -> str:
    """Users' text without anything that a terminal would take as a command."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


@contextmanager
def supervised(*outputs: Path | None, reads: Iterable[str | Path] = ()) -> Iterator[None]:
    """Shows progress, and ends any failure with a sentence and an exit status in place of a traceback."""
    try:
        _check_outputs([path for path in outputs if path], reads)  # better now than after minutes of work
        with _reporting_warnings(), _progress_bars():
            yield
    except (Error, MemoryError, OSError) as error:
        preface = "this computer ran out of memory. " * isinstance(error, MemoryError)
        print(f"error: {preface}{plain(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError | OSError) else 1) from None


def _check_outputs(outputs: list[Path], reads: Iterable[str | Path]) -> None:
    taken = {os.path.realpath(name): "this command reads it" for name in reads if Path(name).is_file()}
    for path in outputs:
        cause = taken.get(os.path.realpath(path))
        if path.is_dir() or not path.parent.is_dir():
            cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        if cause:
            raise InputError(f"cannot write {path}: {cause}")
        taken[os.path.realpath(path)] = "two options name it"


@contextmanager
def _reporting_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", SaturationWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {plain(message)}", file=sys.stderr)
        yield


@contextmanager
def _progress_bars() -> Iterator[None]:
    """A bar for each stage on a terminal, and elsewhere a line as each stage begins."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        SpinnerColumn(finished_text="✓"),
        TextColumn("{task.description:<24}"),
        BarColumn(),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def watch(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=None)
                if not console.is_terminal:
                    print(f"{stage}...", file=sys.stderr, flush=True)
            elif done == 0:
                bars.reset(tasks[stage])
            bars.update(tasks[stage], completed=done, total=total if total > 1 or done else None)

        with watching(watch):
            yield


def show(figures: Mapping[str, Any], in_json: bool) -> None:
    from tilewright.cli.summary import print_summary

    (print_json if in_json else print_summary)(figures)


def print_rendered(renderable: Any) -> None:
    """Without spaces at the ends of lines; and into a file or a pipe, without wrapping them."""
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 1000
    for line in console.render_lines(renderable, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def as_json(data: object) -> str:
    return json.dumps(_finite(data), indent=1)


def print_json(data: object) -> None:
    print(as_json(data))


def save_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(f"{text}\n".encode())


def _finite(data: object) -> object:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
