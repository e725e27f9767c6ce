"""The commands' work on phase files and saved programs, which needs no model."""

import time
from pathlib import Path
from typing import Any

from tilewright import api
from tilewright.errors import CheckError, InputError
from tilewright.exchange import lower_bound, schedule
from tilewright.program import Phase, rows
from tilewright.program.checker import PROVED, check_phase, check_rows, check_transfers
from tilewright.program.phase import Rows
from tilewright.program.phase_file import read_phase, write_phase
from tilewright.progress import busy
from tilewright.reports.staging import Record, phase_staging_report
from tilewright.target import WORD, load_target

TARGET = load_target()


def is_phase_file(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".npz"


def _read_transfers(path: Path) -> Phase:
    phase = read_phase(path, timed=False)[0]
    try:
        check_transfers(phase, TARGET, any_length=True)
    except CheckError as error:
        raise InputError(f"{path} cannot be scheduled: {error}") from None
    return phase


def _figures(phase: Phase, code: Rows) -> dict[str, Any]:
    return {
        "transfers": len(phase.words),
        "cycles": int(phase.row_ends(TARGET).max()),
        "bound": lower_bound(phase, TARGET),
        "row_bytes": WORD * int(code.length.max(initial=0)),
    }


def schedule_file(path: Path, output: Path | None) -> dict[str, Any]:
    phase = _read_transfers(path)
    with busy("Scheduling"):
        start = time.perf_counter()
        phase = schedule(phase, TARGET)
        seconds = time.perf_counter() - start
    with busy("Checking"):
        check_phase(phase, TARGET)
        code = rows.encode(phase, TARGET)
        check_rows(phase, code)
    if output:
        write_phase(phase, code, output)
    return _figures(phase, code) | {"seconds": seconds}


def check_file(path: Path) -> dict[str, Any]:
    if not is_phase_file(path):
        return {"cycles": api.load(path).cycles, "proved": list(PROVED)}
    phase, code = read_phase(path, timed=True)
    check_phase(phase, TARGET)
    proved = ["every tile and address is in range", "the exchange obeys R1 to R7"]
    if code:
        check_rows(phase, code)
        proved.append("its rows decode to exactly its transfers")
    return _figures(phase, code or rows.encode(phase, TARGET)) | {"proved": proved}


def staging_of_file(path: Path) -> list[Record]:
    return phase_staging_report(_read_transfers(path), path.name, TARGET)
