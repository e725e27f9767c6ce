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
from tilewright.system_runtime import SystemProgram
from tilewright.viewer import (
    Profile,
    chip_parts,
    program_profile,
    report_profiles,
    system_profiles,
    write_page,
)


def report_of(kind: str, request: Request) -> Any:
    """The report of a model or a phase file, or the content of a report file."""
    if api.is_saved(request.model) and not request.plans:
        job = Job(request)
        job.say_which_entry()
        return job.program.report(kind)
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
    names = list(dict.fromkeys([request.model, *others]))
    if all(map(_is_finished, names)):
        _refuse_options(request)
    titles = [Path(name).name if Path(name).is_file() else name for name in names]
    profiles = {}
    for name in sorted(names, key=lambda x: not _is_finished(x)):  # a bad file is refused before compiling
        title = titles[names.index(name)]
        profiles[name] = _profiles(name, title if titles.count(title) == 1 else name, request, quick)
    with busy("Writing the page"):
        write_page([profile for name in names for profile in profiles[name]], output)


def write_run_page(job: Job, figures: Mapping[str, Any], output: Path) -> None:
    """Write the page of the entry point that was run, with the run's figures as its summary."""
    profiles = entry_profiles(job.program, figures["model"], _report_kinds(job, quick=False), figures)
    with busy("Writing the page"):
        write_page(profiles, output)


def _profiles(name: str, title: str, request: Request, quick: bool) -> list[Profile]:
    """The profiles of one file: of the entry point and the chip that are asked for, or else of all."""
    if is_report_file(name):
        return report_profiles(title, *read_report(Path(name)))
    if phases.is_phase_file(name):
        return report_profiles(title, "staging", phases.staging_of_file(Path(name), request.target))
    job = Job(
        Request(name, entry=request.entry) if api.is_saved(name) else replace(request, model=name, chip=None)
    )
    entries = [job.program] if request.entry else [job.program.entry(x) for x in job.program.entries]
    if request.chip is not None:
        entries = _on_chip(entries, request.chip)
    return [each for entry in entries for each in entry_profiles(entry, title, _report_kinds(job, quick))]


def _on_chip(entries: Sequence[api.Program], chip: int) -> list[api.Program]:
    """The entry points in which a chip works. If there are none, choosing the chip raises the error."""
    working = [x for x in entries if not isinstance(x, SystemProgram) or chip in x._tables.active]
    return [entry._on_chip(chip) for entry in working or entries]


def _report_kinds(job: Job, quick: bool) -> list[str]:
    if quick:
        return ["costs"]
    return ["costs", "staging", "opportunities"] if job.model else ["costs", "staging"]


def entry_profiles(
    program: api.Program, title: str, kinds: Sequence[str], summary: Mapping[str, Any] | None = None
) -> list[Profile]:
    """The profiles of one entry point, with the reports of some `kinds`. Chips that are alike share parts."""
    summary = summary or program.report("summary")
    if not isinstance(program, SystemProgram):
        reports = {kind: program.report(kind) for kind in kinds} | {"summary": summary}
        return [program_profile(title, program._executable, program._provenance, reports)]
    distinct, chips = {}, {}
    for number in program._tables.active if program._chosen_chip is None else [program._chosen_chip]:
        chip = program._on_chip(number)
        if chip._executable.entry not in distinct:
            reports = {kind: chip.report(kind) for kind in kinds}
            distinct[chip._executable.entry] = chip_parts(chip._executable, chip._provenance, reports)
        chips[number] = distinct[chip._executable.entry]
    costs = program.entry(program._tables.entry.name).report("costs")  # of all chips, even if one is chosen
    whole = {"summary": summary, "costs": costs, "fp8": program._model_provenance.fp8}
    return system_profiles(title, program._timeline, program._whole.barriers, whole, chips)


def _is_finished(name: str) -> bool:
    return is_report_file(name) or phases.is_phase_file(name) or api.is_saved(name)


def _refuse_options(request: Request) -> None:
    target = request.target if phases.is_phase_file(request.model) else "c600"
    entry, chip = (request.entry, request.chip) if api.is_saved(request.model) else (None, None)
    if request != Request(request.model, target=target, entry=entry, chip=chip):
        raise InputError(f"{request.model} is not compiled here, so sizes, precision and chip cannot be set")
