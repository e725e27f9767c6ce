"""The commands. Each imports the compiler only when it runs, so that `--help` is quick."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import tilewright
from tilewright.cli import options, thresholds
from tilewright.cli.overwriting import check_outputs, check_outputs_of
from tilewright.cli.terminal import as_json, plain, print_json, save_text, supervised
from tilewright.files import is_stream

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


class Report(StrEnum):
    ACCURACY = "accuracy"
    BARRIERS = "barriers"
    COSTS = "costs"
    MEMORY = "memory"
    OPPORTUNITIES = "opportunities"
    STAGING = "staging"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit


def _show(figures: dict[str, Any], in_json: bool) -> None:
    from tilewright.cli.summary import print_summary

    (print_json if in_json else print_summary)(figures)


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
    trial: options.Trial,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.npz", help="Save the outputs here, in order.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the profiler's page here, as `view` does.")
    ] = None,
    min_top1: Annotated[
        float | None,
        Option(
            metavar="X", min=0, max=1, help="For logits: the least top-1 agreement that counts as success."
        ),
    ] = None,
    emulate: Annotated[
        bool, Option("--emulate", help="Also run the tiles' machine code. It needs --kernels assembly.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Compile, simulate, and compare with the reference."""
    with supervised():
        check_outputs_of([output, report], request, trial)
        from tilewright.cli import profiler
        from tilewright.cli.job import Job

        job = Job(request)
        figures = job.run(trial, output, emulate)
        if report:
            profiler.write_run_page(job, figures, report)
    _show(figures, json)
    thresholds.check_cosine(trial, figures["cosine"], figures.get("eval"))
    if min_top1 is not None:
        thresholds.check_top1(min_top1, figures)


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
    with supervised():
        check_outputs_of([output], request)
        from tilewright.cli.job import Job

        job = Job(request)
        figures = job.figures()
        if output:
            job.program.save(output)
    _show(figures, json)


@app.command()
def size(
    model: options.Model,
    dims: options.Dims = None,
    precision: options.Precision = None,
    weight_format: options.WeightFormat = None,
    target: options.Target = "c600",
    tiles: options.Tiles = None,
    fp8_cache: options.Fp8Cache = False,
    no_weights: Annotated[bool, Option("--no-weights", hidden=True)] = True,  # it never reads them
    json: options.Json = False,
) -> None:
    """Estimate a model's bytes and the fewest chips that hold them, without compiling or fetching weights.

    A model that can generate is sized as a generator, and --dim sets its context and batch.
    """
    with supervised():
        from tilewright.cli import sizing

        request = options.Request(model, dims, precision, target, tiles, weight_format=weight_format)
        figures = sizing.size_of(request, fp8_cache)
    (print_json if json else sizing.print_size)(figures)


@app.command()
@options.takes_a_model
def generate(
    request: options.Request,
    max_new_tokens: Annotated[
        int, Option(metavar="N", min=1, help="The most tokens to add to a prompt.")
    ] = 32,
    temperature: Annotated[
        float | None, Option(metavar="X", help="Sample at this temperature. Without one, it is greedy.")
    ] = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Sample from only the N likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="X", help="Sample from only the likeliest tokens that add up to X.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For sampling.")] = 0,
    chat: Annotated[bool, Option(help="Put each text into the model's chat template, if it has one.")] = True,
    fp8_cache: options.Fp8Cache = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="GENERATOR.twp", help="Save the generator here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Continue a --text, or transcribe an --audio file, with the cache on the simulated chip.

    --dim sets its context, batch, chunk and source. The precision is f16 unless another is given.
    """
    with supervised():
        check_outputs_of([output], request)
        from tilewright.cli import generating
        from tilewright.generation.generator import Sampling

        work = generating.Work(request, Sampling(temperature, top_k, top_p, seed), output, fp8_cache)
    with supervised(progress=False):  # the text itself shows progress
        figures = work.generate(max_new_tokens, chat, show_text=not json)
    (print_json if json else generating.print_generation)(figures)


@app.command()
@options.takes_a_model
def export(
    request: options.Request,
    tables: Annotated[
        Path | None, Option(metavar="DIR", help="Write the calls and exchanges that the simulator executes.")
    ] = None,
    image_folder: Annotated[
        Path | None,
        Option(
            "--images",
            metavar="DIR",
            help="Write each tile's code, rows and constants. It needs --kernels assembly.",
        ),
    ] = None,
    hlo: Annotated[
        Path | None, Option(metavar="FILE.pb", help="Write an HloProto: the module, and one tile's buffers.")
    ] = None,
    tile: Annotated[int | None, Option(metavar="N", help="Which tile's. By default: the fullest.")] = None,
    snapshot: Annotated[
        Path | None, Option(metavar="FILE.pb", help="Run it, and write that with its arguments and result.")
    ] = None,
    passes: Annotated[
        Path | None, Option(metavar="FILE.pb", help="Write each pass's timing, as an HloModuleMetadataProto.")
    ] = None,
    perfetto: Annotated[
        Path | None, Option(metavar="FILE", help="Write the timeline as a Perfetto trace.")
    ] = None,
    inputs: options.Inputs = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Compile a model, and write it out for other tools."""
    files, trial = (hlo, snapshot, passes, perfetto), options.Trial(inputs, seed)
    if not (tables or image_folder or any(files)):
        raise typer.BadParameter(
            "say what to write: --tables, --images, --hlo, --snapshot, --passes or --perfetto"
        )
    if (tile is not None and not (hlo or snapshot)) or (trial != options.Trial() and not snapshot):
        raise typer.BadParameter("--tile is for --hlo or --snapshot, and inputs are for --snapshot")
    with supervised():
        from tilewright.cli import exports
        from tilewright.cli.job import Job

        check_outputs_of(
            [*files, *exports.table_files(tables), *exports.image_files(image_folder)], request, trial
        )
        job = Job(request)
        exports.write_images(job, image_folder)
        exports.write_for_xla(job, trial, tile, hlo, snapshot, passes)
        exports.write_timeline(job, tables, perfetto)
        figures = job.figures()
    _show(figures, json)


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
    with supervised():
        check_outputs([output])  # the phase may be scheduled in place
        from tilewright.cli import phases, tables

        figures = phases.schedule_file(phase, output, target)
    (print_json if json else tables.print_phase)(figures)


@app.command()
@options.takes_a_model
def report(
    kind: Annotated[Report, typer.Argument(show_default=False)],
    request: options.Request,
    trial: options.Trial,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Save the report here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Explain a model, or print a report file.

    `accuracy` says where the answer goes wrong; `barriers`, who keeps the chip waiting;
    `costs`, what the planner expected of each operation;
    `memory`, what fills the fullest tile; `opportunities`, which missing kernel would be worth writing;
    and `staging`, which also takes a PHASE.npz, whether packing each exchange would pay.
    """
    if kind is not Report.ACCURACY and trial != options.Trial():
        raise typer.BadParameter("only the accuracy report runs the model, and takes inputs or samples")
    with supervised():
        check_outputs_of([output], request, trial)
        from tilewright.cli import accuracy, explain, findings, profiler, tables
        from tilewright.cli.job import Job

        data = Job(request).accuracy(trial) if kind is Report.ACCURACY else profiler.report_of(kind, request)
        if output:
            drawn = kind is Report.OPPORTUNITIES and output.suffix.lower() != ".json"
            save_text(output, data["dot"] if drawn else as_json(data))
    printers: dict[Report, Callable[[Any], None]] = {
        Report.ACCURACY: accuracy.print_accuracy,
        Report.BARRIERS: findings.print_barriers,
        Report.COSTS: explain.print_costs,
        Report.MEMORY: explain.print_memory,
        Report.OPPORTUNITIES: explain.print_opportunities,
        Report.STAGING: tables.print_staging,
    }
    first = data[0] if data and isinstance(data, list) else data
    of_all_chips = first and (first.get("ownCycles") or first.get("per_chip"))
    if not json and first and first.get("chip") is not None and not of_all_chips:
        print(f"This is chip {first['chip']}'s own work, without its links. --chip N chooses another.\n")
    (print_json if json else printers[kind])(data)
    if kind is Report.MEMORY and not data["fits"]:
        raise typer.Exit(1)
    if kind is Report.ACCURACY:
        thresholds.check_cosine(trial, next(iter(data["precisions"].values()))["cosine"], data.get("eval"))


@app.command()
@options.takes_a_model
def view(
    request: options.Request,
    others: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", show_default=False)] = None,
    output: Annotated[
        Path, Option("-o", "--output", metavar="REPORT.html", help="Write the page here.")
    ] = Path("tilewright-report.html"),
    quick: Annotated[
        bool, Option("--quick", help="Leave out staging and opportunities, which schedule and plan again.")
    ] = False,
) -> None:
    """Write the profiler's page: one HTML file that needs no network.

    Each argument is a model, a saved program, a phase file, or a report file of barriers, costs, staging or
    opportunities, ours or ipu-stack's. Two or more are also compared.
    """
    with supervised():
        check_outputs_of([output], request, others=others or [])
        from tilewright.cli import profiler

        profiler.view(request, others or [], output, quick)
    print(f"Wrote {plain(output)}. Open it in a browser.")


@app.command()
@options.takes_a_model
def sweep(
    request: options.Request,
    others: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=A,B,...",
            help="A size, precision, plan, effort, kernels, chips, parallel, target, "
            "a target's field, or prices.KERNEL.",
        ),
    ] = None,
    output: Annotated[
        Path, Option("-o", "--output", metavar="RESULTS.csv", help="Save each row here. A rerun resumes.")
    ] = Path("tilewright-sweep.csv"),
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="An .svg, .png or .pdf. By default: an .svg beside the CSV.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="How many local processes to use.")
    ] = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How long to wait while the cluster has no workers.")
    ] = 30,
    json: options.Json = False,
) -> None:
    """Compile one or more models with every combination of some settings."""
    if plot and plot.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise typer.BadParameter("a plot is an .svg, a .png or a .pdf")
    with supervised():
        from tilewright.cli import sweeps
        from tilewright.sweep.workers import Workers

        if not (plot or is_stream(output)):
            plot = output.parent / f"{output.stem}.svg"
        varied = sweeps.parse_varied(vary or [])
        check_outputs_of([output, plot], request, others=others or [])
        check_outputs([output, plot], map(Path, [*varied.get("plan", ()), *varied.get("target", ())]))
        rows = sweeps.run_sweep(
            request, others or [], varied, output, plot, Workers(request.cluster, workers, wait)
        )
    if json:
        print_json({"rows": rows, "csv": str(output), "plot": str(plot) if plot else None})
    else:
        sweeps.print_sweep(rows, list(varied))
        print(plain(f"\nWrote {output} and {plot}." if plot else f"\nWrote {output}."))
    if all(row["status"] == "failed" for row in rows):
        raise typer.Exit(1)


@app.command()
def validate(
    measurements: Annotated[
        Path | None,
        Option(
            metavar="FILE.csv",
            help="Your own timings: kernel, rows, inner, columns, size, partials and cycles. "
            "Or reads from the host: transfers, bytes_each and microseconds.",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Compare the simulator's prices with timings from hardware."""
    with supervised():
        from tilewright import validation
        from tilewright.cli import findings

        result = validation.validate(measurements)
    (print_json if json else findings.print_validation)(result)
