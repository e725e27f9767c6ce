"""Opening a report file of any of the four kinds, ours or ipu-stack's. Its content says which it is."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tilewright.diagram import Diagram, as_data
from tilewright.diagram.dot import from_dot
from tilewright.errors import InputError
from tilewright.files import read_text
from tilewright.reports.barriers import Barrier, as_report
from tilewright.reports.barriers.records import rederive

SUFFIXES = (".json", ".dot", ".gv")


class ReportFile(NamedTuple):
    kind: str  # barriers, costs, staging or opportunities
    data: Any  # as `Program.report(kind)` gives it


class _Cycles(msgspec.Struct, frozen=True):
    mid: dict[str, dict[str, tuple[float, float]]]
    phases: dict[str, dict[str, tuple[str | None, float, float, float]]] = {}


class _Total(msgspec.Struct):
    estimated_cycles: int
    cycles: int


class _Costs(_Cycles, frozen=True):
    simulated: _Cycles = _Cycles({})
    totals: dict[str, _Total] = {}


class _Staging(msgspec.Struct):
    """The fields that the viewer works with."""

    phase: int
    mode: str
    label: str
    transfers: int
    maximum_endpoint_fragments: int
    combined_staging_max_bytes: int
    copy_cycles_floor: int
    replay_address_ranges_valid: bool
    scheduled_horizon_cycles: int | None = None
    scheduled_row_max_bytes: int | None = None
    total_cycles: int | None = None
    iterations: int = 1
    verdict: str = ""


class _Kernel(msgspec.Struct):
    kernel: str
    saves_optimistic: float
    saves_conservative: float
    operations: list[str] = []


class _Opportunities(msgspec.Struct):
    dot: str
    diagram: Diagram | None = None
    kernels: list[_Kernel] = []
    real_cycles: int = 0
    optimistic_cycles: int = 0
    conservative_cycles: int = 0


def is_report_file(name: str | Path) -> bool:
    """XLA dumps its modules as `.txt` too."""
    path = Path(name)
    if path.suffix.lower() != ".txt":
        return path.suffix.lower() in SUFFIXES
    return not re.search(r"^\s*(HloModule|module)\b", read_text(path), re.MULTILINE)


def read_report(path: Path) -> ReportFile:
    text = read_text(path).strip()
    if not text:
        raise InputError(f"{path} is empty")
    is_json = text[0] in "[{" or path.suffix.lower() == ".json"
    try:
        data = json.loads(text) if is_json else {"dot": text, "kernels": []}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    kind = _kind(data)
    if kind is None:
        raise InputError(
            f"{path} is not a report. A report is a list of barrier records (with `kernels`) or of staging "
            "records (with `mode`), an object of costs (with `mid`), or the DOT of an opportunity report"
        )
    try:
        return ReportFile(kind, _checked(kind, data))
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as a report of {kind}: {error}") from error


def _kind(data: Any) -> str | None:
    if data == []:
        return "staging"  # of a Program without exchanges; every other report has something to say
    first = data[0] if isinstance(data, list) else data
    keys = {key.lower() for key in first} if isinstance(first, dict) else set()
    marks = {"dot": "opportunities", "mid": "costs", "mode": "staging", "kernels": "barriers"}
    return next((kind for key, kind in marks.items() if key in keys), None)


def _checked(kind: str, data: Any) -> Any:
    if kind == "barriers":
        return as_report(barrier_records(data))
    shapes: dict[str, Any] = {"costs": _Costs, "staging": list[_Staging], "opportunities": _Opportunities}
    checked = msgspec.convert(data, shapes[kind])
    if kind == "costs" and not all(map(math.isfinite, _numbers(data))):
        raise ValueError("it has a number that is not finite")
    if kind == "opportunities":
        return data | {"diagram": as_data(checked.diagram or from_dot(checked.dot))}
    return data


def _numbers(data: Any) -> list[float]:
    if isinstance(data, dict | list):
        return [x for item in (data.values() if isinstance(data, dict) else data) for x in _numbers(item)]
    return [data] if isinstance(data, float) else []


def barrier_records(report: Any) -> list[Barrier]:
    """The records in time order, with the derived fields worked out afresh."""
    return rederive(msgspec.convert(report, list[Barrier], strict=False))
