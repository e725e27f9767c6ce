"""The commands. Each imports the compiler only when it runs, so that `--help` is quick."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import tilewright
from tilewright.cli import options
from tilewright.cli.terminal import as_json, plain, print_json, save_text, show, supervised

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


class Report(StrEnum):
    BARRIERS = "barriers"
    COSTS = "costs"
    MEMORY = "memory"
    OPPORTUNITIES = "opportunities"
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
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the profiler's page here, as `view` does.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile, simulate, and compare with the reference."""
    arrays = [text.partition("=")[2] or text for text in inputs or []]
    with supervised(output, report, reads=[request.model, *arrays, *(request.images or [])]):
        from tilewright.cli import profiler
        from tilewright.cli.job import Job

        job = Job(request)
        figures = job.run(inputs or [], seed, output)
        if report:
            profiler.write_run_page(job, figures, report)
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
        Path | None, Option(metavar="DIR", help="Write the calls and exchanges that the simulator executes.")
    ] = None,
    perfetto: Annotated[
        Path | None, Option(metavar="FILE", help="Write the timeline as a Perfetto trace.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compile a model, and write it out for other tools."""
    if not (tables or perfetto):
        raise typer.BadParameter("say what to write: --tables or --perfetto")
    with supervised(perfetto, reads=[request.model]):
        from tilewright.cli.job import Job
        from tilewright.reports.perfetto import export_perfetto

        job = Job(request)
        if tables:
            job.export_tables(tables)
        if perfetto:
            export_perfetto(job.program._executable, job.program._provenance.model, perfetto)
        figures = job.figures()
    show(figures, json)


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="PROGRAM.twp|PHASE.npz", show_default=False)],
    target: options.Target = "c600",
    json: options.Json = False,
) -> None:
    """Judge a saved program, or a scheduled phase, by the chip's rules."""
    with supervised():
        from tilewright.cli import phases, tables

        figures = phases.check_file(file, target)
    (print_json if json else tables.print_phase)(figures)


@app.command()
def schedule(
    phase: Annotated[Path, typer.Argument(metavar="PHASE.npz", show_default=False)],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.npz", help="Save it, with its rows, here.")
    ] = None,
    target: options.Target = "c600",
    json: options.Json = False,
) -> None:
    """Give each transfer of a phase file a legal start, and encode the rows."""
    with supervised(output):
        from tilewright.cli import phases, tables

        figures = phases.schedule_file(phase, output, target)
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
    """Explain a model, or print a report file.

    `barriers` says who keeps the chip waiting; `costs`, what the planner expected of each operation;
    `memory`, what fills the fullest tile; `opportunities`, which missing kernel would be worth writing;
    and `staging`, which also takes a PHASE.npz, whether packing each exchange would pay.
    """
    with supervised(output, reads=[request.model]):
        from tilewright.cli import explain, findings, profiler, tables

        data = profiler.report_of(kind, request)
        if output:
            drawn = kind is Report.OPPORTUNITIES and output.suffix.lower() != ".json"
            save_text(output, data["dot"] if drawn else as_json(data))
    printers: dict[Report, Callable[[Any], None]] = {
        Report.BARRIERS: findings.print_barriers,
        Report.COSTS: explain.print_costs,
        Report.MEMORY: explain.print_memory,
        Report.OPPORTUNITIES: explain.print_opportunities,
        Report.STAGING: tables.print_staging,
    }
    (print_json if json else printers[kind])(data)
    if kind is Report.MEMORY and not data["fits"]:
        raise typer.Exit(1)


@app.command()
@options.takes_a_model
def view(
    request: options.Request,
    others: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", show_default=False)] = None,
    output: Annotated[
        Path, Option("-o", "--output", metavar="REPORT.html", help="Write the page here.")
    ] = Path("tilewright-report.html"),
    quick: Annotated[
        bool, Option("--quick", help="Leave out staging and opportunities, which compile again.")
    ] = False,
) -> None:
    """Write the profiler's page: one HTML file that needs no network.

    Each argument is a model, a saved program, a phase file, or a report file of barriers, costs, staging or
    opportunities, ours or ipu-stack's. Two or more are also compared.
    """
    with supervised(output, reads=[request.model, *(others or [])]):
        from tilewright.cli import profiler

        profiler.view(request, others or [], output, quick)
    print(f"Wrote {plain(output)}. Open it in a browser.")


@app.command()
def validate(
    measurements: Annotated[
        Path | None,
        Option(
            metavar="FILE.csv",
            help="Your own timings: kernel, rows, inner, columns, size, partials and cycles.",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Compare the simulator's prices with timings from hardware."""
    with supervised():
        from tilewright.cli import findings
        from tilewright.reports import validation

        result = validation.validate(measurements)
    (print_json if json else findings.print_validation)(result)
