"""Whole programs, simulated, beside the nearest that other people have timed on a card."""

import tempfile
import tomllib
from pathlib import Path

import tilewright as tw
from benchmarks.measure import line

MLP_PLAN = Path(__file__).parents[1] / "docs/plans/mlp.toml"
MLP_MEASURED = 172_158
"""Cycles on a C600, published by osmarks/ipu-stack. Its host had already replicated the input."""
POPLAR = {(64, 1024, 1024): 45.5, (1024, 1024, 1024): 120, (2048, 2048, 2048): 200}
"""TFLOP/s in F16 on a Bow, read from a plot in graphcore-research/sparsity-benchmarks."""


def run():
    program = tw.compile("siglip-mlp", plan=MLP_PLAN)
    rows, inner, _ = tomllib.loads(MLP_PLAN.read_text())["matmul"]["up"]["block"]
    broadcast = rows * inner // 2  # a tile's block of the input, at two F16 values a cycle
    cycles = program.cycles - broadcast
    beside = (
        f"a C600 takes {MLP_MEASURED:,}: {cycles / MLP_MEASURED - 1:+.1%}; the broadcast is {broadcast:,}"
    )
    line("siglip-mlp on ipu-stack's blocks", f"{cycles:,}", beside)

    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "plan.toml"
        plan.write_text('[matmul.product]\nweights = "compact"')
        for (m, k, n), theirs in POPLAR.items():
            program = tw.compile("gemm", target="bow", plan=plan, dims={"m": m, "k": k, "n": n})
            speed = 2 * m * k * n / program.report("summary")["milliseconds"] / 1e9
            line(f"gemm {m}×{k}×{n} on a Bow", f"{speed:.1f} TFLOP/s", f"Poplar gets {theirs} on the card")
