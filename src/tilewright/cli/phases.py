"""The commands' work on phase files and saved programs, which needs no model."""

import time
from pathlib import Path
from typing import Any

from tilewright import api
from tilewright.errors import CheckError, InputError
from tilewright.exchange import lower_bound, schedule
from tilewright.options import Options
from tilewright.program import Phase, rows
from tilewright.program.checker import (
    PROVED_OF_LINKS,
    check_phase,
    check_rows,
    check_transfers,
    proved,
    proved_of_exchanges,
)
from tilewright.program.phase import Rows
from tilewright.program.phase_file import read_phase, write_phase
from tilewright.program.system import System
from tilewright.progress import busy
from tilewright.reports.staging import Record, phase_staging_report
from tilewright.target import WORD, Target, load_target
from tilewright.target.transfers import LINK_NOTE


def is_phase_file(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".npz"


def _read_transfers(path: Path, target: Target) -> Phase:
    phase = read_phase(path, timed=False)[0]
    try:
        check_transfers(phase, target, any_length=True)
    except CheckError as error:
        raise InputError(f"{path} cannot be scheduled: {error}") from None
    return phase


def _figures(phase: Phase, code: Rows, target: Target) -> dict[str, Any]:
    return {
        "transfers": len(phase.words),
        "cycles": int(phase.row_ends(target).max()),
        "bound": lower_bound(phase, target),
        "row_bytes": WORD * int(code.length.max(initial=0)),
        "notes": target.notes,
    }


def schedule_file(path: Path, output: Path | None, chip: str) -> dict[str, Any]:
    target = load_target(chip)
    phase = _read_transfers(path, target)
    with busy("Scheduling"):
        start = time.perf_counter()
        phase = schedule(phase, target)
        seconds = time.perf_counter() - start
    with busy("Checking"):
        check_phase(phase, target)
        code = rows.encode(phase, target)
        check_rows(phase, code, target)
    if output:
        write_phase(phase, code, output)
    return _figures(phase, code, target) | {"seconds": seconds}


def check_file(path: Path, chip: str) -> dict[str, Any]:
    if not is_phase_file(path):
        program = api.load_unchanged(path, Options(None, load_target(chip)), False)
        target = program._tables.target
        shown, notes = proved(target), target.notes
        if isinstance(program._tables, System):
            shown += PROVED_OF_LINKS
            notes.append(LINK_NOTE)
        return {"cycles": program.cycles, "proved": shown, "notes": notes}
    target = load_target(chip)
    phase, code = read_phase(path, timed=True)
    check_phase(phase, target)
    timing, encoding = proved_of_exchanges(target)
    shown = ["every tile and address is in range", timing]
    if code:
        check_rows(phase, code, target)
        shown.append(encoding)
    return _figures(phase, code or rows.encode(phase, target), target) | {"proved": shown}


def staging_of_file(path: Path, chip: str) -> list[Record]:
    target = load_target(chip)
    return phase_staging_report(_read_transfers(path, target), path.name, target)
