"""What the profiler's tests share: a model whose name is markup, and reports in ipu-stack's shapes."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from support import make_phase, normal

import tilewright as tw

MARKUP = '</script><b>"x"'


def marked_up_network(name=MARKUP):
    """Five rows of a norm on twelve tiles, so that some tiles wait; then a product."""
    g = tw.Graph()
    with g.named(name):
        x = g.norm(g.input("x", (5, 96)))
    with g.named("project"):
        g.output(g.matmul(x, g.constant(normal(96, 64), "w")), "y")
    return g


def small_siglip(**options):
    dims = {"layers": 3, "tokens": 16, "width": 32, "heads": 2, "hidden": 64}
    return tw.compile("siglip-so400m", dims=dims, tiles=8, effort=0, **options)


@cache
def on_several_chips():
    """Two stages of two chips each, so that it has both collectives and hand-overs."""
    with TemporaryDirectory() as folder:
        plan = Path(folder, "plan.toml")
        plan.write_text('[cut]\nranks = 2\nstarts = ["layers.1.norm2"]\n')
        return small_siglip(plan=plan, precision="f16")


@cache
def streamed():
    return tw.compile(
        "gemm", dims={"m": 4, "k": 512, "n": 2048}, tiles=2, precision="f16", effort=0, stream=True
    )


def scattered_words():
    """Eight tiles each send a column of single words to one tile. Gathering them first is faster."""
    return make_phase(
        *(
            (1 + tile, 0x80000 + 64 * i, 1, 0, [(0, 0x90000 + 4 * (200 * tile + i))])
            for tile in range(8)
            for i in range(200)
        )
    )


def calls(kernel, tiles, start, end, operation="operation.1"):
    sizes = {"samples": tiles, "tiles": tiles, "workCycles": tiles * (end - start)}
    return {
        "operation": operation,
        "kernel": kernel,
        "maximumCycles": end - start,
        "start": start,
        "end": end,
    } | sizes


def measured_barriers():
    """Every tile does a norm, and the one with physical id 64 then copies while the others wait."""
    times = {"firstEntry": 1100, "lastEntry": 1400, "lastExit": 2150, "scheduledEventCycles": 500}
    spreads = {"arrivalSpreadCycles": 300, "afterLastArrivalCycles": 750}
    copy = calls("copy_u64", 1, 1100, 1400, "operation.2")
    return [
        {
            "epoch": 1,
            "nextExchangePhase": 2**31,
            "start": 100,
            "end": 1400,
            "spanCycles": 1300,
            "workCycles": 1_472_300,
            "activeTiles": 1472,
            "occupancy": 1_472_300 / (1300 * 1472),
            "exposedPreparationCycles": 1300,
            "kernels": [calls("layer_norm_f16", 1472, 100, 1100), copy],
            "exchange": {"epoch": 1, "phase": 2**31, "lastArrivingTile": 64} | times | spreads,
            "exchangeOccupancy": 0.5,
            "lateTileKernels": [calls("layer_norm_f16", 1, 100, 1100), copy],
            "unattributedBeforeBarrierCycles": 0,
        }
    ]


COSTS = {
    "mid": {"one": {"Some(OperationId(1))": [900, 300]}, "two": {"Some(OperationId(1))": [700, 100]}},
    "phases": {"one": {"0": ["None", 64, 2, 616]}, "two": {"0": ["Some(OperationId(1))", 32, 1, 608]}},
}

OPPORTUNITIES = r"""digraph plan {
  node [fontname=monospace];
  v0 [shape=box,label="v0\n[4, 4]"]; v1 [shape=box,label="v1\n[4, 4]"];
  s0 [label="Pack </script><b>\"x\"\n340 / 1360 cycles\n{MissingKernel(\"a -> b\")}",color=red];
  v0 -> s0; s0 -> v1;
  v1 [penwidth=3];
}"""
