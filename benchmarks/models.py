"""Measure the pretrained models, and rewrite the table of docs/models.md."""

import pretrained
from manual import replace_table

HEADING = """\
| Model | Precision | Simulated cycles | Fullest tile, KiB | FP8 share | Cosine | Compile, CPU-s |
|---|---|---:|---:|---:|---:|---:|"""


def row(case):
    try:
        f = pretrained.measure(case)
    except pretrained.Unavailable:
        return f"| {case} | {case.precision} | not available | | | | |"
    share = f"{f['fp8_share']:.2f}" if case.precision == "fp8" else "-"
    figures = f"{f['cycles']:,} | {f['peak_tile_bytes'] / 1024:.0f} | {share} | {f['cosine']:.5f}"
    return f"| {case} | {case.precision} | {figures} | {f['compile_seconds']:.0f} |"


def run():
    rows = [HEADING]
    for case in pretrained.CASES:
        rows.append(row(case))
        print(rows[-1], flush=True)
    replace_table("models.md", "\n".join(rows))
