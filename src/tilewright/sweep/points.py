"""A point of a sweep: one compile, with everything that a worker needs for it but the model's own files."""

import hashlib
import itertools
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_fields

import tilewright
from tilewright import api
from tilewright.errors import DoesNotFitError, Error, InputError, SaturationWarning, UnsupportedError
from tilewright.frontends import import_model
from tilewright.frontends.model import Text
from tilewright.frontends.samples import gather_samples
from tilewright.generation.compiling import generator_of
from tilewright.graph.module import MAIN
from tilewright.graph.passes import PRECISIONS
from tilewright.kernels import LIBRARIES, check_prices
from tilewright.options import AUTO, Options
from tilewright.partition.choosing import PARALLELISMS
from tilewright.planner.choices import Choices, read_choices
from tilewright.sizing import refuse_before_loading
from tilewright.target import Target, load_target
from tilewright.target.changes import FIELDS, TABLE_FIELDS, changed
from tilewright.target.system import TABLES
from tilewright.workloads import WORKLOADS

Row = dict[str, str]

FITS, DOES_NOT_FIT, UNSUPPORTED, FAILED = "fits", "does not fit", "unsupported", "failed"
FIGURES = ("cycles", "compute_cycles", "exchange_cycles", "sync_cycles", "peak_tile_bytes", "row_bytes")
FRACTIONS = ("milliseconds", "fp8_share")
OPTIONAL_FIGURES = (
    "host_cycles",
    "chips_used",
    "link_cycles",
    "interval_cycles",
    "streamed_bytes",
    "stream_cycles",
    "first_token_cycles",
    "tokens_per_second",
    "cache_bytes",
)
"""A row is whole without these. Older sweeps lack some, and only generators have the last three."""
SEARCHED = "searched"
"""The name that stands for the planner's own search, in place of a plan's file."""
MOST_POINTS = 100_000


@dataclass(frozen=True)
class Settings:
    """What is the same for every point, unless it is varied."""

    dims: Mapping[str, int]
    precision: str | None
    target: str
    tiles: int | None
    effort: int
    plan: str
    keep_f16: tuple[str, ...] = ()
    calibrate: Path | None = None
    images: tuple[Path, ...] = ()
    texts: tuple[Text, ...] = ()
    kernels: str = "published"
    keep_f32: tuple[str, ...] = ()
    weight_format: str | None = None
    stream: bool = False
    chips: int | str | None = None
    parallel: str = AUTO
    no_weights: bool = False


@dataclass(frozen=True)
class Point:
    model: str  # as the user wrote it
    location: str  # as a worker in any folder finds it
    varied: Mapping[str, str]
    settings: Settings
    target: Target
    choices: Choices

    @cached_property
    def key(self) -> str:
        """A digest of all that decides the result, so that a rerun knows which rows still hold."""
        s, version = self.settings, tilewright.__version__
        files = [_stamp(x) for x in (self.location.removeprefix("hf:"), s.calibrate, *s.images) if x]
        own: tuple[object, ...]
        own = sorted(s.dims.items()), s.precision, s.effort, s.keep_f16, s.texts, s.plan, str(self.choices)
        if s.kernels != "published":  # so that the rows of sweeps that had no such setting still hold
            own += (s.kernels,)
        if s.keep_f32:
            own += (s.keep_f32,)
        if s.weight_format:
            own += (s.weight_format,)
        if s.stream:
            own += ("stream",)
        if s.chips:
            own += (s.chips, s.parallel)
        if s.no_weights:
            own += ("no weights",)
        text = f"({version!r}, {self.model!r}, {own!r}, {_described(self.target)}, {files!r})"
        return "p" + hashlib.sha256(text.encode()).hexdigest()[:16]

    def options(self) -> Options:
        s = self.settings
        keep_f16 = s.keep_f16 if s.precision in (None, "fp8") else ()
        return Options(
            s.precision,
            self.target,
            s.effort,
            fixed=self.choices,
            keep_f16=keep_f16,
            keep_f32=s.keep_f32,
            weight_format=s.weight_format,
            stream=s.stream,
            chips=s.chips,
            parallel=s.parallel,
            no_weights=s.no_weights,
            kernels=s.kernels,
        )

    @property
    def is_refused_by_target(self) -> bool:
        """Whether no model could be compiled with these settings, as with FP8 on a chip that lacks it."""
        try:
            self.options()
        except UnsupportedError:
            return True
        return False

    def row(self, status: str, cause: object = "") -> Row:
        s, workload = self.settings, WORKLOADS.get(self.model)
        return {
            "model": self.model,
            **{name: str(size) for name, size in s.dims.items()},
            **self.varied,
            "precision": s.precision or (workload.precision if workload else "model"),
            "plan": s.plan,
            "effort": str(s.effort),
            "kernels": s.kernels,
            "target": self.target.name,
            "tiles": str(self.target.tiles),
            "extrapolated": str(bool(self.target.changes)).lower(),
            "status": status,
            **dict.fromkeys((*FIGURES, *FRACTIONS, "mark"), ""),
            "cause": str(cause)
            .partition("\nThe tile is")[0]
            .partition("\nWhat to try")[0]
            .replace("\n", " "),
            "version": tilewright.__version__,
            "point": self.key,
        }


def is_nonzero(row: Row, figure: str) -> bool:
    """Whether a row has one of the `OPTIONAL_FIGURES`, and that is not 0."""
    return row.get(figure, "") not in ("", "0")


def _described(target: Target) -> str:
    """A target as text. Unchanged links and host are left out, so that older sweeps still resume."""
    text = repr(target)
    if set(target.changes).isdisjoint(TABLE_FIELDS):
        for table in TABLES:
            text = text.replace(f", {table}={getattr(target, table)!r}", "")
    return text


def _stamp(name: str | Path) -> object:
    if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on an impossible name)
        return None
    files = [Path(name), *sorted(Path(name).rglob("*"))]
    return [(x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in files if x.is_file()]


def evaluate(point: Point) -> Row:
    """Compile a point. Whatever goes wrong becomes its row, so that the other points still run."""
    try:
        with warnings.catch_warnings(action="ignore", category=SaturationWarning):
            summary = _summary(point, point.options())
    except DoesNotFitError as error:
        return point.row(DOES_NOT_FIT, error)
    except UnsupportedError as error:
        return point.row(UNSUPPORTED, error)
    except MemoryError:
        return point.row(FAILED, "out of memory")
    except Exception as error:
        return point.row(FAILED, error if isinstance(error, Error) else repr(error))
    row = (
        point.row(FITS) | {x: str(summary[x]) for x in FIGURES} | {x: f"{summary[x]:.6g}" for x in FRACTIONS}
    )
    summary["chips_used"] = summary["chips"]  # the column `chips` is for what was asked, which may be auto
    return row | {x: str(round(summary[x])) for x in OPTIONAL_FIGURES if x in summary}


def _summary(point: Point, options: Options) -> Any:
    """An `hf:` model that is given a context is compiled as a generator."""
    s = point.settings
    if point.location.startswith("hf:") and "context" in s.dims:
        return generator_of(point.location, dict(s.dims), options).report("summary")
    importing = partial(import_model, point.location, None, s.dims, s.images, s.texts)
    refuse_before_loading(point.location, options, partial(importing, no_weights=True))
    model = importing(no_weights=s.no_weights)
    if s.calibrate and (s.precision or model.precision) == "fp8":
        options = replace(options, samples={MAIN: gather_samples(model, s.calibrate).runs})
    return api.compile_model(model, options).report("summary")


def make_points(
    models: Sequence[str], settings: Settings, varied: Mapping[str, Sequence[str]]
) -> list[Point]:
    """Every combination, for each model. Whatever can be refused without compiling is refused here."""
    if len(models) * math.prod(map(len, varied.values())) > MOST_POINTS:
        raise InputError(f"a sweep may have at most {MOST_POINTS:,} points")
    combinations = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    points = [_point(model, settings, each) for model in models for each in combinations]
    return list({point.key: point for point in points}.values())


def _point(model: str, base: Settings, varied: Mapping[str, str]) -> Point:
    own = {
        name: _parsed(name, text)
        for name, text in varied.items()
        if name in ("precision", "target", "tiles", "effort", "plan", "kernels", "chips", "parallel")
    }
    prices = {
        name.removeprefix("prices."): text for name, text in varied.items() if name.startswith("prices.")
    }
    fields: dict[str, Any] = {name: text for name, text in varied.items() if _is_target_field(name)}
    sizes = [
        name for name in varied if name not in own and name not in fields and not name.startswith("prices.")
    ]
    s = replace(base, **own, dims={**base.dims, **{name: _parsed(name, varied[name]) for name in sizes}})
    _parsed("effort", str(s.effort))
    s = replace(s, kernels=_parsed("kernels", s.kernels))
    if s.precision:
        s = replace(s, precision=_parsed("precision", s.precision))

    target = load_target(s.target)
    if s.tiles and s.tiles > target.tiles:
        fields["tiles"] = s.tiles
    if fields or prices:
        target = changed(target, {"prices": prices} | fields, "--vary")
    check_prices(target)
    if s.tiles is not None:
        target = replace_fields(target, tiles=_parsed("tiles", str(s.tiles)))
    choices = Choices() if s.plan == SEARCHED else read_choices(Path(s.plan).expanduser())
    return Point(model, _located(model, s.dims), varied, s, target, choices)


def _is_target_field(name: str) -> bool:
    """Whether `--vary` hands a name to the target, which also refuses a misspelt field of its tables."""
    return (name in FIELDS and name != "tiles") or name.startswith(tuple(f"{table}." for table in TABLES))


def _parsed(name: str, text: str) -> Any:
    if name in ("target", "plan"):
        return text
    if name == "chips" and text.lower() == AUTO:
        return AUTO
    choices = {"precision": tuple(PRECISIONS), "kernels": tuple(LIBRARIES), "parallel": PARALLELISMS}
    if names := choices.get(name):
        if text.lower() not in names:
            raise InputError(f"{name} must be one of {', '.join(names)}, not {text!r}")
        return text.lower()
    least, most = (0, 3) if name == "effort" else (1, 2**31)
    if not (text.isdecimal() and len(text) < 11 and least <= int(text) <= most):
        wanted = "from 0 to 3" if name == "effort" else "of at least 1"
        raise InputError(f"{name} must be a whole number {wanted}, not {text!r}")
    return int(text)


def _located(model: str, dims: Mapping[str, int]) -> str:
    if model in WORKLOADS:
        WORKLOADS[model].check_names(dims)
        return model
    prefix = "hf:" if model.startswith("hf:") else ""
    name = os.path.expanduser(model.removeprefix("hf:"))  # noqa: PTH111
    if api.is_saved(model):
        raise InputError(f"{model} is already compiled, so there is nothing to vary")
    if not os.path.exists(name):  # noqa: PTH110
        if prefix:
            return model
        raise InputError(f"there is no model or file named {model!r}")
    return f"{prefix}{Path(name).resolve()}"
