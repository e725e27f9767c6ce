"""The host's time for inputs and outputs."""

import numpy as np
import pytest
from command_line import tilewright

import tilewright as tw
from tilewright.program.ports import port_cycles


def compiled(elements, **options):
    graph = tw.Graph()
    x = graph.input("x", (elements,), "f32")
    graph.output(graph.map("add", x, x))
    return tw.compile(graph, **options)


def test_a_whole_chip_is_bound_by_the_hosts_rates():
    size, summary = 4 * 1472 * 256, compiled(1472 * 256).report("summary")
    transfer, copy = 1.5 * (10_000 + size / 7 + size / 5.5), 258 + 256
    assert summary["host_cycles"] == pytest.approx(transfer + copy, abs=1)
    assert summary["cycles"] < 10_000
    assert "extrapolated" in summary["host_note"]


def test_a_tile_reads_a_large_input_in_several_transfers_through_its_context():
    rounds = np.array([16384, 16384, 7232])
    first = 1.5 * (16384 / 7 + 40_000 / 5.5)  # with the outputs, and so bound by the host's rates
    transfers = 3 * 15_000 + first + rounds[1:].sum() / 3.2
    copies = (258 + rounds / 4).sum()
    assert compiled(10_000, tiles=1).report("summary")["host_cycles"] == pytest.approx(
        transfers + copies, abs=1
    )


def test_the_chips_of_one_machine_share_its_rate():
    chip = compiled(1472 * 256, target="bow")._executable
    shared = 1.85 * (10_000 + 4 * 2 * 4 * 1472 * 256 / 20) + 258 + 256
    assert port_cycles(chip, [chip] * 3) == pytest.approx(shared, abs=1)


def test_the_summary_says_that_the_hosts_time_is_extrapolated():
    printed = tilewright("compile", "gemm", "--dim=m=8", "--dim=k=16", "--dim=n=16", "--tiles=1").stdout
    assert "extrapolated from other Graphcore machines" in printed
