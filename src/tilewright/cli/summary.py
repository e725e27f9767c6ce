"""A Program's figures, for a person to read."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.table import Table
from rich.text import Text

from tilewright.cli.results import inputs_row, result_rows
from tilewright.cli.terminal import plain, print_rendered

Figures = Mapping[str, Any]


def print_summary(figures: Figures) -> None:
    print_rows(figures, _rows(figures))


def print_rows(figures: Figures, rows: Iterable[list[str]]) -> None:
    """A title, then these rows, each a heading and its lines, and last the notes and the host's times."""
    precision = "its own types" if figures["precision"] == "model" else figures["precision"].upper()
    kind = "extrapolated" if figures["extrapolated"] else "simulated"
    noun = "tiles" if figures["tiles"] > 1 else "tile"
    chip = f"{figures['tiles']:,} {kind} {figures['target'].upper()} {noun}"
    if figures["chips"] > 1:
        chip = f"{figures['chips']} chips of {chip}"
    print_rendered(Text(plain(f"{figures['model']} in {precision}, on {chip}\n"), "bold"))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for heading, *lines in (*rows, *_closing_rows(figures)):
        table.add_row(
            heading,
            Text("\n").join(
                Text(plain(line), "dim" if i and heading in _DETAILED else "") for i, line in enumerate(lines)
            ),
        )
    print_rendered(table)


_DETAILED = ("Time on the chip", "Time on the chips", "Streamed", "Host", "Fullest tile", "Agreement")
_MOST_NAMES = 12


def _kib(size: int) -> str:
    return f"{size / 1024:,.0f}" if size >= 10240 else f"{size / 1024:.1f}"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.1 else f"{1000 * milliseconds:.3g} µs"


def evaluation_lines(found: Figures) -> list[str]:
    samples = "1 sample" if found["samples"] == 1 else f"{found['samples']:,} samples"
    cosine = f"worst cosine {found['cosine']:.6f} over {samples}, on {found['worst_sample']}"
    return [cosine, *_prediction_lines(found)]


def _prediction_lines(found: Figures) -> list[str]:
    if found.get("top1_agreement") is None:
        return []
    line = f"top-1 agreement {found['top1_agreement']:.1%}"
    if "kl_divergence" in found:
        line += f", KL divergence {found['kl_divergence']:.2g} nats"
    return [line]


def memory_row(f: Figures) -> list[str]:
    tile = f["fullest_tile"]
    peak, room = f["peak_tile_bytes"], f["tile_bytes"]
    uses = {"weights": "constants", "live tensors": "live", "code and rows": "code", "reserved": "reserved"}
    of_chip = f" of chip {f['fullest_chip']}" if "fullest_chip" in f else ""
    return [
        "Fullest tile",
        f"{_kib(peak)} of {_kib(room)} KiB ({peak / room:.0%}), on tile {tile['tile']}{of_chip}",
        ", ".join(f"{use} {_kib(tile[key])}" for use, key in uses.items()),
    ]


def weights_rows(f: Figures) -> Iterator[list[str]]:
    """A row on the weights, if they are quantised."""
    if f["weight_storage"]:
        how = {"packed": "packed, and expanded on the tiles", "expanded": "expanded while compiling"}
        yield ["Weights", f"{f['weight_bytes']:,} bytes on all tiles, {how[f['weight_storage']]}"]


def _time_row(f: Figures) -> list[str]:
    def part(name: str, cycles: int) -> str:
        return f"{name:<8} {cycles:>11,} {cycles / max(f['cycles'], 1):>4.0%}"

    compute = part("compute", f["compute_cycles"])
    if priced := [f"{share:.0%} {kind}" for kind, share in f["evidence"].items() if share >= 0.005]:
        compute += f"  prices: {', '.join(priced)}"
    row = [
        "Time on the chips" if f["chips"] > 1 else "Time on the chip",
        f"{duration(f['milliseconds'])}, {f['cycles']:,} simulated cycles",
        compute,
        part("exchange", f["exchange_cycles"] - f["stream_cycles"]),
        *([part("streamed", f["stream_cycles"])] if f["stream_cycles"] else []),
        part("barriers", f["sync_cycles"]),
    ]
    if f["chips"] > 1:
        row.append(f"{part('links', f['link_cycles'])}  extrapolated")
    return row


def chips_row(f: Figures) -> list[str]:
    """How evenly several chips share the work and the weights."""

    def spread(key: str, unit: float) -> str:
        least, most = (pick(chip[key] for chip in f["per_chip"]) / unit for pick in (min, max))
        return f"{least:,.1f}" if least == most else f"{least:,.1f} to {most:,.1f}"

    unit, size = ("MiB", 2**20) if f["weight_bytes"] >= f["chips"] * 2**20 else ("KiB", 2**10)
    busy = spread("busy_cycles", max(f["cycles"], 1) / 100)
    return [
        "Each chip",
        f"works for {busy}% of a run, and holds {spread('weight_bytes', size)} {unit} of weights",
    ]


def _pipeline_row(f: Figures) -> list[str]:
    milliseconds = f["milliseconds"] * f["interval_cycles"] / f["cycles"]
    return [
        "Run after run",
        f"one every {duration(milliseconds)}, {f['interval_cycles']:,} simulated cycles",
    ]


def stream_rows(f: Figures) -> Iterator[list[str]]:
    if f["streamed_bytes"]:
        streamed, resident = (f"{f[key] / 1e6:,.2f} MB" for key in ("streamed_bytes", "weight_bytes"))
        yield [
            "Streamed",
            f"{streamed} of weights from the host in each run, in {f['stream_cycles']:,} of its cycles",
            f"{resident} stay resident",
        ]


def _host_row(f: Figures) -> list[str]:
    return [
        "Host",
        f"{duration(f['host_milliseconds'])}, {f['host_cycles']:,} more cycles, for inputs and outputs",
        "extrapolated from other Graphcore machines",
    ]


def _evidence_row(f: Figures) -> list[str]:
    lines = [f"{f['within_timed_sizes']:.0%} of the compute is in calls of sizes that were timed on a card"]
    if f["machine_code_share"]:
        lines.append(f"{f['machine_code_share']:.0%} is in our own machine code, which no card has run")
    if f["untried_exchanges"]:
        lines.append("some exchanges are not known to have run on a card; by share of exchange time:")
        lines += [f"{x['share']:>4.0%}  {x['pattern']}" for x in f["untried_exchanges"]]
    return ["Evidence", *lines]


def _rows(f: Figures) -> Iterator[list[str]]:
    yield _time_row(f)
    if f["interval_cycles"] < f["cycles"]:
        yield _pipeline_row(f)
    if f["chips"] > 1:
        yield chips_row(f)
    yield from stream_rows(f)
    yield _host_row(f)
    yield _evidence_row(f)
    yield memory_row(f)
    yield from weights_rows(f)
    if f["fp8_share"]:
        share = f"{f['fp8_share']:.0%}"
        if share == "100%" and f["fp8_share"] < 1:
            share = f"{min(f['fp8_share'], 0.999):.1%}"
        yield ["FP8", f"{share} of the arithmetic in products with weights"]
    if f["kept_in_f16"]:
        yield ["Kept in F16", *f["kept_in_f16"]]
    if "cosine" in f:
        inputs = "seeded random inputs" if f["random_inputs"] else "your inputs"
        if f["reference"] is None:
            yield ["Agreement", f"not measured: a saved program has no reference. It ran on {inputs}"]
        else:
            each = ", ".join(f"{name} {cosine:.6f}" for name, cosine in f["output_cosines"].items())
            yield [
                "Agreement",
                f"cosine {f['cosine']:.6f} with {f['reference']}, on {inputs}",
                *_prediction_lines(f),
                f"largest error {f['max_abs_error']:.3g}, {f['saturated']:,} values clipped",
                *([each] if len(f["output_cosines"]) > 1 else []),
            ]
    if "emulated_cycles" in f:
        excess = f["emulated_cycles"] / max(f["cycles"], 1) - 1
        yield [
            "Machine code",
            f"{f['emulated_cycles']:,} emulated cycles, {excess:+.2%} from the simulated",
            f"its outputs differ from the simulator's by at most {f['emulated_max_abs_difference']:.3g}",
        ]
    if "eval" in f:
        yield ["Evaluation", *evaluation_lines(f["eval"])]
    if f.get("input_shapes"):
        yield inputs_row(f["input_shapes"])
    yield from result_rows(f)


def _closing_rows(f: Figures) -> Iterator[list[str]]:
    if kept := f.get("kept_in_f32"):
        more = [f"and {len(kept) - _MOST_NAMES:,} more"] if len(kept) > _MOST_NAMES else []
        yield ["Kept in F32", *kept[:_MOST_NAMES], *more]
    if f["notes"]:
        yield ["Notes", *f["notes"]]
    stages = [
        (key.removesuffix("_seconds"), seconds) for key, seconds in f.items() if key.endswith("_seconds")
    ]
    yield [
        "Time here",
        ", ".join(f"{stage} {seconds:.{2 if seconds < 1 else 1}f} s" for stage, seconds in stages if seconds),
    ]
