"""What `export` writes."""

from pathlib import Path

from tilewright.cli.job import Job
from tilewright.cli.options import Trial
from tilewright.errors import InputError, UnsupportedError
from tilewright.machine_code import export as image_export
from tilewright.program.system import System
from tilewright.progress import busy
from tilewright.reports.perfetto import export_perfetto, export_system_perfetto
from tilewright.reports.tables import export_system_tables, export_tables, files_replaced
from tilewright.runtime import Program
from tilewright.system_runtime import SystemProgram
from tilewright.xla import export


def write_for_xla(
    job: Job, trial: Trial, tile: int | None, hlo: Path | None, snapshot: Path | None, passes: Path | None
) -> None:
    if not (hlo or snapshot or passes):
        return
    if isinstance(job.program._tables, System):
        raise UnsupportedError("--hlo, --snapshot and --passes need a program for one chip")
    if (hlo or snapshot) and not job.program._tables.has_weights:
        raise InputError("--hlo and --snapshot hold the weights, and this model was compiled without them")
    inputs = job.inputs(trial)[0] if snapshot else []
    compiled = job.program._with_graph("exporting HLO")
    if hlo or snapshot:
        with busy("Writing HLO"):
            proto = export.hlo_proto(compiled, job.program._provenance.model, tile)
    if hlo:
        export.save_message(proto, hlo)
    if snapshot:
        export.save_message(
            export.hlo_snapshot(compiled, proto, inputs, job.program._run(inputs).outputs), snapshot
        )
    if passes:
        export.save_message(export.pass_metadata(compiled), passes)


def table_files(folder: Path | None) -> list[Path]:
    """What an export may replace, in the folder or in those of its entry points and chips."""
    if not (folder and folder.is_dir()):
        return []
    folders = [folder, *folder.iterdir(), *folder.glob("*/chip-*")]
    return [path for x in folders if x.is_dir() for path in files_replaced(x)]


def image_files(folder: Path | None) -> list[Path]:
    return image_export.files_replaced(folder) if folder and folder.is_dir() else []


def write_images(job: Job, folder: Path | None) -> None:
    if folder:
        image_export.export_images(job.program._executable, folder)


def write_timeline(job: Job, tables: Path | None, perfetto: Path | None) -> None:
    if tables:
        program = job.program._tables
        names = [job.request.entry] if job.request.entry else job.program.entries
        for name in names:
            folder = tables / name if len(names) > 1 else tables
            selected = program.select(name)
            if isinstance(selected, System):
                export_system_tables(selected, folder, job.request.chip)
            else:
                export_tables(selected, folder)
    if perfetto:
        job.say_which_entry()
        _write_trace(job.program, perfetto)


def _write_trace(program: Program, path: Path) -> None:
    model = program._provenance.model
    if isinstance(program, SystemProgram):
        detailed = program._for_report("timeline")._chosen_chip
        assert detailed is not None
        export_system_perfetto(program._timeline, detailed, model, path)
    else:
        export_perfetto(program._executable, model, path)
