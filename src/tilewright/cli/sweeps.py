"""The `sweep` command's arguments, and its table."""

from collections.abc import Sequence
from pathlib import Path

from tilewright.cli.job import chips_of, pairs, sizes, texts_of
from tilewright.cli.options import Request
from tilewright.cli.tables import print_table
from tilewright.errors import InputError
from tilewright.sweep import sweep
from tilewright.sweep.plot import save_plot
from tilewright.sweep.points import FITS, SEARCHED, Row, Settings, is_nonzero, make_points
from tilewright.sweep.workers import Workers
from tilewright.target.transfers import HOST_NOTE, LINK_NOTE


def parse_varied(texts: Sequence[str]) -> dict[str, list[str]]:
    listed = pairs("--vary", "NAME=A,B,...", texts)
    return {
        name: [x.strip() for x in values.split(",") if x.strip()] or [values]
        for name, values in listed.items()
    }


def run_sweep(
    request: Request,
    others: Sequence[str],
    varied: dict[str, list[str]],
    output: Path,
    plot: Path | None,
    workers: Workers,
) -> list[Row]:
    if request.save_plan or len(request.plans or []) > 1:
        raise InputError("a sweep saves no plan, and compares several by --vary plan=A.toml,B.toml")
    if request.sounds or request.entry or request.chip is not None:
        raise InputError("a sweep takes no --audio, --entry or --chip")
    settings = Settings(
        sizes(request),
        request.precision,
        request.target,
        request.tiles,
        request.effort,
        str(request.plans[0]) if request.plans else SEARCHED,
        tuple(request.keep_f16 or ()),
        request.calibrate and request.calibrate.resolve(),
        tuple(path.resolve() for path in request.images or ()),
        texts_of(request),
        request.kernels,
        weight_format=request.weight_format,
        keep_f32=tuple(request.keep_f32 or ()),
        stream=request.stream,
        chips=chips_of(request),
        parallel=request.parallel.lower(),
        no_weights=request.no_weights,
    )
    rows = sweep(make_points([request.model, *others], settings, varied), output, workers)
    if plot:
        save_plot(rows, list(varied), plot)
    return rows


def print_sweep(rows: Sequence[Row], varied: Sequence[str]) -> None:
    generates = any(row.get("tokens_per_second") for row in rows)

    def cells(row: Row) -> list[object]:
        figures = (int(row["cycles"]), row["milliseconds"]) if row["status"] == FITS else (None, None)
        remark = row["mark"] if row["status"] == FITS else f"{row['status']}: {row['cause']}"
        return [
            row["model"],
            *(row[name] for name in varied),
            *figures,
            *([int(row.get("tokens_per_second") or 0) or None] if generates else []),
            remark.replace("the model does not fit: ", ""),
        ]

    headings = ["Model", *varied, "Cycles", "ms", *(["Tokens a second"] if generates else []), ""]
    print_table(headings, map(cells, rows), "Simulated time for one run")
    if any(row["extrapolated"] == "true" for row in rows):
        print("\nFigures for a changed chip, links or streamed weights are extrapolated: none was measured.")
    if any(is_nonzero(row, "link_cycles") for row in rows):
        print(f"\n{LINK_NOTE}")
    if generates or any(is_nonzero(row, "streamed_bytes") for row in rows):
        print(f"\n{HOST_NOTE}")
