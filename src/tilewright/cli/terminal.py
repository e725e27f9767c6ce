"""What every command does with the terminal: progress, warnings and errors, and the result."""

import json
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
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
def supervised(progress: bool = True) -> Iterator[None]:
    """Show progress, and end any failure with a sentence and an exit status in place of a traceback."""
    try:
        with _reporting_warnings(), _progress_bars() if progress else nullcontext():
            yield
    except (Error, MemoryError, OSError) as error:
        preface = "this computer ran out of memory. " if isinstance(error, MemoryError) else ""
        print(f"error: {preface}{plain(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError | OSError) else 1) from None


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


def print_rendered(renderable: Any) -> None:
    """Print one of rich's objects without trailing spaces. Lines are wrapped only on a terminal."""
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
    """The data with null in place of infinities and NaNs, which JSON does not have."""
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
