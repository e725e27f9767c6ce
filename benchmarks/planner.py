"""How long the planner takes, and how well its estimates follow the simulated cycles."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from benchmarks.measure import line, timed

SMALL = {"tokens": 196, "width": 384, "heads": 6, "hidden": 1536}
APART = '[bias_gelu."layers.*.gelu"]\nfused = false\n[gelu_tanh."layers.*.gelu"]\n'
PLANS = [
    "",
    APART + 'owners = "operand"',
    APART + 'owners = "spread"',
    '[matmul."layers.*.qk"]\nrounds = 3',
    '[matmul."layers.*.qkv"]\nweights = "compact"\ntransposed = true',
    '[matmul."layers.*.down"]\nrounds = 2',
    '[layer_norm."layers.*.norm1"]\nparts = 1',
    *(
        f'[matmul."layers.*.up"]\nblock = {x}'
        for x in ([196, 64, 96], [28, 384, 96], [49, 96, 512], [98, 192, 192])
    ),
]


def planning_seconds(program):
    return sum(end - start for name, start, end in program._compiled.passes if name == "make_plan")


def estimated_and_simulated(plan, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "plan.toml").write_text(plan)
        program = tw.compile("siglip-so400m", plan=path, **options)
    return program.report("summary")["estimated_cycles"], program.cycles


def run():
    tw.compile("gemm", dims={"m": 99}, tiles=64)  # warms Numba
    program, seconds = timed(lambda: tw.compile("gemm", dims={"m": 729, "k": 1152, "n": 3456}))
    line("compile gemm, 729×1152×3456", f"{seconds:.1f} s", f"{program.cycles:,} cycles")

    # They differ by a token, so that the second finds none of its moves already priced.
    few, many = (
        planning_seconds(tw.compile("siglip-so400m", dims=SMALL | {"layers": layers, "tokens": tokens}))
        for layers, tokens in ((3, 197), (30, 195))
    )
    line("plan 30 layers of a small model", f"{many:.1f} s", f"{many / few:.2f} × 3 layers ({few:.1f} s)")

    found = [
        estimated_and_simulated(plan, precision=precision, tiles=tiles, effort=0, dims=SMALL | {"layers": 6})
        for (precision, tiles), plan in itertools.product([("fp8", 736), ("f16", 184)], PLANS)
    ]
    pair = {
        x: estimated_and_simulated(f'{APART}owners = "{x}"', dims={"layers": 3})
        for x in ("operand", "spread")
    }
    for owners, (estimated, cycles) in pair.items():
        line(f"three SigLIP layers, GELU's owners: {owners}", f"{cycles:,}", f"estimated {estimated:,}")
    found += pair.values()
    errors = [abs(estimated / cycles - 1) for estimated, cycles in found]
    line(
        f"estimates' error over {len(found)} plans, median",
        f"{np.median(errors):.1%}",
        f"at worst {max(errors):.1%}",
    )
    right = [a[0] > b[0] for a, b in itertools.permutations(found, 2) if a[1] > 1.05 * b[1]]
    line("pairs over 5% apart that they order rightly", f"{sum(right)} of {len(right)}")
