"""Simulated cycles beside the records that osmarks/ipu-stack measured on a C600, and where they differ."""

from collections import Counter
from pathlib import Path

import tilewright as tw
from benchmarks.measure import line, timed
from benchmarks.siglip import RECORD
from tilewright.reports.barriers import split
from tilewright.reports.barriers.simulated import simulated_barriers

RUNS = [
    ("siglip-so400m", 1, RECORD),
    ("siglip-so400m", 2, 16_065_444),
    ("siglip-so400m", 4, None),
    ("siglip-mlp", 1, 172_158),
]
BLOCKS = Path(__file__).parents[1] / "docs/plans/record.toml"

PRODUCTS, EXCHANGE = 0.27, 0.42
"""Shares of a layer, as ipu-stack describes its last builds. It publishes no profile of the record."""
SLACK = 1.58
"""Its exchanges over their busiest tile's traffic, at the median, as we infer it of an earlier build."""


def run():
    for model, batch, record in RUNS:
        program, seconds = timed(lambda model=model, batch=batch: tw.compile(model, dims={"batch": batch}))
        measured = program.report("summary")["evidence"]["measured"]
        beside = f"record {record:,}" if record else "no record"
        line(
            f"{model}, batch {batch}",
            f"{program.cycles:,}",
            f"{beside}; {measured:.0%} measured prices; {seconds:.0f} s",
        )
    line("siglip-so400m, kernels in assembly", f"{tw.compile('siglip-so400m', kernels='assembly').cycles:,}")
    account(tw.compile("siglip-so400m", plan=BLOCKS))


def account(program):
    executable = program._executable
    records = simulated_barriers(executable)
    parts, products = split(records), Counter()
    for record in records:
        for calls in (calls for calls in record.kernels if calls.kernel.startswith("matmul")):
            products[record.superstep] = max(
                products[record.superstep], record.iterations * calls.maximum_cycles
            )
    traffic = sum(
        site.runs * step.exchange.traffic() for site, step in executable.supersteps() if step.exchange
    )
    slack, theirs = parts.exchange / traffic, EXCHANGE * RECORD
    rest = (1 - PRODUCTS - EXCHANGE) * RECORD, parts.compute + parts.barrier - products.total()
    line("with the record's blocks", f"{program.cycles:,}", f"{RECORD - program.cycles:,} fewer, of which:")
    line("  schedule", f"{theirs * (1 - slack / SLACK):,.0f}", f"exchanges take {slack:.3f} × their traffic")
    line(
        "  fewer moves",
        f"{(theirs / SLACK - traffic) * slack:,.0f}",
        f"{traffic:,} words, not {theirs / SLACK:,.0f}",
    )
    line("  products", f"{PRODUCTS * RECORD - products.total():,.0f}", f"ours take {products.total():,}")
    line("  other kernels and barriers", f"{rest[0] - rest[1]:,.0f}", f"ours take {rest[1]:,}")
