"""The accuracy report, for a person to read."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.cli.summary import evaluation_lines
from tilewright.cli.tables import print_table
from tilewright.cli.terminal import plain

Row = Mapping[str, Any]


def print_accuracy(report: Row) -> None:
    inputs = "seeded random inputs" if report["random_inputs"] else "your inputs"
    if "outputs" in report:
        outputs = [(x["name"], f"{x['cosine']:.6f}", f"{x['max_abs_error']:.3g}") for x in report["outputs"]]
        print_table(["Output", "Cosine", "Largest error"], outputs, f"Outputs from tile memory, on {inputs}")
    else:
        _print_values(report["values"], inputs)
    _print_kept([x for x in report["calibration"] if x["kept"] == "by measurement"])
    _print_packed(report["packed_weights"])
    rows = [
        (name, x["cycles"], f"{x['cosine']:.6f}" if x["cycles"] is not None else "it does not fit")
        for name, x in report["precisions"].items()
    ]
    print()
    print_table(["Precision", "Simulated cycles", "Cosine with the Graph in F32"], rows, "The outputs")
    if "eval" in report:
        print(plain(f"\nEvaluation: {'; '.join(evaluation_lines(report['eval']))}."))
    if "outputs" in report:
        print(
            "\nOn several chips, only the outputs are compared. For every value, compile a part for one chip."
        )
    elif report["first"]:
        print(plain(f"\nThe first trouble: {report['first']['message']}"))
    else:
        print("\nNo value is off by more than rounding explains.")


def _print_values(values: Sequence[Row], inputs: str) -> None:
    print_table(
        [
            "Value",
            "Operation",
            "Source",
            "Iteration",
            "Type",
            "Own error",
            "Accumulated",
            "Largest",
            "Clipped",
        ],
        (
            [
                *(x[key] or None for key in ("name", "operation", "source")),
                _iteration(x),
                x["type"],
                *(_percent(x[key]) for key in ("own_error", "accumulated_error")),
                f"{x['largest']:.4g}",
                x["clipped"] or None,
            ]
            for x in values
        ),
        f"Values from tile memory, on {inputs}",
    )
    _print_products([x for x in values if x["type"] == "fp8" and "operands" in x])


def _print_products(products: Sequence[Row]) -> None:
    rows = [
        [
            x["name"],
            _iteration(x),
            ", ".join(f"2^{side['scale']}" for side in x["operands"]),
            ", ".join(f"{side['largest']:.4g}" for side in x["operands"]),
            sum(side["beyond_range"] for side in x["operands"]) or None,
            _percent(x["own_error"]),
        ]
        for x in products
    ]
    if rows:
        print()
        print_table(
            ["Product", "Iteration", "Scales", "Largest", "Beyond range", "Own error"], rows, "In FP8"
        )


def _print_kept(products: Sequence[Row]) -> None:
    rows = [[x["name"], x["iteration"], _percent(x["error"]), _percent(x["effect"])] for x in products]
    if rows:
        print()
        headings = ["Product", "Iteration", "Own error in FP8", "The outputs' error from it"]
        print_table(headings, rows, "Kept in F16, as measured on the calibration samples")


def _print_packed(matrices: Sequence[Row]) -> None:
    rows = [[x["name"], x["format"], x["weights"], x["bytes"], _percent(x["error"])] for x in matrices]
    if rows:
        print()
        print_table(
            ["Weights", "Format", "Count", "Bytes", "Error from packing"], rows, "Packed on the tiles"
        )


def _iteration(row: Row) -> object:
    """A value's iteration, or in nested loops that of each, the outermost first."""
    return ", ".join(map(str, row["iterations"])) if len(row["iterations"]) > 1 else row["iteration"]


def _percent(error: float) -> str:
    return f"{error:.2%}" if error < 100 else "not finite" if error == float("inf") else f"{error:.0%}"
