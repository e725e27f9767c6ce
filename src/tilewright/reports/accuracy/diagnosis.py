"""The first place where things go wrong, and its cause in words."""

from collections.abc import Sequence

from tilewright.numerics import F16_MAX, FP8_MAX
from tilewright.reports.accuracy.values import Row

EXPECTED = {"f32": 1e-3, "f16": 0.02, "fp8": 0.12}
"""The most own error that rounding explains. One FP8 product is usually off by 4%."""
TOO_FAR = 0.2
"""Of accumulated error: a cosine of 0.98."""
OUTLYING = 1000
"""How many times the typical magnitude makes an outlier."""


def first_trouble(rows: Sequence[Row]) -> Row | None:
    """An operation that spoils its own result; or failing that, where small errors have grown large."""
    for row in rows:
        error = max(row["own_error"], row["typical_error"])
        if row["clipped"] or error > EXPECTED.get(row["type"], 0):
            return _finding(row, *_cause(row, error))
    for row in rows if rows and rows[-1]["accumulated_error"] > TOO_FAR else ():
        if row["accumulated_error"] > TOO_FAR:
            sentence = f"magnifies small errors in its operands to {row['accumulated_error']:.0%}"
            return _finding(row, "amplification", f"{sentence}. Use a higher precision before it")
    return None


def _finding(row: Row, cause: str, sentence: str) -> Row:
    place = f"{row['name']} ({row['source']})" if row["source"] else row["name"]
    if row["iterations"]:
        place += f", in iteration {' of iteration '.join(map(str, reversed(row['iterations'])))},"
    where = {key: row[key] for key in ("name", "source", "iteration")}
    return where | {"cause": cause, "message": f"{place} {sentence}."}


def _cause(row: Row, error: float) -> tuple[str, str]:
    operands = row.get("operands", ()) if row["type"] == "fp8" else ()
    cure = "Calibrate on inputs like this one, or keep the product in F16"
    for x in operands:
        if x["largest"] > OUTLYING * x["typical"] > 0:
            what = f"{x['name']} reaches {x['largest']:.4g} where {x['typical']:.3g} is typical"
            harm = "clips it" if x["beyond_range"] else "that holds it loses the rest"
            return "outlier", f"meets an outlier: {what}, and the FP8 scale 2^{x['scale']} {harm}. {cure}"
    for x in operands:
        if x["beyond_range"]:
            held = FP8_MAX * 2.0 ** x["scale"]
            what = f"{x['name']} reaches {x['largest']:.4g}, and its scale holds {held:.4g}"
            return "overflow", f"overflows FP8: {what}. {cure}"
    if row["largest"] > F16_MAX and row["type"] in ("f16", "fp8"):
        what = f"its result reaches {row['largest']:.4g}, and the most is {F16_MAX:,.0f}"
        return "overflow", f"overflows F16: {what}. Scale it down, or name it in --keep-f32"
    if row["clipped"]:
        return "overflow", f"overflows on the way to its result: {row['clipped']:,} values were clipped"
    for x in [*operands, row]:
        if 0 < x["typical"] < (2.0 ** (x["scale"] - 7) if x is not row else 2.0**-14):
            return (
                "underflow",
                f"underflows: {x['name']} is typically {x['typical']:.3g}, too small for {row['type']}",
            )
    return "rounding", f"is off by {error:.1%} by itself, in {row['type'].upper()}"
