"""The commands. Each imports the compiler only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import tilewright
from tilewright.cli import options
from tilewright.cli.terminal import show, supervised

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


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
def run(
    model: options.Model,
    dim: options.Dims = None,
    precision: options.Precision = None,
    target: options.Target = "c600",
    tiles: options.Tiles = None,
    effort: options.Effort = 1,
    inputs: options.Inputs = None,
    images: options.Images = None,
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

        job = Job(model, dim, precision, target, tiles, effort, images)
        figures = job.run(inputs or [], seed, output)
    show(figures, json)


@app.command("compile")
def compile_(
    model: options.Model,
    dim: options.Dims = None,
    precision: options.Precision = None,
    target: options.Target = "c600",
    tiles: options.Tiles = None,
    effort: options.Effort = 1,
    images: options.Images = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="PROGRAM.twp", help="Save the program here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile and check a model, and say how long it takes and how full it leaves the chip."""
    with supervised(output):
        from tilewright.cli.job import Job

        job = Job(model, dim, precision, target, tiles, effort, images)
        figures = job.figures()
        if output:
            job.program.save(output)
    show(figures, json)


@app.command()
def export(
    model: options.Model,
    tables: Annotated[
        Path, Option(metavar="DIR", help="Write the calls and exchanges that the simulator executes.")
    ],
    dim: options.Dims = None,
    precision: options.Precision = None,
    target: options.Target = "c600",
    tiles: options.Tiles = None,
    effort: options.Effort = 1,
    images: options.Images = None,
    json: options.Json = False,
) -> None:
    """Compile a model, and write it out for other tools."""
    with supervised():
        from tilewright.cli.job import Job

        job = Job(model, dim, precision, target, tiles, effort, images)
        job.export_tables(tables)
        figures = job.figures()
    show(figures, json)
