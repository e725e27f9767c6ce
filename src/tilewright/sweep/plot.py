"""A sweep as a picture: a panel for each model, along the batch or else the first setting that varies."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from tilewright.files import replacing
from tilewright.sweep.points import FITS, Row
from tilewright.sweep.results import per_item

STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tilewright", "font.size": 10}
WIDE_RANGE = 20
"""Times that differ by more than this get a logarithmic axis."""


def save_plot(rows: Sequence[Row], varied: Sequence[str], path: Path) -> None:
    models: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        models[row["model"]].append(row)
    along, *others = sorted(varied, key=lambda name: name != "batch") or ["precision"]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"), replacing(path) as file:
        figure = Figure(figsize=(8, 0.4 + 4 * len(models)), layout="constrained")
        for axes, own in zip(figure.subplots(len(models), squeeze=False)[:, 0], models.values(), strict=True):
            _panel(axes, own, along, others)
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def _panel(axes: Axes, rows: Sequence[Row], along: str, others: Sequence[str]) -> None:
    places = list(dict.fromkeys(row[along] for row in rows))
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        series[_printable(", ".join(f"{name}={row[name]}" for name in others))].append(row)
    for number, (label, own) in enumerate(series.items()):
        colour, shift = f"C{number}", 0.3 * (number - (len(series) - 1) / 2) / len(series)
        times = [per_item(row) if row["status"] == FITS else float("nan") for row in own]
        style = "o-" if all(place.replace(".", "").isdecimal() for place in places) else "o"
        axes.plot([places.index(row[along]) for row in own], times, style, color=colour, label=label)
        missing = [places.index(row[along]) + shift for row in own if row["status"] != FITS]
        axes.plot(missing, [0.96] * len(missing), "x", color=colour, transform=axes.get_xaxis_transform())
    for row in (row for row in rows if row["mark"]):
        at = places.index(row[along]), per_item(row)
        axes.plot(*at, "o", markersize=14, fillstyle="none", color="black")
        axes.annotate(row["mark"], at, (0, -22), textcoords="offset points", ha="center")

    fitting = [per_item(row) for row in rows if row["status"] == FITS]
    if len(fitting) < len(rows):
        axes.plot(
            [], [], "x", color="grey", label=" or ".join(sorted({row["status"] for row in rows} - {FITS}))
        )
    if fitting and max(fitting) > WIDE_RANGE * min(fitting) > 0:
        axes.set(yscale="log", ylim=(min(fitting) / 3, max(fitting) * 3))
        axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    else:
        axes.set_ylim(0, 1.2 * max(fitting, default=1) or 1)
    title = _printable(rows[0]["model"])
    if any(row["extrapolated"] == "true" for row in rows):
        title += " (changed chips, links and the host are extrapolated)"
    axes.set_title(title, loc="left")
    axes.set(xlabel=_printable(along), xlim=(-0.5, len(places) - 0.5))
    axes.set_ylabel("Simulated milliseconds" + (" for each batch item" if "batch" in rows[0] else ""))
    axes.set_xticks(range(len(places)), list(map(_printable, places)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    if others or len(fitting) < len(rows):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
