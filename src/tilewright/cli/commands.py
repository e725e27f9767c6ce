"""The commands. Each imports the compiler only when it runs, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import tilewright
from tilewright.cli import options
from tilewright.cli.terminal import as_json, print_json, save_text, show, supervised

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


class Report(StrEnum):
    STAGING = "staging"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit


@app.callback()
def _tilewright(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Compile a neural network for the Graphcore IPU21, and run it on a simulated chip."""


@app.command()
@options.takes_a_model
def run(
    request: options.Request,
    inputs: options.Inputs = None,
    seed: Annotated[
        int, Option(metavar="N", min=0, help="For the random inputs that are used when none are given.")
    ] = 0,
    output: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save the outputs here, in order.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile, simulate, and compare with the reference."""
    with supervised(output):
        from tilewright.cli.job import Job

        job = Job(request)
        figures = job.run(inputs or [], seed, output)
    show(figures, json)


@app.command("compile")
@options.takes_a_model
def compile_(
    request: options.Request,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="PROGRAM.twp", help="Save the program here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile and check a model, and say how long it takes and how full it leaves the chip."""
    with supervised(output):
        from tilewright.cli.job import Job

        job = Job(request)
        figures = job.figures()
        if output:
            job.program.save(output)
    show(figures, json)


@app.command()
@options.takes_a_model
def export(
    request: options.Request,
    tables: Annotated[
        Path, Option(metavar="DIR", help="Write the calls and exchanges that the simulator executes.")
    ],
    json: options.Json = False,
) -> None:
    """Compile a model, and write it out for other tools."""
    with supervised():
        from tilewright.cli.job import Job

        job = Job(request)
        job.export_tables(tables)
        figures = job.figures()
    show(figures, json)


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="PROGRAM.twp|PHASE.npz", show_default=False)],
    json: options.Json = False,
) -> None:
    """Judge a saved program, or a scheduled phase, by the chip's rules."""
    with supervised():
        from tilewright.cli import phases, tables

        figures = phases.check_file(file)
    (print_json if json else tables.print_phase)(figures)


@app.command()
def schedule(
    phase: Annotated[Path, typer.Argument(metavar="PHASE.npz", show_default=False)],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.npz", help="Save it, with its rows, here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Give each transfer of a phase file a legal start, and encode the rows."""
    with supervised(output):
        from tilewright.cli import phases, tables

        figures = phases.schedule_file(phase, output)
    (print_json if json else tables.print_phase)(figures)


@app.command()
@options.takes_a_model
def report(
    kind: Annotated[Report, typer.Argument(show_default=False)],
    request: options.Request,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the report here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Explain a model. `staging` says whether packing each exchange would pay, and also takes a PHASE.npz."""
    with supervised(output):
        from tilewright.cli import phases, tables
        from tilewright.cli.job import Job

        if kind == "staging" and phases.is_phase_file(request.model):
            data = phases.staging_of_file(Path(request.model))
        else:
            data = Job(request).program.report(kind)
        if output:
            save_text(output, as_json(data))
    (print_json if json else tables.PRINTERS[kind])(data)
