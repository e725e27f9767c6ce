"""The profiler's commands at work: gathering what `view` shows, and reading report files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright import api
from tilewright.cli import explain, phases
from tilewright.cli.job import Job
from tilewright.cli.options import Request
from tilewright.errors import InputError
from tilewright.progress import busy
from tilewright.reports.report_files import is_report_file, read_report
from tilewright.viewer import Profile, file_profile, program_profile, write_page


def report_of(kind: str, request: Request) -> Any:
    """The report of a model or a phase file, or the content of a report file."""
    if not (is_report_file(request.model) or phases.is_phase_file(request.model)):
        special = {"costs": explain.costs_of, "memory": explain.memory_of}.get(kind)
        return special(request) if special else Job(request).program.report(kind)
    _refuse_options(request)
    path = Path(request.model)
    if phases.is_phase_file(path):
        if kind != "staging":
            raise InputError(f"a phase file has only a report of staging; one of {kind} needs a model")
        return phases.staging_of_file(path, request.target)
    found, report = read_report(path)
    if found != kind:
        raise InputError(f"{path} is a report of {found}, not of {kind}")
    return report


def view(request: Request, others: Sequence[str], output: Path, quick: bool) -> None:
    """Write the page. The request's options apply to each model that has still to be compiled."""
    names = [request.model, *others]
    if all(map(_is_finished, names)):
        _refuse_options(request)
    profiles = {  # files first, so that a bad one is refused before minutes of compiling
        name: _profile(name, request, quick) for name in sorted(set(names), key=lambda x: not _is_finished(x))
    }
    titles = [profiles[name]["name"] for name in names]
    with busy("Writing the page"):
        write_page(
            [
                profiles[name] | {"name": name if titles.count(title) > 1 else title}
                for name, title in zip(names, titles, strict=True)
            ],
            output,
        )


def write_run_page(job: Job, figures: Mapping[str, Any], output: Path) -> None:
    profile = _job_profile(job, figures["model"], quick=False) | {"summary": figures}
    with busy("Writing the page"):
        write_page([profile], output)


def _profile(name: str, request: Request, quick: bool) -> Profile:
    if is_report_file(name):
        return file_profile(Path(name))
    if phases.is_phase_file(name):
        return {"name": Path(name).name, "staging": phases.staging_of_file(Path(name), request.target)}
    job = Job(
        Request(name, entry=request.entry, chip=request.chip)
        if api.is_saved(name)
        else replace(request, model=name)
    )
    return _job_profile(job, Path(name).name if Path(name).is_file() else name, quick)


def _job_profile(job: Job, title: str, quick: bool) -> Profile:
    program, kinds = job.program._for_report("costs"), ["costs"]
    if not quick:
        kinds += ["staging", "opportunities"] if job.model else ["staging"]
    reports = {kind: program.report(kind) for kind in kinds}
    return program_profile(title, program._executable, program._provenance, reports)


def _is_finished(name: str) -> bool:
    return is_report_file(name) or phases.is_phase_file(name) or api.is_saved(name)


def _refuse_options(request: Request) -> None:
    target = request.target if phases.is_phase_file(request.model) else "c600"
    entry, chip = (request.entry, request.chip) if api.is_saved(request.model) else (None, None)
    if request != Request(request.model, target=target, entry=entry, chip=chip):
        raise InputError(f"{request.model} is not compiled here, so sizes, precision and chip cannot be set")
