import os
import subprocess
import sys

import pytest
from support import normal, run_and_compare, small_network

import tilewright as tw
from tilewright.workloads import WORKLOADS


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 1009, 503), (997, 3, 1), (2, 4099, 2), (211, 101, 307)])
def test_a_product_of_any_shape(sizes, precision):
    graph = WORKLOADS["gemm"].graph(dict(zip("mkn", sizes, strict=True)))
    run_and_compare(graph, [normal(*sizes[:2])], precision, tiles=61)


def test_weights_rest_as_one_evenly_spread_copy_when_memory_is_short():
    dims = {"layers": 54, "tokens": 64, "width": 256, "heads": 4, "hidden": 512}
    program = tw.compile("siglip-so400m", dims=dims, tiles=64)._executable
    stacks = {f"layers.*.{product}.weight" for product in ("qkv", "out", "up", "down")}
    resident = program.buffers[[program.labels[label][0] in stacks for label in program.buffers["label"]]]
    by_tile = [resident["size"][resident["tile"] == tile].sum() for tile in range(64)]
    assert sum(by_tile) == 54 * (4 * 256 * 256 + 2 * 256 * 512)
    assert max(by_tile) < 1.05 * sum(by_tile) / 64


def test_the_search_keeps_the_matrix_units_busy():
    program = tw.compile("gemm", dims={"m": 512, "k": 512, "n": 512}, tiles=32)
    assert program.cycles < 2.2 * 2 * 512**3 / (128 * 32)
    assert program.report("summary")["estimated_cycles"] == pytest.approx(program.cycles, rel=0.05)


def test_a_loops_code_does_not_grow_with_its_length():
    short, long = (tw.compile(small_network(layers), tiles=12).report("summary") for layers in (2, 200))
    assert long["row_bytes"] <= 1.25 * short["row_bytes"]
    assert long["cycles"] > 90 * short["cycles"]


def test_programs_do_not_depend_on_the_hash_seed(tmp_path):
    sizes = [f"--dim={dim}" for dim in ("layers=2", "tokens=19", "width=32", "heads=2", "hidden=40")]
    for seed in "012":
        command = [
            sys.executable,
            "-m",
            "tilewright",
            "compile",
            "siglip-so400m",
            *sizes,
            "--tiles=9",
            "-o",
            tmp_path / seed,
        ]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    assert len({(tmp_path / seed).read_bytes() for seed in "012"}) == 1
